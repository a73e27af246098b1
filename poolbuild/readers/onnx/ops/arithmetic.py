"""Broadcast arithmetic, comparisons and logic."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir.compose import binary, cast, unary, where
from poolbuild.ir.graph import Node, constant
from poolbuild.ir.run_time_sizes import at_run_time
from poolbuild.ir.size_arithmetic import refuse_flexible_value, settled
from poolbuild.ir.sizes import broadcast, largest, mismatch, smallest
from poolbuild.ir.tensors import check_size
from poolbuild.readers.onnx.registry import Call, Flag, reads

_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Round", "Sign", "Sin")
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Greater", "Less")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}


def _operands(call: Call, *inputs: Node) -> list[Node]:
    """Beside a tensor, a flexible size becomes a tensor too."""
    if all(x.is_constant for x in inputs):
        return list(inputs)
    return [at_run_time(x, *call.model_inputs) for x in inputs]


@reads("Not", since=1)
@reads(*_UNARY, "Sqrt")
def one_input(call: Call, x: Node) -> Node:
    return unary(call.op_type.lower(), x)


@reads(*_BINARY)
def two_inputs(call: Call, a: Node, b: Node) -> Node:
    return binary(_BINARY[call.op_type], *_operands(call, a, b))


@reads("Equal")
def equal(call: Call, a: Node, b: Node) -> Node:
    if a.kind == "bool":
        a, b = cast(a, "float"), cast(b, "float")
    return binary("equal", *_operands(call, a, b))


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
    if object in (a.value.dtype, b.value.dtype):
        if "float" in (a.kind, b.kind):
            refuse_flexible_value()
        if any(smallest(size) <= 0 <= largest(size) for size in b.value.flat):
            raise mismatch("it divides by zero")
        if fmod:
            return a - a / b * b
    with np.errstate(all="ignore"):
        remainder = (np.fmod if fmod else np.mod)(a.value, b.value)
    return constant(settled(np.asarray(remainder), a.kind))


@reads("Max", "Min", "Sum", "Mean", since=6)
def several_inputs(call: Call, *inputs: Node) -> Node:
    function = "add" if call.op_type in ("Sum", "Mean") else call.op_type.lower()
    total = reduce(partial(binary, function), _operands(call, *inputs))
    return total / len(inputs) if call.op_type == "Mean" else total


@reads("Where", since=9)
def where_(call: Call, condition: Node, a: Node, b: Node) -> Node:
    condition, a, b = _operands(call, condition, a, b)
    if a.kind == "bool":
        return cast(where(condition, cast(a, "float"), cast(b, "float")), "bool")
    return where(condition, a, b)


@reads("Tan")
def tan(call: Call, x: Node) -> Node:
    return unary("sin", x) / unary("cos", x)
