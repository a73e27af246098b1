"""Alibaba's MNN format."""

from poolbuild.writers.mnn.writer import WRITER

__all__ = ["WRITER"]
