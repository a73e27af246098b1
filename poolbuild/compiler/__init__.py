"""Runs readers, passes and writers in order, for the jobs that the engine hands over."""
