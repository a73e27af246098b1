"""The sizes that a flexible model is tried at."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import (
    Binding,
    Symbol,
    choices,
    fixed_shape,
    shape_at,
    symbols_in,
)
from poolbuild.verify.inputs.work import element_counts

Shapes = dict[str, tuple[int, ...]]

# Beyond this many elements in an input, or in any tensor, a range's larger sizes cost minutes.
_LARGEST_INPUT = 1 << 22
_LARGEST_TENSOR = 1 << 26
# A run that computes no more elements than this takes a few hundredths of a second.
_CHEAP = 1 << 22
# Several lists multiply. Beyond this many combinations, each entry is still tried once.
_MOST_COMBINATIONS = 128


class Sizes(NamedTuple):
    """Every set of sizes to try, and the typical one among them."""

    every: list[Shapes]
    # One of them that is neither degenerate nor slow, for the inputs that are tried only once.
    typical: Shapes


def sizes_to_try(graph: Graph) -> Sizes:
    """The first shapes, each axis varied on its own, all together, and every listed shape."""
    symbols = symbols_in(graph.input_sizes)
    counts = element_counts(graph) if symbols else []

    def shapes_at(binding: Binding) -> Shapes:
        return {p.name: fixed_shape(shape_at(p.node.shape, binding)) for p in graph.inputs}

    def elements_at(binding: Binding) -> tuple[int, ...]:
        return fixed_shape(shape_at(counts, binding))

    def is_affordable(binding: Binding) -> bool:
        if all(symbol.is_choice or binding[symbol] == symbol.low for symbol in symbols):
            return True
        largest_input = max(map(math.prod, shapes_at(binding).values()))
        largest_tensor = max(elements_at(binding), default=0)
        return largest_input <= _LARGEST_INPUT and largest_tensor <= _LARGEST_TENSOR

    lowest = {symbol: symbol.low for symbol in symbols}
    middling = {symbol: _inside(symbol, index + 1) for index, symbol in enumerate(symbols)}
    highest = {symbol: symbol.high for symbol in symbols}
    listed = itertools.islice(choices(graph.input_sizes), _MOST_COMBINATIONS)
    bindings = [lowest, *_one_at_a_time(lowest), middling, highest, *(lowest | c for c in listed)]
    every: list[Shapes] = []
    for shapes in map(shapes_at, filter(is_affordable, bindings)):
        if shapes not in every:
            every.append(shapes)
    candidates = [highest] if sum(elements_at(highest)) <= _CHEAP else []
    return Sizes(every, shapes_at(next(filter(is_affordable, [*candidates, middling, lowest]))))


def _inside(symbol: Symbol, further: int) -> int:
    return min(symbol.low + (symbol.high - symbol.low) // 10 + further, symbol.high)


def _one_at_a_time(lowest: Binding) -> Iterator[Binding]:
    for symbol in lowest:
        # Two neighbours are an odd size and an even one.
        some = symbol.low + 1, _inside(symbol, 1), _inside(symbol, 2), symbol.high
        for value in range(symbol.high + 1) if symbol.is_choice else some:
            yield lowest | {symbol: min(value, symbol.high)}
