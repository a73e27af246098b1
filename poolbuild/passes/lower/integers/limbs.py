"""Large integers for a target that has only int32: each is a list of 12-bit pieces, low first.

Before: y = (x * 1000003) % 1009
After:  the same by long multiplication and long division, on pieces that no step can overflow

A piece may be of either sign. Once `_carried`, only the last one is negative, and gives the sign.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.compose import binary, cast, unary, where
from poolbuild.ir.frozen import replace
from poolbuild.ir.intervals import Range
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import count, largest
from poolbuild.ir.tensors import Array, DType
from poolbuild.passes.lower.integers.longs import Longs, Wide

# The product of two pieces is exact even in a runtime that multiplies them as floats.
_BITS = 12
_BASE = 1 << _BITS
# How many pieces hold any int64, and any int32.
_MOST, _IN_AN_INT32 = -(-64 // _BITS), -(-32 // _BITS)
_LONGEST_SUM = 2**31 // _BASE - 1


class Limbs(Longs):
    """Integers of up to 64 bits, in 32-bit arithmetic that wraps around."""

    dtype: DType = "int64"
    most = _MOST

    def of_constant(self, values: Array, bounds: Range) -> Wide:
        return list(map(constant, _pieces_of(values, _length(bounds))))

    def of_number(self, x: Node, bounds: Range) -> Wide:
        pieces, is_float = [], x.kind == "float"
        x = compose.truncated(x) if is_float else x
        for _ in range(_length(bounds) - 1):
            above = unary("floor", x * (1 / _BASE)) if is_float else x // _BASE
            pieces.append(cast(x - above * _BASE if is_float else x % _BASE, "int64"))
            x = above
        return [*pieces, cast(x, "int64")]

    def in_full(self, x: Wide) -> Wide:
        return _extended(x, _MOST)

    def converted(self, x: Wide, dtype: DType) -> Node:
        if dtype == "bool":
            return unary("not", _is_zero(x))
        pieces = [cast(piece, dtype) for piece in reversed(x)]
        return functools.reduce(lambda total, piece: total * _BASE + piece, pieces)

    def computed(self, node: Node, operands: Sequence[Wide | Node], bounds: Range) -> Wide | Node:
        op, length = node.op, _length(bounds)
        wide = [x for x in operands if not isinstance(x, Node)]
        a, b = wide[0], wide[-1]
        if op.moves_data or isinstance(op, ops.Where) or op == ops.Scatter("update"):
            return _piece_by_piece(op, operands, length)
        if op.name in ("cumsum", "reduce_sum") or op == ops.Scatter("add"):
            _require_short_sum(node)
            return _within(_piece_by_piece(op, operands, 1), length)
        if op.has("compares"):
            return _compared(op.name, a, b)
        if op.name in ("max", "min", "relu"):
            b = [a[0].operand(0)] if op.name == "relu" else b
            takes_a = _compared("less" if op.name == "min" else "greater", a, b)
            return _piece_by_piece(ops.Where(), [takes_a, a, b], 1)
        if op.name in ("add", "sub", "neg"):
            terms = {"add": (a, b), "sub": (a, _negated(b)), "neg": (_negated(a),)}[op.name]
            return _within(_sum(*terms), length)
        if op.name in ("mul", "abs"):
            return _within(_product(a, b if op.name == "mul" else [_sign(a)], length), length)
        if op.name == "bitwise_and":
            most = max(len(a), len(b))
            return _within(_piece_by_piece(op, [_carried(a, most), _carried(b, most)], 1), length)
        if op.name == "sign":
            return [_sign(a)]
        if op.name in ("div", "floor_div", "mod") and len(b) <= _IN_AN_INT32:
            quotient, rest = _divided(a, self.converted(b, "int64"), op.name == "div")
            return self.of_number(rest, bounds) if op.name == "mod" else _within(quotient, length)
        if isinstance(op, ops.ArgReduce):
            is_best = _extreme(op.function, a, [op.axis])[1]
            return compose.arg_reduce("max", cast(is_best, "float32"), op.axis)
        if isinstance(op, ops.Reduce) and op.function in ("max", "min"):
            return _extreme(op.function, a, op.axes)[0]
        raise UnsupportedError(f"{op.name} of integers that can need more than 32 bits", "")


def _length(bounds: Range) -> int:
    bits = max(int(bounds.high), -1 - int(bounds.low)).bit_length() + 1
    return min(-(-bits // _BITS), _MOST)


def _pieces_of(values: Array, length: int) -> list[Array]:
    shifted = [np.asarray(values >> _BITS * place) for place in range(length)]
    return [*(np.asarray(each % _BASE) for each in shifted[:-1]), shifted[-1]]


def _extended(x: Wide, length: int) -> Wide:
    return [*x, *[x[0] * 0] * (length - len(x))]


def _negated(x: Wide) -> Wide:
    return [piece * -1 for piece in x]


def _sum(*terms: Wide) -> Wide:
    columns = (filter(None, column) for column in itertools.zip_longest(*terms))
    return [functools.reduce(operator.add, column) for column in columns]


def _product(a: Wide, b: Wide, length: int) -> Wide:
    places = range(min(len(a) + len(b) - 1, length))
    columns = ([x * b[k - i] for i, x in enumerate(a) if 0 <= k - i < len(b)] for k in places)
    return [functools.reduce(operator.add, column) for column in columns]


def _carried(x: Wide, length: int) -> Wide:
    """With each piece's excess carried into the next, in `length` pieces."""
    pieces, total = [], x[0]
    for place in range(1, length):
        pieces.append(total % _BASE)
        total = total // _BASE + x[place] if place < len(x) else total // _BASE
    return [*pieces, total]


def _within(x: Wide, length: int) -> Wide:
    """In so many pieces, which are enough unless the source itself wraps around at 64 bits."""
    *low, top = _carried(x, length)
    half = 1 << min(_BITS, 64 - _BITS * len(low)) - 1
    return [*low, (top + half) % (2 * half) - half]


def _is_zero(x: Wide) -> Node:
    sizes = [unary("abs", piece) for piece in _carried(x, len(x))]
    return binary("equal", functools.reduce(operator.add, sizes), 0)


def _compared(comparison: str, a: Wide, b: Wide) -> Node:
    a, b = (b, a) if comparison in ("greater", "less_equal") else (a, b)
    difference = _sum(a, _negated(b))
    if comparison == "equal":
        return _is_zero(difference)
    top = _carried(difference, len(difference))[-1]
    return binary("greater_equal" if comparison.endswith("equal") else "less", top, 0)


def _sign(x: Wide) -> Node:
    is_negative = binary("less", _carried(x, len(x))[-1], 0)
    return 1 - cast(_is_zero(x), "int64") - cast(is_negative, "int64") * 2


def _piece_by_piece(op: ops.Op, operands: Sequence[Wide | Node], least: int) -> Wide:
    length = max(least, *(len(x) for x in operands if not isinstance(x, Node)))
    each = [[x] * length if isinstance(x, Node) else _extended(x, length) for x in operands]
    steps = [op] * length
    if isinstance(op, ops.Pad):
        steps = [replace(op, value=float(n)) for n in _pieces_of(np.array(int(op.value)), length)]
    return [apply(step, *given) for step, *given in zip(steps, *each, strict=True)]


def _require_short_sum(node: Node) -> None:
    op, shape = node.op, node.inputs[-1].shape
    axes = op.axes if isinstance(op, ops.Reduce) else [op.axis if isinstance(op, ops.CumSum) else 0]
    if largest(count(shape[axis] for axis in axes)) >= _LONGEST_SUM:
        raise UnsupportedError(f"a sum of {_LONGEST_SUM:,} integers or more, of any size", "")


def _divided(a: Wide, b: Node, is_truncated: bool) -> tuple[Wide, Node]:
    """Each piece of the quotient is the nearest, so what is left over is within half of b."""
    divisor, rest, pieces = cast(b, "float32"), b.operand(0), []
    for piece in reversed(a):
        estimate = (cast(rest, "float32") * _BASE + cast(piece, "float32")) / divisor
        pieces.append(cast(unary("floor", estimate + 0.5), "int64"))
        rest = rest * _BASE + piece - pieces[-1] * b
    # One step corrects a rest whose sign is not that of b or, toward zero, that of a.
    sign = unary("sign", b)
    wanted = _sign(a) if is_truncated else sign
    step = cast(binary("less", rest * wanted, 0), "int64") * (wanted * sign)
    return [pieces[-1] - step, *reversed(pieces[:-1])], rest + step * b


def _extreme(function: str, x: Wide, axes: Sequence[int]) -> tuple[Wide, Node]:
    """The largest or the smallest along the axes, and where it is."""
    pieces: list[Node] = []
    is_best: Node | None = None
    for piece in reversed(_carried(x, len(x))):
        if is_best:
            piece = where(is_best, piece, _BASE**2 * (-1 if function == "max" else 1))
        pieces.insert(0, compose.reduce("max" if function == "max" else "min", piece, axes))
        is_best = binary("equal", piece, pieces[0])
    assert is_best
    return pieces, is_best
