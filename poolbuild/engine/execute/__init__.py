"""Runs the compiler's jobs, in local processes or on a cluster."""
