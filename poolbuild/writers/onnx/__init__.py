"""ONNX, in the forms on which every runtime agrees: explicit pads, and rounding down."""

from poolbuild.writers.onnx.writer import WRITER

__all__ = ["WRITER"]
