"""The ops that we write natively, at opset 19 unless an emitter asks for a later one."""

from poolbuild.writers.onnx.emitters import (  # noqa: F401 (they fill OPS)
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

__all__ = ["OPS", "POOLS"]
