"""The bitwise ops."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir.compose import opposite
from poolbuild.ir.nodes import Node
from poolbuild.readers.common.bits import combined, require_integers, shift
from poolbuild.readers.onnx.registry import Call, reads


@reads("BitwiseNot", since=18)
def bitwise_not(call: Call, x: Node) -> Node:
    require_integers(x)
    return opposite(x)


@reads("BitwiseAnd", "BitwiseOr", "BitwiseXor", since=18)
def bitwise(call: Call, a: Node, b: Node) -> Node:
    return combined(call, call.op_type.removeprefix("Bitwise").lower(), a, b)


@reads("BitShift", since=11)
def bit_shift(call: Call, x: Node, places: Node, *, direction: str) -> Node:
    if direction not in ("LEFT", "RIGHT"):
        raise UnsupportedError(f"its direction is {direction!r}", "use LEFT or RIGHT")
    return shift(call, x, places, is_left=direction == "LEFT")
