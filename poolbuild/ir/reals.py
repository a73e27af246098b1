"""Floats that are computed from flexible sizes, such as `height * 0.5` or `sqrt(width)`.

Exporters turn sizes into floats and back again. A `Real` remembers the steps, so that it can be
computed at run time, or become a size again when it is rounded. The rounding has to be that of
single precision: `floor(10 * 0.7)` is 7 there, although the float 0.7 is just under seven tenths.
Where the source computes in float64, it is that of double precision.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.sizes import (
    Size,
    Symbol,
    Symbolic,
    depends_on_data,
    fixed,
    is_flexible,
    largest,
    looked_up,
    size_of,
    smallest,
    symbols_in,
)
from poolbuild.ir.tensors import EXACT_IN_FLOAT, Array, DType

# A rounding that follows no formula is tried at every size, if there are no more than this.
_LONGEST_TABLE = 1 << 20
# A float such as 0.7 is taken to mean the nearest fraction with no larger a denominator.
_LARGEST_DENOMINATOR = 1024


class _Ratio(NamedTuple):
    """A fraction of sizes that a float equals, or is close to."""

    numerator: Size
    denominator: Size
    # How often single precision has rounded on the way. With 0, the float is this very fraction.
    roundings: int


class Real:
    """An elementwise op on one element of each of its inputs: sizes, numbers and other Reals."""

    __slots__ = ("dtypes", "is_double", "op", "operands", "ratio")

    def __init__(
        self, op: ops.Op, operands: Sequence[Any], dtypes: Sequence[DType], *, is_double: bool
    ) -> None:
        self.is_double = is_double
        self.op = op
        self.operands = tuple(operands)
        self.dtypes = tuple(dtypes)
        self.ratio = _ratio_after(op, [_ratio_of(operand) for operand in operands])

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(map(repr, self.operands))})"

    def settled(self) -> Real | float:
        """A plain number, if the sizes in it have cancelled."""
        if self.ratio and self.ratio.roundings <= 1 and not is_flexible(self.ratio[:2]):
            number = fixed(self.ratio.numerator) / fixed(self.ratio.denominator)
            return number if self.is_double else float(np.float32(number))
        return self

    def as_size(self) -> Size | None:
        """For an op whose results are whole numbers. None if they can't be worked out."""
        ratio = _ratio_of(self.operands[0])
        formula = _rounded(self.op, ratio) if ratio else None
        if formula is not None and ratio and ratio.roundings <= 1:
            # One rounding can't carry a quotient of exact floats past a whole number.
            return formula
        sizes = list(dict.fromkeys(_sizes_in(self)))
        symbol, *others = symbols_in(sizes)
        if others or symbol.high - symbol.low >= _LONGEST_TABLE:
            return None
        every = {symbol: np.arange(symbol.low, symbol.high + 1)}
        values = _values(self, held_as("float32", in_double=self.is_double), every)
        if not (np.abs(values) < 2**62).all():
            return None
        if formula is not None and (_values(formula, "int64", every) == values).all():
            return formula
        key = sizes[0] if len(sizes) == 1 else size_of(symbol)
        if largest(key) - smallest(key) >= _LONGEST_TABLE:
            return None
        table = np.full(largest(key) - smallest(key) + 1, values[0], np.int64)
        table[_values(key, "int64", every) - smallest(key)] = values
        return looked_up(key - smallest(key), table.tolist())


def _sizes_in(element: object) -> Iterator[Symbolic]:
    if isinstance(element, Symbolic):
        yield element
    elif isinstance(element, Real):
        for operand in element.operands:
            yield from _sizes_in(operand)


def has_doubles(elements: Array) -> bool:
    """Whether the source computes some of these objects in float64."""
    return any(isinstance(x, Real) and x.is_double for x in elements.flat)


def held_as(dtype: DType, *, in_double: bool) -> str:
    return "float64" if in_double and dtype == "float32" else dtype


def _values(element: Any, dtype: str, symbols: Mapping[Symbol, Array]) -> Array:
    if isinstance(element, Real):
        dtypes = (held_as(each, in_double=element.is_double) for each in element.dtypes)
        operands = [_values(*pair, symbols) for pair in zip(element.operands, dtypes, strict=True)]
        return element.op.fold(operands, dtype if element.is_double else "float32")
    value = element.polynomial.evaluate(symbols) if isinstance(element, Symbolic) else element
    return np.asarray(value).astype(dtype)


def _ratio_of(element: Any) -> _Ratio | None:
    if isinstance(element, Real):
        return element.ratio
    if not isinstance(element, float):
        return _Ratio(element, 1, 0 if _fits_a_float(element) else 2)
    if not math.isfinite(element):
        return None
    # Only flexible models get here, and the import takes 2 ms.
    from fractions import Fraction

    near = Fraction(element).limit_denominator(_LARGEST_DENOMINATOR)
    return _Ratio(near.numerator, near.denominator, 0 if near == element else 2)


def _fits_a_float(size: Size) -> bool:
    """A size that the data decides has no useful bound, and is taken to be one that does."""
    return max(-smallest(size), largest(size)) < EXACT_IN_FLOAT or depends_on_data([size])


def _ratio_after(op: ops.Op, operands: Sequence[_Ratio | None]) -> _Ratio | None:
    known = [ratio for ratio in operands if ratio]
    if len(known) < len(operands):
        return None
    if op == ops.Cast("float32"):
        return known[0]
    if op.name not in ("add", "sub", "mul", "div"):
        return None
    (a, b, first), (c, d, second) = known
    if op.name == "div" and smallest(c) <= 0:
        return None
    numerator, denominator = {
        "add": (a * d + c * b, b * d),
        "sub": (a * d - c * b, b * d),
        "mul": (a * c, b * d),
        "div": (a * d, b * c),
    }[op.name]
    if numerator % denominator == 0:
        numerator, denominator = numerator // denominator, 1
    if first or second or not (_fits_a_float(numerator) and _fits_a_float(denominator)):
        return _Ratio(numerator, denominator, 2)
    is_power_of_two = isinstance(denominator, int) and denominator.bit_count() == 1
    return _Ratio(numerator, denominator, 0 if is_power_of_two else 1)


def _rounded(op: ops.Op, ratio: _Ratio) -> Size | None:
    numerator, denominator, _ = ratio
    is_truncation = isinstance(op, ops.Cast) and op.to != "bool"
    if op.name == "floor" or (is_truncation and smallest(numerator) >= 0):
        return numerator // denominator
    if op.name == "ceil" or (is_truncation and largest(numerator) <= 0):
        return -(-numerator // denominator)
    return None
