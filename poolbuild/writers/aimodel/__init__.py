"""Apple's Core AI: a folder with a program in MLIR bytecode, its hash, and some metadata."""

from poolbuild.writers.aimodel.writer import WRITER

__all__ = ["WRITER"]
