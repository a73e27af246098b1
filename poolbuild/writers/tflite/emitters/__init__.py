"""The ops that LiteRT and onert have natively."""

from poolbuild.writers.tflite.emitters import (
    arithmetic,
    control_flow,
    convolutions,
    integer_kernels,
    layers,
    movement,
    noise,
    selection,
)
from poolbuild.writers.tflite.emitters.table import LITERT, ONERT

__all__ = [
    "LITERT",
    "ONERT",
    "arithmetic",
    "control_flow",
    "convolutions",
    "integer_kernels",
    "layers",
    "movement",
    "noise",
    "selection",
]
