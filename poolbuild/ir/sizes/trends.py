"""Finding the few values of a symbol at which an expression can have its extremes."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from poolbuild.ir.sizes.polynomials import Atom, Polynomial, Quotient, Symbol


class _Trend(NamedTuple):
    """Each time a symbol grows by `period`, an expression changes by one and the same amount."""

    period: int
    # That amount over the period. None if it depends on other symbols, or on where we start.
    slope: Fraction | None


def candidates_of(polynomial: Polynomial, symbol: Symbol) -> list[range]:
    """The values of a symbol among which the extremes lie, whatever the other symbols are.

    An expression with a trend is a straight line along every `period`-th value, and a line has its
    extremes at its ends. So the first and the last period are enough.
    """
    every = range(symbol.low, symbol.high + 1)
    trend = _trend(polynomial, symbol)
    if trend is None or 2 * trend.period >= len(every):
        return [every]
    return [every[: trend.period], every[-trend.period :]]


def _trend(polynomial: Polynomial, symbol: Symbol) -> _Trend | None:
    period = 1
    slope: Fraction | None = Fraction(0)
    for product, coefficient in polynomial.terms.items():
        factors = [_trend_of_atom(atom, symbol) for atom in product]
        growing = [factor for factor in factors if factor and factor.slope != 0]
        if None in factors or len(growing) > 1:
            return None
        period = math.lcm(period, *(factor.period for factor in factors if factor))
        for _, own in growing:
            if slope is None or own is None or len(product) > 1:
                slope = None
            else:
                slope += coefficient * own
    return _Trend(period, slope)


@lru_cache(maxsize=4096)
def _trend_of_atom(atom: Atom, symbol: Symbol) -> _Trend | None:
    if atom == symbol or symbol not in atom.symbols:
        return _Trend(1, Fraction(atom == symbol))
    inner = [_trend(operand, symbol) for operand in atom.operands]
    if all(trend and trend.slope == 0 for trend in inner):
        return _Trend(math.lcm(*(trend.period for trend in inner if trend)), Fraction(0))
    if not (isinstance(atom, Quotient) and inner[0]) or atom.operands[1].symbols:
        return None
    (period, slope), divisor = inner[0], atom.operands[1].constant
    if slope is None:
        return _Trend(period * divisor, None)
    return _Trend(period * divisor // math.gcd(int(slope * period), divisor), slope / divisor)
