"""The exact remainder of two floats, by long division.

Each turn takes off a digit's worth of the divisor, in two halves whose products aren't rounded. The
operands' ranges say how many turns are needed.
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.compose import binary, precise, unary, where
from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import usual_range
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.lower.capabilities import Capabilities

_DIGIT_BITS = 11
_LEAST_NORMAL = 2.0**-126


def remainder_by_long_division(node: Node, op: ops.Remainder, target: Capabilities) -> Node:
    a, b = node.inputs
    if b.is_constant and (np.frexp(b.value)[0] == 0.5).all():
        # By a power of two nothing is rounded. A quotient that overflows is whole.
        times = a / b
        return precise(where(binary("less", times, 2**24), a - unary("floor", times) * b, 0), a, b)
    most, least = min(usual_range(a).high, -LOWEST), max(usual_range(b).low, _LEAST_NORMAL)
    turns = math.ceil(math.log2(max(most / min(least, -LOWEST), 2)) / _DIGIT_BITS)
    divisors = [(b, _high_half(b))]
    for _ in range(turns - 1):
        whole, high = divisors[-1]
        divisors.append((whole * 2**_DIGIT_BITS, high * 2**_DIGIT_BITS))
    rest = a
    for whole, high in reversed(divisors):
        rest = _after_one_digit(rest, whole, high)
    return precise(rest, a, b)


def _high_half(b: Node) -> Node:
    """Its first 12 bits, by Veltkamp's splitting. A large one is shrunk, so as not to overflow."""
    scale = where(binary("greater", b, 1), b.operand(2.0**-13), 1)
    shrunk = b * scale
    spread = shrunk * (2**12 + 1)
    return (spread - (spread - shrunk)) / scale


def _after_one_digit(a: Node, b: Node, high: Node) -> Node:
    digit = unary("floor", a / b)
    rest = a - digit * high - digit * (b - high)
    # The quotient may have been rounded to the next whole number.
    rest = where(binary("less", rest, 0), rest + b, rest)
    rest = where(binary("greater_equal", rest, b), rest - b, rest)
    return where(binary("less", a, b), a, rest)
