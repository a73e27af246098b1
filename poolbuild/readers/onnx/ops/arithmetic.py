"""Broadcast arithmetic, comparisons and logic."""

from __future__ import annotations

from functools import partial, reduce

from poolbuild.ir import compose
from poolbuild.ir.compose import binary, unary
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.common.arithmetic import are_equal, chosen, raised, remainder
from poolbuild.readers.common.data_sizes import broadcastable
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
    return binary(_BINARY[call.op_type], *broadcastable(call, a, b))


@reads("Equal")
def equal(call: Call, a: Node, b: Node) -> Node:
    return are_equal(call, a, b)


@reads("Xor")
def xor(call: Call, a: Node, b: Node) -> Node:
    return unary("not", equal(call, a, b))


@reads("Reciprocal")
def reciprocal(call: Call, x: Node) -> Node:
    return 1 / x


@reads("Pow")
def power(call: Call, base: Node, exponent: Node) -> Node:
    return raised(call, base, exponent)


@reads("Mod", since=10)
def modulo(call: Call, a: Node, b: Node, *, fmod: Flag = 0) -> Node:
    return remainder(call, a, b, fmod=bool(fmod))


@reads("IsNaN", since=9)
def is_nan(call: Call, x: Node) -> Node:
    return compose.is_nan(x)


@reads("IsInf", since=10)
def is_inf(call: Call, x: Node, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Node:
    if detect_negative and detect_positive:
        return compose.is_infinite(x)
    if detect_negative:
        return binary("less", x, LOWEST)
    return binary("greater", x, -LOWEST if detect_positive else x)


@reads("Max", "Min", "Sum", "Mean", since=6)
def several_inputs(call: Call, *inputs: Node) -> Node:
    function = "add" if call.op_type in ("Sum", "Mean") else call.op_type.lower()
    total = reduce(partial(binary, function), broadcastable(call, *inputs))
    return total / len(inputs) if call.op_type == "Mean" else total


@reads("Where", since=9)
def where_(call: Call, condition: Node, a: Node, b: Node) -> Node:
    return chosen(call, condition, a, b)
