"""GELU, which MNN has in a slow form and a rough one.

MNN's exact GELU calls `erf` for one element at a time, which can take a third of a model's run.
Its other GELU is fast, but off by up to 7e-4, which moves DINOv2's embedding by 3e-3. So we write

    gelu(x) = x * sigmoid(x * P(min((x * SCALE) ** 2, LARGEST)))

P is a quartic, fitted to be within 3.1e-6 of the exact GELU for every x. Where the weights
are rounded to fp16 or int8, that costs as much as the rough GELU does, and it is used as it is.
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, largest
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder, Tensor
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.schema import BINARY, UNARY, UNARY_EXACT_GELU, UNARY_ROUGH_GELU

# P(u) = ((u - FIRST) ** 2 - SECOND) ** 2 + SLOPE * u + SHIFT, which takes the fewest ops.
_FIRST, _SECOND, _SLOPE, _SHIFT = 0.26424363, 0.29293715, 1.6499111, 1.5458771
_SCALE, _LARGEST = 0.19666875, 1.3924294
# Below this many elements, MNN's exact GELU takes no time that matters.
_FEWEST_ELEMENTS = 1 << 14


def _is_large(node: Node, op: ops.Unary) -> bool:
    return largest(count(node.shape)) >= _FEWEST_ELEMENTS


@OPS.emits(ops.Unary, ("gelu",), when=_is_large)
def gelu(out: MnnBuilder, node: Node, op: ops.Unary) -> None:
    if node in out.precision.half or (out.is_quantized and not node.origin.precise):
        out.emit(node, "UnaryOp", schema.UnaryOp(opType=UNARY_ROUGH_GELU), *node.inputs)
    else:
        _fitted_gelu(out, node)


@OPS.emits(ops.Unary, ("gelu",))
def exact_gelu(out: MnnBuilder, node: Node, op: ops.Unary) -> None:
    out.emit(node, "UnaryOp", schema.UnaryOp(opType=UNARY_EXACT_GELU), *node.inputs)


def _fitted_gelu(out: MnnBuilder, node: Node) -> None:
    def step(name: str, *pair: Node | Tensor | float) -> Tensor:
        inputs = (out.scalar(each, "float") if isinstance(each, float) else each for each in pair)
        return out.step(node, "BinaryOp", schema.BinaryOp(opType=BINARY[name]), *inputs)

    (x,) = node.inputs
    scaled = step("mul", x, _SCALE)
    square = step("min", step("mul", scaled, scaled), _LARGEST)
    quartic = step("squared_difference", step("squared_difference", square, _FIRST), _SECOND)
    slope = step("add", quartic, step("add", step("mul", square, _SLOPE), _SHIFT))
    gate = out.step(node, "UnaryOp", schema.UnaryOp(opType=UNARY["sigmoid"]), step("mul", x, slope))
    out.emit(node, "BinaryOp", schema.BinaryOp(opType=BINARY["mul"]), x, gate)
