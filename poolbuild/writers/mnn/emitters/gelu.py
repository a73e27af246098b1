"""GELU, which MNN has in a slow form and a rough one.

MNN's exact GELU calls `erf` for one element at a time, which can take a third of a model's run.
Its other GELU is fast, but off by up to 7e-4, which moves DINOv2's embedding by 3e-3. So we write

    gelu(x) = x * sigmoid(x * ((SCALE / (x * x + WIDTH) - CENTRE) ** 2 + LEAST))

That is fitted to be within 5e-6 of the exact GELU for every x, in the fewest ops. Where the weights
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

_SCALE, _WIDTH, _CENTRE, _LEAST = 37.600272, 27.675651, 2.1017087, 1.0434231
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
    bell = step("div", _SCALE, step("add", step("mul", x, x), _WIDTH))
    slope = step("add", step("squared_difference", bell, _CENTRE), _LEAST)
    gate = out.step(node, "UnaryOp", schema.UnaryOp(opType=UNARY["sigmoid"]), step("mul", x, slope))
    out.emit(node, "BinaryOp", schema.BinaryOp(opType=BINARY["mul"]), x, gate)
