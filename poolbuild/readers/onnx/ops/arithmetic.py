"""Broadcast arithmetic, comparisons and logic."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir.compose import binary, cast, unary, where
from poolbuild.ir.graph import Node, constant
from poolbuild.ir.sizes import broadcast, mismatch
from poolbuild.ir.tensors import check_size
from poolbuild.readers.onnx.registry import Call, Flag, reads

_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Round", "Sign", "Sin")
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Greater", "Less")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}


@reads("Not", since=1)
@reads(*_UNARY, "Sqrt")
def one_input(call: Call, x: Node) -> Node:
    return unary(call.op_type.lower(), x)


@reads(*_BINARY)
def two_inputs(call: Call, a: Node, b: Node) -> Node:
    return binary(_BINARY[call.op_type], a, b)


@reads("Equal")
def equal(call: Call, a: Node, b: Node) -> Node:
    if a.kind == "bool":
        a, b = cast(a, "float"), cast(b, "float")
    return binary("equal", a, b)


@reads("Xor")
def xor(call: Call, a: Node, b: Node) -> Node:
    return unary("not", equal(call, a, b))


@reads("Reciprocal")
def reciprocal(call: Call, x: Node) -> Node:
    return 1 / x


@reads("Pow")
def power(call: Call, base: Node, exponent: Node) -> Node:
    if base.kind == "float":
        return base ** cast(exponent, "float")
    if not (base.is_constant and exponent.is_constant):
        raise UnsupportedError("it raises integers to a power", "cast the base to float first")
    return cast(cast(base, "float") ** cast(exponent, "float"), "int")


@reads("Mod", since=10)
def modulo(call: Call, a: Node, b: Node, *, fmod: Flag = 0) -> Node:
    """For shape arithmetic: no runtime's float remainder is exact."""
    check_size(broadcast(a.shape, b.shape), limits.COMPUTED_ELEMENTS)
    if a.value.dtype == object and not b.value.all():
        raise mismatch("it divides by zero")
    remainder = np.fmod if fmod and object not in (a.value.dtype, b.value.dtype) else np.mod
    with np.errstate(all="ignore"):
        return constant(np.asarray(remainder(a.value, b.value)))


@reads("Max", "Min", "Sum", "Mean", since=6)
def several_inputs(call: Call, *inputs: Node) -> Node:
    function = "add" if call.op_type in ("Sum", "Mean") else call.op_type.lower()
    total = reduce(partial(binary, function), inputs)
    return total / len(inputs) if call.op_type == "Mean" else total


@reads("Where", since=9)
def where_(call: Call, condition: Node, a: Node, b: Node) -> Node:
    if a.kind == "bool":
        return cast(where(condition, cast(a, "float"), cast(b, "float")), "bool")
    return where(condition, a, b)


@reads("Tan")
def tan(call: Call, x: Node) -> Node:
    return unary("sin", x) / unary("cos", x)
