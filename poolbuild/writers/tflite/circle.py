"""The circle target."""

from poolbuild.writers.tflite.dialects import CIRCLE
from poolbuild.writers.tflite.writer import writer_of

WRITER = writer_of(CIRCLE)
