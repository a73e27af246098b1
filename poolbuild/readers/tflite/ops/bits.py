"""The bitwise ops."""

from __future__ import annotations

from poolbuild.ir.compose import binary
from poolbuild.ir.nodes import Node
from poolbuild.readers.common.bits import combined, shift
from poolbuild.readers.tflite.registry import Call, reads


@reads("BITWISE_XOR", reading="integers")
def exclusive_or(call: Call, a: Node, b: Node) -> Node:
    return combined(call, "xor", a, b)


@reads("RIGHT_SHIFT", reading="integers")
def right_shift(call: Call, x: Node, places: Node) -> Node:
    """A negative amount shifts nothing."""
    return shift(call, x, binary("max", places, 0), is_left=False)
