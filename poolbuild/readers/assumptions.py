"""What a layer's running shows about sizes that depend on the data.

A convolution fails on an empty input, in the source too. So from that layer on, the input's length
is another size, which is at least 1. Likewise where a layer needs two sizes to be equal. What is
assumed inside a branch or a loop ends with it.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, sizes_node
from poolbuild.ir.sizes import (
    Size,
    SizesDifferError,
    Symbol,
    Symbolic,
    TooSmallError,
    depends_on_data,
    largest,
    linear_form,
    maximum,
    size_of,
    smallest,
    substituted,
    symbols_in,
)
from poolbuild.ir.specialising import sizes_at

# Makes a size from the scalar that computes it, and from its bounds.
NewSize: TypeAlias = Callable[[Node, int, int], Size]


class Assumption(NamedTuple):
    """A size, and the one with tighter bounds or a plainer form that stands for it."""

    old: Symbol | Symbolic
    new: Size
    # LiteRT sizes the tensors of a branch that it doesn't take, so there they are padded to fit.
    is_in_a_body: bool = False

    def of_size(self, size: Size) -> Size:
        if isinstance(self.old, Symbol):
            is_in = isinstance(size, Symbolic) and self.old in size.polynomial.symbols
            return substituted(size, {self.old: self.new}) if is_in else size
        return self.new if size == self.old else size

    def of_tensor(self, x: Node) -> Node:
        if not isinstance(x.op, ops.Sizes):
            shape = tuple(map(self.of_size, x.shape))
            if not self.is_in_a_body:
                return compose.reshape(x, shape)
            pairs = zip(x.shape, shape, strict=True)
            gaps = [(0, max(smallest(new) - smallest(old), 0)) for old, new in pairs]
            return compose.crop(compose.pad(x, gaps), (0,) * x.rank, shape)
        if isinstance(self.old, Symbol):
            return sizes_at(x.op, {self.old: self.new})
        if x.kind != "int":
            return x
        each = np.frompyfunc(self.of_size, 1, 1)
        return sizes_node(np.asarray(each(x.op.array), object), x.dtype)


def assumptions_for(
    error: TooSmallError | SizesDifferError,
    inputs: Sequence[Node | None],
    sizes_read: Sequence[Size],
    new_size: NewSize,
) -> Sequence[Assumption]:
    """A step toward mending a layer's error. `sizes_read` are those that it took from values."""
    given = list(sizes_read)
    for x in filter(None, inputs):
        given += x.op.array.flat if isinstance(x.op, ops.Sizes) else x.shape
    if isinstance(error, SizesDifferError):
        return _making_equal(error.pairs, given)
    return _making_positive(error.need, given, new_size) if depends_on_data([error.need]) else ()


def _making_equal(pairs: Iterable[tuple[Size, Size]], given: Sequence[Size]) -> list[Assumption]:
    for pair in pairs:
        for new, old in (pair, pair[::-1]):
            can_be = smallest(old - new) <= 0 <= largest(old - new)
            if isinstance(old, Symbolic) and depends_on_data([old]) and old in given and can_be:
                symbol = symbols_in([old])[0]
                is_free = old == size_of(symbol) and symbol not in symbols_in([new])
                return [Assumption(symbol if is_free else old, new)]
    return []


def _making_positive(need: Size, given: Iterable[Size], new_size: NewSize) -> Sequence[Assumption]:
    symbols = symbols_in([need])
    if len(symbols) == 1 and (least := _least_that_can_do(need, symbols[0])):
        count = compose.size_scalar(maximum(size_of(symbols[0]), least))
        return [Assumption(symbols[0], new_size(count, least, symbols[0].high))]
    # A formula, such as the length of a slice, becomes a symbol, whose bounds can then be raised.
    return [
        Assumption(size, new_size(compose.size_scalar(size), *_bounds(size)))
        for size in dict.fromkeys(given)
        if isinstance(size, Symbolic)
        and depends_on_data([size])
        and not linear_form(size)
        and not size.polynomial.symbols.isdisjoint(symbols)
    ]


def _bounds(size: Size) -> tuple[int, int]:
    most = limits.TENSOR_ELEMENTS
    return max(smallest(size), -most), min(largest(size), most)


def _least_that_can_do(need: Size, symbol: Symbol) -> int | None:
    """The least value of the symbol that can meet the need, if that is above its lower bound."""

    def can_be_met_up_to(high: int) -> bool:
        lower = size_of(Symbol(symbol.name, symbol.low, high, is_from_data=True))
        return largest(substituted(need, {symbol: lower})) > 0

    values = range(symbol.low, symbol.high + 1)
    failing = bisect.bisect_left(values, True, key=can_be_met_up_to)
    return values[failing] if 0 < failing < len(values) and values[failing] > 0 else None
