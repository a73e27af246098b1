"""Sizes that vary with a model's flexible inputs, and arithmetic on them.

A size is an `int` or a `Symbolic`, and the two mix freely. A result that can't vary is an `int`.
Two sizes are `==` when they are proved to be equal for every value of their symbols, however
they were written. So `!=` means "not always equal", and not "never equal".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from poolbuild.errors import ModelError
from poolbuild.ir.sizes.bounds import bounds
from poolbuild.ir.sizes.polynomials import (
    Atom,
    Lookup,
    Polynomial,
    PositivePart,
    Quotient,
    Symbol,
)


class Symbolic:
    """A size that is a formula. It supports arithmetic with integers and with others."""

    __slots__ = ("polynomial",)

    def __init__(self, polynomial: Polynomial) -> None:
        self.polynomial = polynomial

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Symbolic):
            return False
        mine, theirs = self.polynomial, other.polynomial
        if mine.samples != theirs.samples:
            return False
        return mine is theirs or mine == theirs or bounds(mine - theirs) == (0, 0)

    def __hash__(self) -> int:
        return hash(self.polynomial.samples)

    def __repr__(self) -> str:
        return f"{smallest(self)}..{largest(self)}"

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _size(self.polynomial + _polynomial(other))

    __radd__ = __add__

    def __sub__(self, other: Size) -> Size:
        return self if other == 0 else _size(self.polynomial - _polynomial(other))

    def __rsub__(self, other: Size) -> Size:
        return _size(_polynomial(other) - self.polynomial)

    def __neg__(self) -> Size:
        return self * -1

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _product(self.polynomial, _polynomial(other))

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self.polynomial, _polynomial(other))

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(_polynomial(other), self.polynomial)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self


Size: TypeAlias = int | Symbolic


def ranging(name: str, low: int, high: int, step: int = 1) -> Size:
    """Every `step`-th size from `low` to `high`. One name and range always give one size.

    A stepped range is a multiple of its symbol, so that strides divide it without a remainder.
    """
    first, offset = divmod(low, step)
    return size_of(Symbol(name, first, first + (high - low) // step)) * step + offset


def one_of(name: str, sizes: Sequence[int]) -> Size:
    """One of these sizes. Lists with one name and length step through their entries together."""
    return looked_up(size_of(Symbol(name, 0, len(sizes) - 1, is_choice=True)), sizes)


def looked_up(index: Size, table: Sequence[int]) -> Size:
    return size_of(Lookup(index.polynomial, table)) if isinstance(index, Symbolic) else table[index]


def size_of(atom: Atom) -> Size:
    return _size(Polynomial.of(atom))


def smallest(size: Size) -> int:
    return bounds(size.polynomial).low if isinstance(size, Symbolic) else size


def largest(size: Size) -> int:
    return bounds(size.polynomial).high if isinstance(size, Symbolic) else size


def largest_step(size: Size) -> int:
    """The largest magnitude on the way to it, as in the product before a remainder."""
    if not isinstance(size, Symbolic):
        return abs(size)
    inner = (Symbolic(x) for atom in size.polynomial.atoms for x in atom.operands if x.symbols)
    return max(-smallest(size), largest(size), *map(largest_step, inner))


def default(size: Size) -> int:
    """The size when every range is at its lowest, and every list at its first entry."""
    return size.polynomial.samples[0] if isinstance(size, Symbolic) else size


def maximum(a: Size, b: Size) -> Size:
    excess = a - b
    if smallest(excess) >= 0:
        return a
    if largest(excess) <= 0:
        return b
    assert isinstance(excess, Symbolic)
    # One spelling serves max(a, b) and max(b, a), and any multiple of them.
    terms = excess.polynomial.terms
    factor = math.gcd(*terms.values()) * (1 if excess.polynomial.leading_coefficient > 0 else -1)
    inside = Polynomial((product, c // factor) for product, c in terms.items())
    above = size_of(PositivePart(inside, bounds(inside).high)) * abs(factor)
    return above + (b if factor > 0 else a)


def minimum(a: Size, b: Size) -> Size:
    return a + b - maximum(a, b)


def is_positive(size: Size) -> Size:
    """1 at the sizes where it is above 0, and 0 at the others."""
    return maximum(size, 0) - maximum(size - 1, 0)


def symbols_in(sizes: Iterable[Size]) -> list[Symbol]:
    """In an order that is the same in every process."""
    found = {s for size in sizes if isinstance(size, Symbolic) for s in size.polynomial.symbols}
    return sorted(found, key=lambda symbol: (symbol.name, symbol.key))


def substituted(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """The size with each of these symbols replaced."""
    known: dict[Atom, Size] = dict(values.items())

    def total(polynomial: Polynomial) -> Size:
        result: Size = 0
        for product, coefficient in polynomial.terms.items():
            term: Size = coefficient
            for atom in product:
                if atom not in known:
                    known[atom] = _rebuilt(atom, [total(operand) for operand in atom.operands])
                term = term * known[atom]
            result = result + term
        return result

    return total(size.polynomial) if isinstance(size, Symbolic) else size


def _rebuilt(atom: Atom, operands: Sequence[Size]) -> Size:
    if isinstance(atom, Quotient):
        return operands[0] // operands[1]
    if isinstance(atom, PositivePart):
        return maximum(operands[0], 0)
    if isinstance(atom, Lookup):
        return looked_up(operands[0], atom.table.tolist())
    return size_of(atom)


def _polynomial(size: Size) -> Polynomial:
    return size.polynomial if isinstance(size, Symbolic) else _number(int(size))


@lru_cache(maxsize=1024)
def _number(value: int) -> Polynomial:
    return Polynomial.of(value)


def _size(polynomial: Polynomial) -> Size:
    first = polynomial.samples[0]
    may_be_constant = polynomial.samples.count(first) == len(polynomial.samples)
    if may_be_constant and (not polynomial.symbols or bounds(polynomial) == (first, first)):
        return first
    return Symbolic(polynomial)


@lru_cache(maxsize=4096)
def _product(a: Polynomial, b: Polynomial) -> Size:
    return _size(a * b)


@lru_cache(maxsize=4096)
def _quotient(numerator: Polynomial, divisor: Polynomial) -> Size:
    least, most = bounds(divisor)
    if most < 0:
        return _quotient(numerator.scaled(-1), divisor.scaled(-1))
    if least <= 0:
        raise ModelError(
            "it divides by a size that may be zero", "narrow the range of that flexible axis"
        )
    if not divisor.symbols:
        return _divided(numerator, divisor.constant)
    if exact := numerator.exact_quotient(divisor):
        return _size(exact)
    corners = [end // by for end in bounds(numerator) for by in (least, most)]
    return size_of(Quotient(numerator, divisor, min(corners), max(corners)))


def _divided(numerator: Polynomial, divisor: int) -> Size:
    """A quotient by a positive number, reduced so that a chain of strides stays one quotient."""
    whole, parts = [], []
    for product, c in numerator.terms.items():
        times = -(-c // divisor) if product and c < 0 else c // divisor
        whole.append((product, times))
        parts.append((product, c - times * divisor))
    outside, rest = _size(Polynomial(whole)), Polynomial(parts)
    if not rest.symbols:
        return outside
    common = math.gcd(divisor, *(c for product, c in rest.terms.items() if product))
    rest, divisor = Polynomial((p, c // common) for p, c in rest.terms.items()), divisor // common
    for product, c in rest.terms.items():
        inner = product[0] if len(product) == 1 and abs(c) == 1 else None
        if isinstance(inner, Quotient) and not inner.operands[1].symbols:
            # (x // a + y) // b is (x + a*y) // (a*b), and -(x // a) is (a - 1 - x) // a.
            x, a = inner.operands[0], inner.operands[1].constant
            x = x if c > 0 else _number(a - 1) - x
            return outside + _divided(x + rest.without(product).scaled(a), a * divisor)
    if rest.leading_coefficient < 0:
        return outside - _divided(_number(divisor - 1) - rest, divisor)
    low, high = bounds(rest)
    return outside + size_of(Quotient(rest, _number(divisor), low // divisor, high // divisor))
