"""Broadcast arithmetic, comparisons and logic."""

from __future__ import annotations

import operator
from functools import partial, reduce

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.compose import binary, cast, precise, unary, where, with_rank
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import broadcast, count, mismatch
from poolbuild.ir.tensors import LOWEST, check_size
from poolbuild.readers.onnx.data_sizes import broadcastable
from poolbuild.readers.onnx.registry import Call, Flag, number_in, reads

_UNARY = ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Round", "Sign", "Sin")
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Greater", "Less")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}


# Integers are raised to a power by multiplying. Beyond this, only 0, 1 and -1 would not overflow.
_LARGEST_INTEGER_EXPONENT = 63


@reads("Not", since=1)
@reads(*_UNARY, "Sqrt")
def one_input(call: Call, x: Node) -> Node:
    return unary(call.op_type.lower(), x)


@reads(*_BINARY)
def two_inputs(call: Call, a: Node, b: Node) -> Node:
    return binary(_BINARY[call.op_type], *broadcastable(call, a, b))


@reads("Equal")
def equal(call: Call, a: Node, b: Node) -> Node:
    if a.kind == "bool":
        a, b = cast(a, "float32"), cast(b, "float32")
    return binary("equal", *broadcastable(call, a, b))


@reads("Xor")
def xor(call: Call, a: Node, b: Node) -> Node:
    return unary("not", equal(call, a, b))


@reads("Reciprocal")
def reciprocal(call: Call, x: Node) -> Node:
    return 1 / x


@reads("Pow")
def power(call: Call, base: Node, exponent: Node) -> Node:
    base, exponent = broadcastable(call, base, exponent)
    if base.kind == "float":
        return base ** cast(exponent, "float32")
    if base.is_constant and exponent.is_constant:
        check_size(broadcast(base.shape, exponent.shape), limits.COMPUTED_ELEMENTS)
        is_whole = exponent.kind == "int" and (exponent.value >= 0).all()
        with np.errstate(all="ignore"):
            exact = np.power(base.value.astype(np.int64 if is_whole else float), exponent.value)
            return constant(np.asarray(exact).astype(base.dtype))
    is_one_number = exponent.is_constant and count(exponent.shape) == 1
    if not is_one_number or number_in(exponent) not in range(1, _LARGEST_INTEGER_EXPONENT + 1):
        return _by_squaring(base, exponent)
    product = reduce(operator.mul, [base] * int(number_in(exponent)))
    return with_rank(product, max(base.rank, exponent.rank))


def _by_squaring(base: Node, exponent: Node) -> Node:
    if exponent.kind != "int":
        raise UnsupportedError("it raises integers to a float", "cast the base to float first")
    size = unary("abs", cast(exponent, "int64"))
    left = binary("min", size, size % 2 + (_LARGEST_INTEGER_EXPONENT - 1))
    # A negative power is a fraction, which is cut to 0, unless the base is 1 or -1.
    is_unit = binary("equal", unary("abs", base), 1)
    product = cast(binary("or", binary("greater_equal", exponent, 0), is_unit), base.dtype)
    for _ in range(_LARGEST_INTEGER_EXPONENT.bit_length()):
        product = product * where(binary("equal", left % 2, 1), base, 1)
        base, left = base * base, left // 2
    return product


@reads("Mod", since=10)
def modulo(call: Call, a: Node, b: Node, *, fmod: Flag = 0) -> Node:
    a, b = broadcastable(call, a, b)
    if a.kind == "int":
        if b.is_constant and not b.value.all():
            raise mismatch("it divides by zero")
        return a - a / b * b if fmod else a % b
    if a.is_constant and b.is_constant:
        check_size(broadcast(a.shape, b.shape), limits.COMPUTED_ELEMENTS)
        with np.errstate(all="ignore"):
            return constant(np.asarray((np.fmod if fmod else np.mod)(a.value, b.value)))
    rest = apply(ops.Remainder(), unary("abs", a), unary("abs", b)) * unary("sign", a)
    if not fmod:
        rest = where(binary("less", rest * unary("sign", b), 0), rest + b, rest)
    # Runtimes disagree on comparisons with NaN, so a result that must be NaN is made so here.
    rest = rest + (a * 0 + 1 / b * 0)
    if not (b.is_constant and b.value.all()):
        rest = where(binary("equal", b, 0), rest.operand(np.nan), rest)
    return precise(rest, a, b)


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
    condition, a, b = broadcastable(call, condition, a, b)
    if a.kind == "bool":
        return cast(where(condition, cast(a, "float32"), cast(b, "float32")), "bool")
    return where(condition, a, b)
