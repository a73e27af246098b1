"""Arithmetic between tensors, choices and casts, in forms that OpenCV 4 reads rightly too.

It holds integers and booleans as floats, and a computed vector as a row or as a column, depending
on which memory it reuses.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.writers.onnx.builder import ELEMENT_CODES, OnnxBuilder, Source, ints
from poolbuild.writers.onnx.emitters.table import OPS, op_type


def is_computed_vector(x: Node) -> bool:
    return x.rank == 1 and x.shape != (1,) and not x.is_constant


def as_row(out: OnnxBuilder, node: Node, vector: Node) -> str:
    return out.step(node, "Reshape", vector, ints((1, -1)))


class Broadcast:
    """The operands of a node, with each computed vector as a row."""

    def __init__(self, out: OnnxBuilder, node: Node) -> None:
        self._out, self._node = out, node
        rows = {
            x: as_row(out, node, x) for x in dict.fromkeys(node.inputs) if is_computed_vector(x)
        }
        self._is_lifted = bool(rows) and node.rank == 1
        self.operands: list[Source] = [rows.get(x, x) for x in node.inputs]

    def emit(self, op_type: str, *inputs: Source, **attributes: Any) -> None:
        if self._is_lifted:
            row = self._out.step(self._node, op_type, *inputs, **attributes)
            self._out.emit(self._node, "Reshape", row, ints([-1]))
        else:
            self._out.emit(self._node, op_type, *inputs, **attributes)


@OPS.emits(ops.Binary, ("floor_div",))
def floor_div(out: OnnxBuilder, node: Node, op: ops.Binary) -> None:
    """Div rounds toward zero, so the remainder, which has the divisor's sign, comes off first."""
    broadcast = Broadcast(out, node)
    a, b = broadcast.operands
    broadcast.emit("Div", out.step(node, "Sub", a, out.step(node, "Mod", a, b)), b)


@OPS.emits(ops.Binary, ("div",), when=lambda node, op: node.kind == "int")
def integer_div(out: OnnxBuilder, node: Node, op: ops.Binary) -> None:
    """Only in OpenCV has the quotient a fraction to take off."""
    broadcast = Broadcast(out, node)
    quotient = out.step(node, "Div", *broadcast.operands)
    fraction = out.step(node, "Mod", quotient, np.ones((), node.dtype), fmod=1)
    broadcast.emit("Sub", quotient, fraction)


@OPS.emits(ops.Remainder)
def remainder(out: OnnxBuilder, node: Node, op: ops.Remainder) -> None:
    broadcast = Broadcast(out, node)
    broadcast.emit("Mod", *broadcast.operands, fmod=1)


@OPS.emits(ops.Binary)
@OPS.emits(ops.Where)
def broadcasting(out: OnnxBuilder, node: Node, op: ops.Op) -> None:
    broadcast = Broadcast(out, node)
    broadcast.emit(op_type(op), *broadcast.operands)


def _is_rounded(x: Node) -> bool:
    while isinstance(x.op, ops.Reshape | ops.Transpose) or (
        isinstance(x.op, ops.Clip) and not any(bound % 1 > 0 for bound in (x.op.low, x.op.high))
    ):
        x = x.inputs[0]
    return x.op.name in ("ceil", "floor", "round")


def toward_zero(out: OnnxBuilder, node: Node, broadcast: Broadcast) -> str:
    (x,), (operand,) = node.inputs, broadcast.operands
    down = out.step(node, "Floor", operand)
    if isinstance(x.op, ops.Clip) and x.op.low >= 0:
        return down
    up = out.step(node, "Min", out.step(node, "Ceil", operand), np.zeros((), np.float32))
    return out.step(node, "Max", down, up)


@OPS.emits(ops.Cast)
def cast(out: OnnxBuilder, node: Node, op: ops.Cast) -> None:
    """OpenCV skips every cast, so the value is made whole, or 0 or 1, before it."""
    (x,), code = node.inputs, ELEMENT_CODES[op.to]
    if node.kind == "bool" and x.kind != "bool":
        broadcast = Broadcast(out, node)
        broadcast.emit("Not", out.step(node, "Equal", *broadcast.operands, np.zeros((), x.dtype)))
    elif (x.kind, node.kind) == ("float", "int") and not _is_rounded(x):
        broadcast = Broadcast(out, node)
        broadcast.emit("Cast", toward_zero(out, node, broadcast), to=code)
    else:
        out.emit(node, "Cast", x, to=code)
