"""The ops that we write natively, at opset 19."""

from poolbuild.writers.onnx.emitters import arithmetic, layers, movement
from poolbuild.writers.onnx.emitters.table import OPS, OPSET, POOLS

__all__ = ["OPS", "OPSET", "POOLS", "arithmetic", "layers", "movement"]
