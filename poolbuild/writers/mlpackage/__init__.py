"""Core ML's ML Program format."""

from poolbuild.writers.mlpackage.writer import WRITER

__all__ = ["WRITER"]
