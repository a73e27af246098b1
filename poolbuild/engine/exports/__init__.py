"""Runs the commands of `exports`, and caches the sources that they make."""
