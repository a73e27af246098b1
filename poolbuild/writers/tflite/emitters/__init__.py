"""The ops that LiteRT and onert have natively."""

from poolbuild.writers.tflite.emitters import (  # noqa: F401 (they fill the tables)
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

__all__ = ["LITERT", "ONERT"]
