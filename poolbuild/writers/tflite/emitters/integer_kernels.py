"""The steps that LiteRT runs on 8-bit integers, and the ops that enter and leave such a stretch."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import FROM_MINUS_ONE_TO_ONE, PROBABILITIES, Grid, Levels
from poolbuild.ir.nodes import Node
from poolbuild.passes.quantize.roles import (
    bias_levels,
    bias_steps,
    grid_of,
    is_weighted,
    keeps_grid,
    outputs_axis,
)
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters.table import LITERT
from poolbuild.writers.tflite.passes.kernel_weights import suits_kernels

# These can give their result on any grid.
_TO_ANY_GRID = {
    *("add", "clip", "concat", "gelu", "gelu_tanh", "hard_swish", "leaky_relu", "matmul", "mul"),
    *("reduce_mean", "relu", "sub"),
}
_TO_FIXED_GRIDS = {
    "sigmoid": PROBABILITIES,
    "softmax": PROBABILITIES,
    "tanh": FROM_MINUS_ONE_TO_ONE,
}
# XNNPACK refuses a whole model if one unit of a kernel's sum is this many steps of its result.
_LARGEST_RESCALE = 256


def levels_for(out: Graph) -> Levels:
    """LiteRT's int8 kernels take no zero point for weights, and its uint8 ones only one scale."""
    layers = (x for x in out.nodes if is_weighted(x) and grid_of(x.inputs[0]))
    weights = [values for x in layers if (values := x.inputs[1].quantized)]
    signed = sum(x.array.size for x in weights if suits_kernels(x))
    unsigned = sum(x.array.size for x in weights if _suits_unsigned_kernels(x))
    return "uint8" if unsigned > signed else "int8"


def _suits_unsigned_kernels(weights: ops.Quantized) -> bool:
    return weights.scale.size == 1 and weights.scale.item() > 0


def result_grid(node: Node, wanted: Grid | None) -> Grid | None:
    """See `passes.quantize.kernels.Kernels`."""
    op, given = node.op.core, node.inputs[0].grid
    if given and (keeps_grid(node) or (isinstance(op, ops.Pad) and op.value == given.low)):
        return given
    if not wanted:
        return None
    if is_weighted(node):
        return wanted if given and _has_integer_weights(node, given, wanted) else None
    if not all(x.grid for x in node.inputs if x.kind == "float"):
        return None
    if op.name == "average_pool" or isinstance(op, ops.Resize | ops.DynamicResize):
        return wanted if wanted == given else None
    if fixed := _TO_FIXED_GRIDS.get(op.name):
        # Rounding first to a grid that is much coarser would be more than a step off.
        return fixed.held_as(wanted.dtype) if fixed.scale <= 1.5 * wanted.scale else None
    if wanted.dtype == "uint8" and op.name == "matmul":
        return None
    return wanted if op.name in _TO_ANY_GRID else None


def _has_integer_weights(layer: Node, given: Grid, wanted: Grid) -> bool:
    weights = layer.inputs[1].quantized
    suits = suits_kernels if given.dtype == "int8" else _suits_unsigned_kernels
    if not (weights and suits(weights) and weights.varies_only_along(outputs_axis(layer))):
        return False
    is_in_range = bias_steps(layer, given).max() < _LARGEST_RESCALE * wanted.scale
    return is_in_range and bias_levels(layer, given) is not None


@LITERT.emits(ops.FakeQuantize)
def quantize(out: TfliteBuilder, node: Node, op: ops.FakeQuantize) -> None:
    out.emit("QUANTIZE", node)


@LITERT.emits(ops.AsFloats)
def dequantize(out: TfliteBuilder, node: Node, op: ops.AsFloats) -> None:
    out.emit("DEQUANTIZE", node)
