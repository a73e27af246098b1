"""Arithmetic on ranges of values. The bounds of integers are Python's, and so exact."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from poolbuild import limits
from poolbuild.ir.sizes import Size, largest, smallest
from poolbuild.ir.tensors import LOWEST


class Range(NamedTuple):
    """Every element is between two bounds, which it may equal, or else is NaN."""

    low: float
    high: float
    has_nan: bool = False

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def has_infinity(self) -> bool:
        return self.magnitude == math.inf

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def is_within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high and other.has_nan >= self.has_nan

    def clipped(self, low: float, high: float) -> Range:
        return Range(min(max(self.low, low), high), min(max(self.high, low), high), self.has_nan)

    def with_nan(self, is_possible: bool) -> Range:
        return self._replace(has_nan=True) if is_possible else self


ANY = Range(-math.inf, math.inf, has_nan=True)
FLAG = Range(0, 1)
INT32 = Range(-(2**31), 2**31 - 1)


@functools.cache
def range_of_type(dtype: str) -> Range:
    if np.dtype(dtype).kind == "f":
        return ANY
    return FLAG if dtype == "bool" else Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def exactly(number: float) -> Range:
    return Range(0, 0, has_nan=True) if math.isnan(number) else Range(number, number)


def joined(ranges: Iterable[Range]) -> Range:
    lows, highs, nans = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), any(nans))


def negated(a: Range) -> Range:
    return Range(-a.high, -a.low, a.has_nan)


def absolute(a: Range) -> Range:
    return Range(max(a.low, -a.high, 0), a.magnitude, a.has_nan)


def added(a: Range, b: Range) -> Range:
    cancels = (-a.low == b.high == math.inf) or (a.high == -b.low == math.inf)
    low = -math.inf if -math.inf in (a.low, b.low) else a.low + b.low
    high = math.inf if math.inf in (a.high, b.high) else a.high + b.high
    return Range(low, high, a.has_nan or b.has_nan or cancels)


def subtracted(a: Range, b: Range) -> Range:
    return added(a, negated(b))


def multiplied(a: Range, b: Range) -> Range:
    corners = [x and y and x * y for x in a[:2] for y in b[:2]]
    cancels = (a.has_infinity and b.has_zero) or (b.has_infinity and a.has_zero)
    return Range(min(corners), max(corners), a.has_nan or b.has_nan or cancels)


def squared(a: Range) -> Range:
    size = absolute(a)
    return Range(size.low * size.low, size.high * size.high, a.has_nan)


def divided(a: Range, b: Range) -> Range:
    if b.has_zero:
        return Range(-math.inf, math.inf, a.has_nan or b.has_nan or a.has_zero or a.has_infinity)
    return multiplied(a, Range(1 / b.high, 1 / b.low, b.has_nan))


def whole_quotient(a: Range, b: Range) -> Range:
    """However it is rounded. A source that divides by 0 has no result to match."""
    divisors = [int(y) for y in (b.low, -1, 1, b.high) if y and b.low <= y <= b.high] or [1]
    pairs = [(int(x), y) for x in a[:2] for y in divisors]
    return Range(min(x // y for x, y in pairs), max(x // y + (x * y < 0) for x, y in pairs))


def remainder(a: Range, b: Range, *, has_sign_of_a: bool = False) -> Range:
    if has_sign_of_a:
        return or_zero(a).clipped(1 - b.magnitude, b.magnitude - 1)
    high = min(a.high, b.high - 1) if a.low >= 0 else b.high - 1
    return Range(min(b.low + 1, 0), max(high, 0))


def power(a: Range, b: Range) -> Range:
    if b.low == b.high == 2:
        return squared(a)
    is_whole = b.low == b.high and float(b.low).is_integer()
    has_nan = a.has_nan or b.has_nan or (a.low < 0 and not is_whole)
    is_infinite = a.has_infinity or b.has_infinity or (a.has_zero and b.low < 0)
    with np.errstate(all="ignore"):
        corners = np.power.outer(np.array(absolute(a)[:2], float), np.array(b[:2], float))
    high = math.inf if is_infinite else min(float(corners.max()), -LOWEST)
    return Range(min(float(corners.min()), high) if a.low >= 0 else -high, high, has_nan)


def rising(function: Callable[[float], float]) -> Callable[[Range], Range]:
    """For a function that never falls, and that keeps an infinity as it is."""

    def at(x: float) -> float:
        return x if math.isinf(x) else function(x)

    return lambda a: Range(at(a.low), at(a.high), a.has_nan)


def exp(a: Range) -> Range:
    low, high = (math.exp(min(x, 89)) for x in a[:2])
    # Single precision rounds the smallest to 0.
    return Range(low * (low > 1e-37), math.inf if a.high == math.inf else high, a.has_nan)


def log(a: Range) -> Range:
    low, high = (math.log(x) if x > 0 else -math.inf for x in a[:2])
    return Range(low, high, a.has_nan or a.low < 0)


def gated(a: Range) -> Range:
    """x times a gate that falls to 0, as in a GELU."""
    return Range(-1, max(a.high, 0), a.has_nan or a.low == -math.inf)


def between(low: int, high: int) -> Callable[[Range], Range]:
    return lambda a: Range(low, high, a.has_nan)


def periodic(a: Range) -> Range:
    return Range(-1, 1, a.has_nan or a.has_infinity)


def root(a: Range) -> Range:
    return rising(math.sqrt)(a.clipped(0, math.inf)).with_nan(a.low < 0)


def extreme(function: Callable[[float, float], float]) -> Callable[[Range, Range], Range]:
    return lambda a, b: Range(
        function(a.low, b.low), function(a.high, b.high), a.has_nan or b.has_nan
    )


def summed(a: Range, terms: Size) -> Range:
    totals = multiplied(a._replace(has_nan=False), Range(smallest(terms), largest(terms)))
    return totals._replace(has_nan=added(a, a).has_nan)


def positions(size: Size, first: int = 0) -> Range:
    """The indices into an axis of this size."""
    return Range(first, min(max(largest(size) - 1, 0), limits.TENSOR_ELEMENTS - 1))


def scaled_at_will(a: Range) -> Range:
    """Times any finite factor, as by weights that aren't read."""
    return multiplied(a, Range(LOWEST, -LOWEST))


def or_zero(a: Range) -> Range:
    return joined([a, exactly(0)])


def sloped(a: Range, slopes: Range) -> Range:
    """With its negative values times a slope, as in a leaky ReLU."""
    return joined([a.clipped(0, math.inf), multiplied(a.clipped(-math.inf, 0), slopes)])
