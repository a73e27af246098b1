"""Quotients and remainders of integers, from those that a target has. A step may wrap around."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.compose import binary, cast, precise, unary
from poolbuild.ir.nodes import Node
from poolbuild.passes.lower.capabilities import Capabilities


def remainder_from_quotient(node: Node, op: ops.Binary, target: Capabilities) -> Node | None:
    a, b = node.inputs
    return a - a // b * b if op.function == "mod" else None


def floor_division_by_truncating(node: Node, op: ops.Binary, target: Capabilities) -> Node | None:
    if op.function != "floor_div":
        return None
    a, b = node.inputs
    quotient = a / b
    rest = a - quotient * b
    by_positives = b.is_constant and (b.value > 0).all()
    rounded_up = binary("less", rest if by_positives else rest * unary("sign", b), 0)
    return quotient - cast(rounded_up, node.dtype)


def integer_division_by_floats(node: Node, op: ops.Binary, target: Capabilities) -> Node | None:
    """A float quotient has 22 good bits, so what is left over is divided again, then checked."""
    if node.kind != "int" or op.function != "div":
        return None
    a, b = node.inputs
    divisor = cast(b, "float32")
    # Rounded up, the whole of the largest quotient would be beyond its type.
    quotient = cast(cast(a, "float32") / (divisor * 2), node.dtype) * 2
    for _ in range(3 if node.dtype == "long" else 1):
        quotient = quotient + cast(cast(a - quotient * b, "float32") / divisor, node.dtype)
    # Sizes are compared as negatives, since the lowest integer has no opposite.
    down_a, down_b = (cast(binary("less", x, 0), node.dtype) * 2 - 1 for x in (a, b))
    rest = (a - quotient * b) * down_a
    is_short, is_over = binary("less_equal", rest, b * down_b), binary("greater", rest, 0)
    step = (cast(is_short, node.dtype) - cast(is_over, node.dtype)) * (down_a * down_b)
    return precise(quotient + step, a, b)
