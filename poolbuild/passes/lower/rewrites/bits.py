"""A bitwise and, for a target that has none."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.compose import cast, take
from poolbuild.ir.nodes import Node, constant_of_type
from poolbuild.ir.ranges import usual_range
from poolbuild.passes.lower.capabilities import Capabilities

_DIGIT_BITS = 4
_BASE = 1 << _DIGIT_BITS
_LOW_MASKS = (1 << np.arange(31)) - 1


def and_digit_by_digit(node: Node, op: ops.Binary, target: Capabilities) -> Node | None:
    """Each pair of hexadecimal digits is looked up. A mask of low bits is just a remainder."""
    if op.function != "bitwise_and":
        return None
    for x, mask in (node.inputs, node.inputs[::-1]):
        if mask.is_constant and np.isin(mask.value, _LOW_MASKS).all():
            return x % (mask + 1)
    (a, b), bounds = node.inputs, usual_range(node)
    width = 8 * target.held_as(node.dtype).itemsize
    bits = min(int(max(bounds.high, -1 - bounds.low, 1)).bit_length(), width)
    table = constant_of_type(np.bitwise_and.outer(*[np.arange(_BASE)] * 2).ravel(), node.dtype)
    digits = []
    for _ in range(0, bits, _DIGIT_BITS):
        digits.append(take(table, cast(a % _BASE * _BASE + b % _BASE, "int64"), 0))
        a, b = a // _BASE, b // _BASE
    # What is left of each is its sign: 0 or -1.
    total = a * b * -1 if bounds.low < 0 else digits.pop()
    for digit in reversed(digits):
        total = total * _BASE + digit
    return total
