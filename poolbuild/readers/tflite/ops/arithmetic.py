"""Broadcast arithmetic, comparisons and logic."""

from __future__ import annotations

import math
import operator
from functools import reduce

from poolbuild.ir.compose import binary, cast, precise, reshape, unary, where
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import dtype_of
from poolbuild.readers.common.arithmetic import are_equal, atan, chosen, raised, remainder
from poolbuild.readers.common.data_sizes import broadcastable
from poolbuild.readers.tflite.constants import element_type
from poolbuild.readers.tflite.registry import Call, present, reads

_UNARY = ("ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIGN", "SIN", "SQRT")
_PLAIN = ("ADD", "SUB", "MUL", "DIV", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
_BINARY = {
    **{name: name.lower() for name in _PLAIN},
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
}


@reads(*_UNARY, "LOGICAL_NOT")
def one_input(call: Call, x: Node) -> Node:
    return unary(call.type.removeprefix("LOGICAL_").lower(), x)


@reads("RSQRT")
def reciprocal_root(call: Call, x: Node) -> Node:
    return 1 / unary("sqrt", x)


@reads("SQUARE")
def square(call: Call, x: Node) -> Node:
    return x * x


@reads(*_BINARY)
def two_inputs(call: Call, a: Node, b: Node) -> Node:
    if call.type == "DIV":
        _require_a_divisor(b)
    return call.activated(binary(_BINARY[call.type], *broadcastable(call, a, b)))


def _require_a_divisor(b: Node) -> None:
    if b.kind == "int" and b.is_constant and not b.value.all():
        raise mismatch("it divides by zero")


@reads("ADD_N")
def total(call: Call, first: Node, *others: Node | None) -> Node:
    return reduce(operator.add, broadcastable(call, first, *present(others)))


@reads("SQUARED_DIFFERENCE")
def squared_difference(call: Call, a: Node, b: Node) -> Node:
    difference = binary("sub", *broadcastable(call, a, b))
    return difference * difference


@reads("POW")
def power(call: Call, base: Node, exponent: Node) -> Node:
    return raised(call, base, exponent)


@reads("FLOOR_DIV")
def floor_div(call: Call, a: Node, b: Node) -> Node:
    _require_a_divisor(b)
    a, b = broadcastable(call, a, b)
    return a // b if a.kind == "int" else precise(unary("floor", a / b), a, b)


@reads("FLOOR_MOD")
def floor_mod(call: Call, a: Node, b: Node) -> Node:
    return remainder(call, a, b, fmod=False)


@reads("ATAN2")
def angle(call: Call, y: Node, x: Node) -> Node:
    y, x = broadcastable(call, y, x)
    is_origin = binary("and", binary("equal", x, 0), binary("equal", y, 0))
    acute = atan(unary("abs", y) / where(is_origin, x.operand(1), unary("abs", x)))
    upper = where(binary("less", x, 0), math.pi - acute, acute)
    return precise(where(binary("less", y, 0), upper * -1, upper), y, x)


@reads("EQUAL", "NOT_EQUAL")
def equal(call: Call, a: Node, b: Node) -> Node:
    same = are_equal(call, a, b)
    return same if call.type == "EQUAL" else unary("not", same)


@reads("SELECT", "SELECT_V2")
def select(call: Call, condition: Node, a: Node, b: Node) -> Node:
    if a is b and set(condition.shape) <= {1} and condition.rank <= a.rank:
        return a
    if call.type == "SELECT" and condition.rank == 1 < a.rank:
        # It chooses whole rows.
        condition = reshape(condition, (*condition.shape, *[1] * (a.rank - 1)))
    return chosen(call, condition, a, b)


@reads("CAST", reading="integers")
def cast_(call: Call, x: Node) -> Node:
    return cast(x, dtype_of(element_type(call.output())))
