"""The form in which a flexible size is stored: a sum of products of atoms.

An atom is a symbol, or something that a polynomial can't say: a quotient that is rounded down, a
maximum with zero, or an entry of a table. This module knows how to add, multiply and evaluate.
`bounds.py` proves facts about the results, and `symbolic.py` uses those facts to simplify.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError

# Every expression is evaluated at this many points as it is built. Expressions that differ at one
# of them are known to be different without a proof, which settles nearly every comparison.
_SAMPLE_POINTS = 6


def _digest(*parts: object) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=12).digest()


class Atom:
    """A factor of a term. `low` and `high` enclose its values."""

    operands: tuple[Polynomial, ...] = ()
    # Identifies it, and orders factors in the same way in every process.
    key: bytes
    low: int
    high: int
    symbols: frozenset[Symbol]
    samples: tuple[int, ...]

    def _define(self, operands: tuple[Polynomial, ...], low: int, high: int, *more: object) -> None:
        self.operands, self.low, self.high = operands, low, high
        self.key = _digest(type(self).__name__, [operand.key for operand in operands], *more)
        self.symbols = frozenset().union(*(operand.symbols for operand in operands))
        self.samples = tuple(map(int, map(self.of, *(operand.samples for operand in operands))))

    def of(self, *values: Any) -> Any:
        """Its value, from those of its operands: integers, or arrays of them."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Symbol(Atom):
    """A free integer from `low` to `high`.

    With `is_choice`, it picks an entry of a list. With `is_from_data`, it is no size of an input:
    a node computes it, as `Graph.counts` records.
    """

    def __init__(
        self, name: str, low: int, high: int, *, is_choice: bool = False, is_from_data: bool = False
    ) -> None:
        self.name, self.low, self.high, self.is_choice = name, low, high, is_choice
        self.is_from_data = is_from_data
        self.key = _digest(name, low, high, "data" if is_from_data else is_choice)
        self.symbols = frozenset([self])
        # The lowest and the highest corner come first, as most sizes have their extremes there.
        draws = (int.from_bytes(_digest(self.key, point)) for point in range(_SAMPLE_POINTS - 2))
        self.samples = (low, high, *(low + draw % (high - low + 1) for draw in draws))

    def __repr__(self) -> str:
        return self.name


class Quotient(Atom):
    """numerator // divisor, where the divisor is positive."""

    def __init__(self, numerator: Polynomial, divisor: Polynomial, low: int, high: int) -> None:
        self._define((numerator, divisor), low, high)

    def of(self, *values: Any) -> Any:
        return values[0] // values[1]

    def __repr__(self) -> str:
        return "(({}) // ({}))".format(*self.operands)


class PositivePart(Atom):
    """max(operand, 0). Every other maximum and minimum is written with it."""

    def __init__(self, operand: Polynomial, high: int) -> None:
        self._define((operand,), 0, high)

    def of(self, *values: Any) -> Any:
        return values[0] * (values[0] > 0)

    def __repr__(self) -> str:
        return f"max({self.operands[0]}, 0)"


class Lookup(Atom):
    """table[index], for a list of sizes and for sizes that follow no formula."""

    def __init__(self, index: Polynomial, table: Iterable[int]) -> None:
        self.table = np.fromiter(table, np.int64)
        low, high = int(self.table.min()), int(self.table.max())
        self._define((index,), low, high, blake2b(self.table.astype("<i8").tobytes()).digest())

    def of(self, *values: Any) -> Any:
        return self.table[np.asarray(values[0], np.int64)]

    def __repr__(self) -> str:
        return f"table[{self.operands[0]}]"


# Atoms in sorted order. The empty product holds the constant term.
Product: TypeAlias = tuple[Atom, ...]


class Polynomial:
    """Whole coefficients by product, none of them zero, with the longest products first."""

    __slots__ = ("_key", "is_from_data", "samples", "symbols", "terms")

    def __init__(self, terms: Iterable[tuple[Product, int]]) -> None:
        summed: dict[Product, int] = {}
        for product, coefficient in terms:
            summed[product] = summed.get(product, 0) + coefficient
        order = sorted(summed, key=lambda product: (-len(product), product))
        self.terms = {product: summed[product] for product in order if summed[product]}
        if len(self.terms) > limits.TERMS_IN_A_SIZE:
            raise UnsupportedError(
                f"a flexible size here has more than {limits.TERMS_IN_A_SIZE} terms",
                "give some of the flexible axes one size",
            )
        samples = [0] * _SAMPLE_POINTS
        for product, coefficient in self.terms.items():
            values = [coefficient] * _SAMPLE_POINTS
            for atom in product:
                values = [a * b for a, b in zip(values, atom.samples, strict=True)]
            samples = [a + b for a, b in zip(samples, values, strict=True)]
        self.samples = tuple(samples)
        self.symbols: frozenset[Symbol] = frozenset().union(*(a.symbols for a in self.atoms))
        self.is_from_data = any(symbol.is_from_data for symbol in self.symbols)
        self._key = b""

    @staticmethod
    def of(value: int | Atom) -> Polynomial:
        return Polynomial([((value,), 1) if isinstance(value, Atom) else ((), value)])

    @property
    def key(self) -> bytes:
        if not self._key:
            self._key = _digest([([a.key for a in p], c) for p, c in self.terms.items()])
        return self._key

    @property
    def atoms(self) -> list[Atom]:
        return [atom for product in self.terms for atom in product]

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def leading_coefficient(self) -> int:
        return next(iter(self.terms.values()), 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.samples)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self.terms.items(), *((p, -c) for p, c in other.terms.items())])

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial(
            (tuple(sorted(mine + theirs)), a * b)
            for mine, a in self.terms.items()
            for theirs, b in other.terms.items()
        )

    def scaled(self, factor: int) -> Polynomial:
        return Polynomial((product, c * factor) for product, c in self.terms.items())

    def without(self, product: Product) -> Polynomial:
        return Polynomial(term for term in self.terms.items() if term[0] != product)

    def exact_quotient(self, divisor: Polynomial) -> Polynomial | None:
        """By long division. None if that leaves a remainder."""
        factors, scale = next(iter(divisor.terms.items()))
        quotient, rest = [], self
        while rest.terms:
            product, coefficient = next(iter(rest.terms.items()))
            others = list(product)
            for factor in factors:
                if factor not in others:
                    return None
                others.remove(factor)
            if coefficient % scale:
                return None
            quotient.append((tuple(others), coefficient // scale))
            rest = rest - Polynomial(quotient[-1:]) * divisor
        return Polynomial(quotient)

    def evaluate(self, values: Mapping[Symbol, Any]) -> Any:
        """`values` has an integer for each symbol, or arrays that broadcast together."""
        return self._evaluate(dict(values.items()))

    def _evaluate(self, known: dict[Atom, Any]) -> Any:
        for atom in self.atoms:
            if atom not in known:
                known[atom] = atom.of(*(operand._evaluate(known) for operand in atom.operands))
        return sum(math.prod((known[a] for a in p), start=c) for p, c in self.terms.items())

    def __repr__(self) -> str:
        terms = (
            "*".join([str(c)] * (c != 1 or not product) + [repr(atom) for atom in product])
            for product, c in self.terms.items()
        )
        return " + ".join(terms).replace("+ -", "- ") or "0"
