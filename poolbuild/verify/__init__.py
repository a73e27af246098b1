"""Runs saved artifacts, and compares them with their sources."""
