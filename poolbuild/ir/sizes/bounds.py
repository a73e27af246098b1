"""The prover: the smallest and the largest value of a polynomial.

Every question about flexible sizes comes down to this one. Two sizes are equal when their
difference is between 0 and 0, and a window fits when what is left over is never negative.

The answer always encloses the true values, so a fact that is proved holds at every size. It is
also exact, unless an expression is both irregular and over very many sizes. The usual cases take
the same time however wide the ranges are.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from poolbuild.ir.sizes.polynomials import Atom, Polynomial, PositivePart, Quotient, Symbol

# Trying this many points is cheaper than reasoning further, and the second is the most we try.
_FEW_POINTS = 1 << 12
_MOST_POINTS = 1 << 20
# Each maximum that is split into its two cases doubles the work.
_DEEPEST_SPLIT = 6


class Bounds(NamedTuple):
    """The least and the greatest value that an expression can have."""

    low: int
    high: int


@lru_cache(maxsize=4096)
def bounds(polynomial: Polynomial) -> Bounds:
    reached = Bounds(min(polynomial.samples), max(polynomial.samples))
    if _term_by_term(polynomial) == reached:
        return reached
    # It imports `fractions`, which a model of fixed sizes has no need to wait for.
    from poolbuild.ir.sizes.trends import candidates_of

    candidates = {symbol: candidates_of(polynomial, symbol) for symbol in polynomial.symbols}
    points = math.prod(sum(map(len, runs)) for runs in candidates.values())
    if points > _FEW_POINTS:
        enclosure = _relaxed(polynomial, _DEEPEST_SPLIT)
        if enclosure == reached or points > _MOST_POINTS:
            return enclosure
    values = polynomial.evaluate(_grid(polynomial, candidates))
    return Bounds(int(np.min(values)), int(np.max(values)))


def _term_by_term(polynomial: Polynomial) -> Bounds:
    """Interval arithmetic, which forgets that two terms may depend on one symbol."""
    total_low = total_high = 0
    for product, coefficient in polynomial.terms.items():
        low = high = coefficient
        for atom in product:
            ends = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
            low, high = min(ends), max(ends)
        total_low, total_high = total_low + low, total_high + high
    return Bounds(total_low, total_high)


def _relaxed(polynomial: Polynomial, depth: int) -> Bounds:
    """Open up one maximum or quotient, so that what is inside can cancel against other terms."""
    plain = _term_by_term(polynomial)
    lone = (product[0] for product in polynomial.terms if len(product) == 1)
    atom = max(filter(_can_be_opened, lone), key=_nesting, default=None)
    if atom is None or not depth:
        return plain
    factor, rest = polynomial.terms[atom,], polynomial.without((atom,))
    inside = atom.operands[0].scaled(factor)
    if isinstance(atom, PositivePart):
        # rest + factor * max(x, 0) is the larger, or the smaller, of rest and rest + factor * x.
        cases = _relaxed(rest, depth - 1), _relaxed(rest + inside, depth - 1)
        low, high = map(max if factor > 0 else min, *cases)
    else:
        # x // d is (x - r) / d, for some remainder r from 0 to d - 1.
        divisor = atom.operands[1].constant
        low, high = _relaxed(rest.scaled(divisor) + inside, depth - 1)
        slack = -factor * (divisor - 1)
        low, high = -(-(low + min(slack, 0)) // divisor), (high + max(slack, 0)) // divisor
    return Bounds(max(low, plain.low), min(high, plain.high))


def _can_be_opened(atom: Atom) -> bool:
    by_a_number = isinstance(atom, Quotient) and not atom.operands[1].symbols
    return by_a_number or isinstance(atom, PositivePart)


@lru_cache(maxsize=4096)
def _nesting(atom: Atom) -> int:
    return 1 + max((_nesting(a) for operand in atom.operands for a in operand.atoms), default=0)


def _grid(polynomial: Polynomial, candidates: dict[Symbol, list[range]]) -> dict[Symbol, Any]:
    """Each symbol's candidates along an axis of its own."""
    dtype = np.int64 if _largest_step(polynomial) < 2**63 else object
    axes = (
        np.concatenate([np.arange(run.start, run.stop) for run in runs]).astype(dtype)
        for runs in candidates.values()
    )
    return dict(zip(candidates, np.meshgrid(*axes, indexing="ij", sparse=True), strict=True))


@lru_cache(maxsize=4096)
def _largest_step(polynomial: Polynomial) -> int:
    """No number that comes up in evaluating the polynomial is larger than this."""
    own = sum(
        abs(coefficient) * math.prod(max(-atom.low, atom.high, 1) for atom in product)
        for product, coefficient in polynomial.terms.items()
    )
    inner = (_largest_step(operand) for atom in polynomial.atoms for operand in atom.operands)
    return max([own, *inner])
