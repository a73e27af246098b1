"""TFLite, and Samsung ONE's circle, whose schema grew out of it."""

from poolbuild.writers.tflite.dialects import TFLITE
from poolbuild.writers.tflite.writer import writer_of

WRITER = writer_of(TFLITE)

__all__ = ["WRITER"]
