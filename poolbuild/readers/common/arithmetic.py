"""Arithmetic that takes more than one op, or another for each element type."""

from __future__ import annotations

import math
import operator
from functools import reduce

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.compose import binary, cast, precise, series, unary, where, with_rank
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import broadcast, count, mismatch
from poolbuild.ir.tensors import check_size
from poolbuild.readers.common.data_sizes import broadcastable
from poolbuild.readers.common.parameters import LayerCall, number_in

# Abramowitz and Stegun's formula 4.4.49: atan(x) / x in powers of x squared, within 2e-8 up to 1.
_ATAN_SERIES = (
    *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393),
    *(-0.1420889944, 0.1999355085, -0.3333314528, 1.0),
)
# Integers are raised to a power by multiplying. Beyond this, only 0, 1 and -1 would not overflow.
_LARGEST_INTEGER_EXPONENT = 63


def are_equal(call: LayerCall, a: Node, b: Node) -> Node:
    if a.kind == "bool":
        a, b = cast(a, "float32"), cast(b, "float32")
    return binary("equal", *broadcastable(call, a, b))


def chosen(call: LayerCall, condition: Node, a: Node, b: Node) -> Node:
    condition, a, b = broadcastable(call, condition, a, b)
    if a.kind == "bool":
        return cast(where(condition, cast(a, "float32"), cast(b, "float32")), "bool")
    return where(condition, a, b)


def raised(call: LayerCall, base: Node, exponent: Node) -> Node:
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


def remainder(call: LayerCall, a: Node, b: Node, *, fmod: bool) -> Node:
    """It has the sign of `b` or, with `fmod`, that of `a`."""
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


def atan(x: Node) -> Node:
    size = unary("abs", x)
    small = binary("min", size, 1 / size)
    angle = small * series(small * small, _ATAN_SERIES)
    return where(binary("greater", size, 1), math.pi / 2 - angle, angle) * unary("sign", x)


def log_softmax(x: Node, axis: int) -> Node:
    shifted = x - compose.reduce("max", x, [axis])
    total = compose.reduce("sum", unary("exp", shifted), [axis])
    return precise(shifted - unary("log", total), x, cause=causes.SUMS)


def sloped(x: Node, slope: Node) -> Node:
    """A PReLU. It is one op if it has one slope, or one for each step along the second axis."""
    if broadcast(x.shape, slope.shape) != x.shape:
        raise mismatch(f"slopes of {list(slope.shape)} don't suit an input of {list(x.shape)}")
    sizes = with_rank(slope, x.rank).shape
    if slope.is_constant and x.kind == "float":
        if count(sizes) == 1:
            return apply(ops.LeakyRelu(number_in(slope)), x)
        if x.rank > 1 and count(sizes) == sizes[1]:
            return apply(
                ops.PRelu(), x, compose.expand(compose.reshape(slope, (-1,)), x.shape[1:2])
            )
    return unary("relu", x) + binary("min", x, 0) * slope
