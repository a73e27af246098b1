"""Passes that change the order in which a tensor's axes are stored."""
