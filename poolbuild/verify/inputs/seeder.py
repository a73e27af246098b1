"""Seeded inputs that suit what the model does with each of them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

import numpy as np
from numpy.random import Generator

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.pooling import plane_offsets
from poolbuild.ir.running import run_graph
from poolbuild.ir.sizes import count, fixed_shape, is_flexible
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.counters import COUNTS, gives_a_size, may_divide, may_grow
from poolbuild.verify.inputs.input_patterns import NOISE, Pattern
from poolbuild.verify.inputs.padding_masks import Mask, comes_from, mask_of, padded_places
from poolbuild.verify.inputs.table_indices import Indices, indices_of

Feeds = dict[str, Array]

# An integer that is only a number is a float of the pattern times this, so most are single digits.
_INTEGER_SCALE = 4
# Small, as it may be a ratio, or how many to take of a few.
_SIZES = (2, 7)
# An index that is divided first can have far more values than its table has rows.
_MOST_ROWS = 1 << 24


class Seeder:
    """Makes inputs for a graph of fixed sizes. The same arguments always give the same ones."""

    def __init__(self, graph: Graph, images: Collection[str] = ()) -> None:
        self._graph, self._images = graph, images
        self._indices: dict[str, Indices] = {}
        self._masks: dict[str, Mask] = {}
        for port in (port for port in graph.inputs if port.name not in images):
            indices = None if port.node.kind == "bool" else indices_of(graph, port.node)
            # A running sum of a mask can give positions, and it is a mask nonetheless.
            mask = None if indices and indices.is_traced else mask_of(graph, port)
            if mask:
                self._masks[port.name] = mask
            elif indices:
                self._indices[port.name] = indices

    @property
    def has_padding(self) -> bool:
        return bool(self._masks) or any(x.padding is not None for x in self._indices.values())

    @property
    def parameters(self) -> list[str]:
        """The inputs of one float, if there are others too."""
        ports = self._graph.inputs
        names = [p.name for p in ports if p.node.kind == "float" and count(p.node.shape) == 1]
        return names if len(names) < len(ports) else []

    @property
    def lookups(self) -> tuple[Node, ...]:
        return tuple(node for indices in self._indices.values() for node in indices.lookups)

    def feeds(self, pattern: Pattern = NOISE, seed: int = 0, padding: str | None = None) -> Feeds:
        """`padding` is one of `masks.PADDINGS`. Without it, a mask is drawn like the rest."""
        random = np.random.default_rng(seed)
        feeds = {port.name: self._drawn(port, pattern, random) for port in self._graph.inputs}
        if pattern.parameters:
            values = np.geomspace(*pattern.parameters, len(self.parameters))
            for name, number in zip(self.parameters, values, strict=True):
                feeds[name][...] = number
        for name, value in feeds.items() if padding else ():
            places = padded_places(value.shape, padding or "")
            if mask := self._masks.get(name):
                value[...] = np.where(places, mask.padded, mask.kept)
            elif (indices := self._indices.get(name)) and indices.padding is not None:
                fits = (indices.low <= indices.padding) & (indices.padding <= indices.high)
                value[places & fits.reshape(value.shape)] = indices.padding if fits.any() else 0
        return self._within_tables(feeds)

    @property
    def follows_patterns(self) -> bool:
        """Token ids and their masks are the same in every pattern."""
        flags = {name for name, mask in self._masks.items() if mask.holds != "anything"}
        whole = {name for name, x in self._indices.items() if (x.low <= x.high).all()}
        return any(port.name not in flags | whole for port in self._graph.inputs)

    def with_counts(self, pattern: Pattern) -> Iterator[tuple[int, Feeds]]:
        """Inputs whose plain integers are ever larger, each with the least of those."""
        ports = [
            port
            for port in self._graph.inputs
            # A count that is a factor looks like a mask, but has no sequence to mark.
            if port.name not in self._masks or port.node.shape[-1:] in ((), (1,))
            if port.name not in self._indices and may_grow(self._graph, port)
        ]
        random = np.random.default_rng(5)
        for low, high in COUNTS if ports else ():
            feeds = self.feeds(pattern, 5)
            for name, node, dtype, *_ in ports:
                counts = random.integers(low, high, fixed_shape(node.shape), endpoint=True)
                feeds[name] = np.asarray(counts, dtype)
            yield low, feeds

    @property
    def runs_to_cover_tables(self) -> int:
        groups = (group for x in self._indices.values() if x.lookups for group in _groups(x))
        return max((-(-len(rows) // len(elements)) for elements, rows in groups), default=0)

    def through_tables(self, runs: int) -> Iterator[Feeds]:
        """Inputs that read every row of every table between them, given enough runs."""
        groups = {name: list(_groups(indices)) for name, indices in self._indices.items()}
        base = self.feeds(padding="no")
        for run in range(runs):
            feeds = base | {name: base[name].copy() for name in groups}
            for name, own in groups.items():
                for elements, rows in own:
                    turn = np.arange(len(elements)) + run * len(elements)
                    feeds[name].flat[elements] = rows[turn % len(rows)]
            yield self._within_tables(feeds)

    def _drawn(self, port: Port, pattern: Pattern, random: Generator) -> Array:
        shape = fixed_shape(port.node.shape)
        mask, indices = self._masks.get(port.name), self._indices.get(port.name)
        if (value := _regions_or_cells(self._graph, port, random)) is not None:
            return np.array(value, port.dtype)
        if mask and mask.holds == "flags":
            value = random.integers(0, 2, shape)
        elif mask and mask.holds == "weights":
            value = random.uniform(0.05, 1, shape)
        elif port.name in self._images or port.dtype == "uint8":
            value = np.floor(pattern.pixels(random, shape))
        elif port.levels and port.dtype in ("int8", "int16"):
            # Its scale was chosen for real inputs to span its levels.
            lowest = np.iinfo(port.dtype).min
            value = np.floor(pattern.pixels(random, shape) * (lowest / -128)) + lowest
        elif gives_a_size(self._graph, port):
            value = random.integers(*_SIZES, shape, endpoint=True)
        elif port.node.kind == "float":
            value = pattern.floats(random, shape)
        else:
            limits = np.iinfo(port.dtype)
            value = np.rint(pattern.floats(random, shape) * _INTEGER_SCALE)
            # Narrow integers are signals. Wide ones tend to be counts, which are never negative.
            is_signal = port.dtype in ("int8", "int16")
            value = np.clip(value if is_signal else np.abs(value), limits.min, limits.max)
            value = value + (value == 0) * may_divide(self._graph, port)
        value = np.array(value).astype(port.dtype)
        if indices:
            elements = np.flatnonzero(indices.low <= indices.high)
            value.flat[elements] = random.integers(
                indices.low[elements], indices.high[elements] + 1
            )
        return value

    def _within_tables(self, feeds: Feeds) -> Feeds:
        """Halves the indices whose ranges are only a guess, until every lookup works."""
        guessed = {name: x for name, x in self._indices.items() if not x.is_exact}
        lookups = [Port("", node) for indices in guessed.values() for node in indices.lookups]
        while lookups and any(feeds[name].any() for name in guessed):
            try:
                run_graph(self._graph.with_ports(self._graph.inputs, lookups), feeds)
                break
            except ModelError:
                feeds = feeds | {n: np.array(feeds[n] / 2).astype(feeds[n].dtype) for n in guessed}
        return feeds


def _groups(indices: Indices) -> Iterator[tuple[Array, Array]]:
    """The elements that share a range, and its values in a shuffled order with the ends first."""
    random = np.random.default_rng(0)
    for low, high in np.unique(np.stack([indices.low, indices.high], 1), axis=0):
        if low <= high:
            inner = low + 1 + random.permutation(min(max(high - low - 1, 0), _MOST_ROWS))
            rows = np.concatenate([np.unique([low, high]), inner])
            yield np.flatnonzero((indices.low == low) & (indices.high == high)), rows


def _regions_or_cells(graph: Graph, port: Port, random: Generator) -> Array | None:
    """Valid values, where the input is the regions or the indices of a pooling layer."""
    shape = fixed_shape(port.node.shape)
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Unpool) and comes_from(node.inputs[1], port.node):
            if op.windows:
                noise = random.standard_normal(fixed_shape(node.shape))
                return ops.MaxIndices(op.windows, op.across_planes).evaluate([noise])
            plane, given = math.prod(op.sizes), fixed_shape(node.inputs[1].shape)
            cells = np.resize(random.permutation(plane), given[2:])
            return np.reshape(cells + plane_offsets(given, plane) * op.across_planes, shape)
        if isinstance(op, ops.RoiAlign | ops.RoiMaxPool) and not is_flexible(node.shape):
            images, _, height, width = fixed_shape(node.inputs[0].shape)
            regions = fixed_shape(node.shape)[0]
            which = random.integers(0, images, (regions, 1))
            corners = np.sort(random.uniform(0, (width, height), (regions, 2, 2)), axis=1)
            boxes = corners.reshape(-1, 4) / (op.scale or 1)
            parts = [
                a for a, x in ((which, 2), (boxes, 1)) if comes_from(node.inputs[x], port.node)
            ]
            if parts and sum(part.size for part in parts) == math.prod(shape):
                return np.hstack(parts).reshape(shape)
    return None
