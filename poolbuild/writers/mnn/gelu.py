"""GELU, which MNN has in a slow form and a rough one.

MNN's exact GELU calls `erf` for one element at a time, which can take a third of a model's run.
Its other GELU is fast, but off by up to 7e-4, which moves DINOv2's embedding by 3e-3. So we write

    gelu(x) = x * sigmoid(x * (TOP - BEND * (min(x * x, VERTEX) - VERTEX) ** 2))

The constants are a minimax fit, within 2.6e-5 of the exact GELU for every x. Where the weights
are rounded to fp16 or int8, that costs as much as the rough GELU does, and it is used as it is.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, largest
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.net import OPS, Net, Tensor
from poolbuild.writers.mnn.schema import BINARY, UNARY, UNARY_EXACT_GELU, UNARY_ROUGH_GELU, Format

_TOP, _BEND, _VERTEX = 3.5425019, 7.03185068e-4, 52.626251
# Below this many elements, MNN's exact GELU takes no time that matters.
_FEWEST_ELEMENTS = 1 << 14


def _is_large(node: Node, op: ops.Unary) -> bool:
    return largest(count(node.shape)) >= _FEWEST_ELEMENTS


@OPS.emits(ops.Unary, ("gelu",), when=_is_large)
def gelu(out: Net, node: Node, op: ops.Unary) -> None:
    if node in out.precision.half or (out.precision.int8 and not node.origin.precise):
        out.emit(node, "UnaryOp", schema.UnaryOp(opType=UNARY_ROUGH_GELU), *node.inputs)
    else:
        _fitted_gelu(out, node)


@OPS.emits(ops.Unary, ("gelu",))
def exact_gelu(out: Net, node: Node, op: ops.Unary) -> None:
    out.emit(node, "UnaryOp", schema.UnaryOp(opType=UNARY_EXACT_GELU), *node.inputs)


def _fitted_gelu(out: Net, node: Node) -> None:
    def step(name: str, a: Node | Tensor, b: Node | Tensor | float) -> Tensor:
        second = out.scalar(b, "float") if isinstance(b, float) else b
        return out.step(node, "BinaryOp", schema.BinaryOp(opType=BINARY[name]), a, second)

    (x,) = node.inputs
    bent = step("squared_difference", step("min", step("mul", x, x), _VERTEX), _VERTEX)
    # Scale does both steps in one, but is slow on planes of one cell.
    has_planes = out.layout_of(node) == Format.NC4HW4 and node.shape[2:] != (1, 1)
    if has_planes and isinstance(channels := node.shape[1], int):
        scales, shifts = (np.full(channels, value, "<f4").tobytes() for value in (-_BEND, _TOP))
        parameters = schema.Scale(channels=channels, scaleData=scales, biasData=shifts)
        slope = out.step(node, "Scale", parameters, bent)
    else:
        slope = step("add", step("mul", bent, -_BEND), _TOP)
    gate = out.step(node, "UnaryOp", schema.UnaryOp(opType=UNARY["sigmoid"]), step("mul", x, slope))
    out.emit(node, "BinaryOp", schema.BinaryOp(opType=BINARY["mul"]), x, gate)
