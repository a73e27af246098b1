"""Finding what an attention adds to its cache, by numbering elements and following them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import compose
from poolbuild.ir.data_sizes import symbols_of
from poolbuild.ir.decoder_inputs import not_understood
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import size_of
from poolbuild.ir.tensors import Array
from poolbuild.passes.decoder.probing import Prober


class Cached(NamedTuple):
    """The keys or the values of one attention."""

    # Those of the new tokens, as [1, heads, tokens, width], with no head repeated.
    new: Node
    # The source's output that holds them with the earlier ones, and the input that it feeds.
    present: str
    past: str


class CacheFinder:
    """Tells an attention over a cache from any other."""

    def __init__(self, prober: Prober) -> None:
        self._prober, graph, inputs = prober, prober.graph, prober.inputs
        self._lengths = min(2, inputs.past.high), min(2, inputs.most_new)
        # For each node that only moves a cache's elements and new ones, that cache.
        self._holders = {port.node: port for port in graph.inputs if port.name in inputs.caches}
        for node in graph.nodes:
            held = {self._holders[x] for x in node.inputs if x in self._holders}
            # A product may only blank the places that hold no token. The numbers will show that.
            is_blanked = node.op.name == "mul" and node.inputs[1] in prober.from_place
            if (node.op.moves_data or is_blanked) and len(held) == 1:
                self._holders[node] = held.pop()

    def is_cached(self, node: Node) -> bool:
        return node in self._holders

    def cached(self, read: Node, attention: Node) -> Cached:
        """`read` is the attention's keys or values."""
        cache, prober, (past, new) = self._holders[read], self._prober, self._lengths
        presents = [p for p in prober.graph.outputs if self._holders.get(p.node) == cache]
        steps = walk([read], lambda x: x not in self._holders)
        added = {x for step in steps for x in step.inputs if x in prober.from_data} - set(steps)
        if len(presents) != 1 or not added or read.rank != 4:
            raise _refusal(
                f"{cache.name!r} doesn't come back as one output with the new tokens", attention
            )
        ends = [read, presents[0].node]
        others = {x for step in walk(ends, lambda x: x not in self._holders) for x in step.inputs}
        sources = [cache.node, *(x for x in others - self._holders.keys() if x in prober.from_data)]
        numbers = _numbered(sources, prober, past, new)
        seen, present = prober.values(ends, past, new, numbers)
        time = cache.node.shape.index(size_of(prober.inputs.past))
        if not _is_appended(numbers[cache.node], present, seen, time, past):
            raise _refusal(
                f"{presents[0].name!r} is not {cache.name!r} with the new tokens at its end",
                attention,
            )
        fresh = seen[0, :, past:]
        source = next(x for x in sources if np.isin(fresh.flat[0], numbers[x]))
        if (found := self._as_heads(source, numbers[source], fresh)) is None:
            raise _refusal(f"the heads of {cache.name!r} are shared in an unusual way", attention)
        return Cached(found, presents[0].name, cache.name)

    def _as_heads(self, source: Node, numbers: Array, fresh: Array) -> Node | None:
        """`fresh` has the numbers of the elements that the heads see, as [heads, tokens, width]."""
        inputs = self._prober.inputs
        length = size_of(inputs.new) if inputs.new else 1
        if inputs.past in symbols_of(source) or (inputs.new and length not in source.shape):
            return None
        heads, new, width = fresh.shape
        shared = next((h for h in range(1, heads) if (fresh[h] != fresh[0]).any()), heads)
        own = fresh[::shared]
        if heads % shared or (own.repeat(shared, 0) != fresh).any():
            return None
        time = source.shape.index(length) if inputs.new else 0
        if own.size == numbers.size and (own.ravel() == numbers.ravel()).all():
            return compose.reshape(source, (1, len(own), length, width))
        rows = np.moveaxis(numbers, time, 0).reshape(new, -1)
        wanted = own.swapaxes(0, 1).reshape(new, -1)
        columns = np.argsort(rows[0])[np.searchsorted(np.sort(rows[0]), wanted[0]) % rows.shape[1]]
        if (rows[:, columns] != wanted).any():
            return None
        flat = compose.move_axis(source, time, 0) if math.prod(numbers.shape[:time]) > 1 else source
        flat = compose.reshape(flat, (length, rows.shape[1]))
        if (np.diff(columns) == 1).all():
            flat = compose.narrow(flat, 1, int(columns[0]), len(columns))
        else:
            flat = compose.take(flat, columns, 1)
        return compose.transpose(compose.reshape(flat, (1, length, len(own), width)), (0, 2, 1, 3))


def _numbered(sources: list[Node], prober: Prober, past: int, new: int) -> dict[Node, Array]:
    numbers, first = {}, 1
    for node in sources:
        size = math.prod(shape := prober.shape(node, past, new))
        numbers[node] = np.arange(first, first + size, dtype=np.float32).reshape(shape)
        first += size
    return numbers


def _is_appended(cache: Array, present: Array, seen: Array, time: int, past: int) -> bool:
    """Whether the next call will see this one's new tokens where this one sees the earlier ones."""
    before, after = (np.moveaxis(x, time, 0).reshape(x.shape[time], -1) for x in (cache, present))
    if before.shape[1] != after.shape[1] or len(after) != seen.shape[2]:
        return False
    by_token = seen[0].swapaxes(0, 1).reshape(len(after), -1)
    columns = np.searchsorted(before[0], by_token[0]) % before.shape[1]
    return bool((after[:past] == before).all() and (after[:, columns] == by_token).all())


def _refusal(cause: str, attention: Node) -> ModelError:
    return not_understood(cause, attention.layer.name if attention.layer else None)
