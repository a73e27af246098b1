"""Core ML's NeuralNetwork format."""

from poolbuild.writers.mlmodel.writer import WRITER

__all__ = ["WRITER"]
