"""Incremental, reproducible builds of neural-network models."""

__version__ = "0.1.0"
