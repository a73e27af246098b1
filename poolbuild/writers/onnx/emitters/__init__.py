"""The ops that we write natively, at opset 19."""

from poolbuild.writers.onnx.emitters import (
    arithmetic,
    control_flow,
    elementwise,
    indices,
    layers,
    movement,
    noise,
    selection,
)
from poolbuild.writers.onnx.emitters.table import OPS, POOLS

__all__ = [
    "OPS",
    "POOLS",
    "arithmetic",
    "control_flow",
    "elementwise",
    "indices",
    "layers",
    "movement",
    "noise",
    "selection",
]
