"""The sizes and the inputs that a model is tried on."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.pooling import plane_offsets
from poolbuild.ir.sizes import (
    Binding,
    Symbol,
    fixed_shape,
    shape_at,
    symbols_in,
)
from poolbuild.ir.tensors import Array

Shapes = dict[str, tuple[int, ...]]
Feeds = dict[str, Array]

# Beyond this many elements in an input, a larger size costs minutes and shows nothing new.
_LARGEST_TRIED = 1 << 22


def shapes_to_try(graph: Graph) -> Iterator[Shapes]:
    """A flexible model's first shapes, then each axis varied on its own, then all together."""
    tried: list[Shapes] = []
    for binding in _bindings(symbols_in(graph.input_sizes)):
        shapes = {p.name: fixed_shape(shape_at(p.node.shape, binding)) for p in graph.inputs}
        is_large = max(map(math.prod, shapes.values()), default=0) > _LARGEST_TRIED
        if shapes not in tried and not (tried and is_large):
            tried.append(shapes)
            yield shapes


def _bindings(symbols: list[Symbol]) -> Iterator[Binding]:
    def inside(symbol: Symbol, further: int) -> int:
        return min(symbol.low + (symbol.high - symbol.low) // 10 + further, symbol.high)

    lowest = {symbol: symbol.low for symbol in symbols}
    yield lowest
    for symbol in symbols:
        # Two neighbours are an odd size and an even one.
        some = symbol.low + 1, inside(symbol, 1), inside(symbol, 2), symbol.high
        for value in range(symbol.high + 1) if symbol.is_choice else some:
            yield lowest | {symbol: value}
    yield {symbol: inside(symbol, index + 1) for index, symbol in enumerate(symbols)}
    yield {symbol: symbol.high for symbol in symbols}


def seeded_feeds(graph: Graph, images: set[str]) -> Feeds:
    random = np.random.default_rng(0)
    feeds = {}
    for port in graph.inputs:
        shape = fixed_shape(port.node.shape)
        value = _meaningful(graph, port, random)
        if value is None and (port.name in images or port.dtype == "uint8"):
            value = random.integers(0, 256, shape)
        elif value is None:
            is_float = port.node.kind == "float"
            value = random.standard_normal(shape) if is_float else random.integers(0, 2, shape)
        feeds[port.name] = np.asarray(value, port.dtype)
    return feeds


def _comes_from(node: Node, source: Node) -> bool:
    while node is not source and (node.op.moves_data or isinstance(node.op, ops.Cast)):
        node = node.inputs[0]
    return node is source


def _meaningful(graph: Graph, port: Port, random: np.random.Generator) -> Array | None:
    """Indices and regions that are in range, where the input is one of those."""
    shape = fixed_shape(port.node.shape)
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Unpool) and _comes_from(node.inputs[1], port.node):
            if op.windows:
                noise = random.standard_normal(fixed_shape(node.shape))
                return ops.MaxIndices(op.windows, op.across_planes).evaluate([noise])
            plane, given = math.prod(op.sizes), fixed_shape(node.inputs[1].shape)
            cells = np.resize(random.permutation(plane), given[2:])
            return np.reshape(cells + plane_offsets(given, plane) * op.across_planes, shape)
        if isinstance(op, ops.RoiAlign | ops.RoiMaxPool):
            images, _, height, width = fixed_shape(node.inputs[0].shape)
            regions = fixed_shape(node.shape)[0]
            which = random.integers(0, images, (regions, 1))
            corners = np.sort(random.uniform(0, (width, height), (regions, 2, 2)), axis=1)
            boxes = corners.reshape(-1, 4) / (op.scale or 1)
            parts = [
                a for a, x in ((which, 2), (boxes, 1)) if _comes_from(node.inputs[x], port.node)
            ]
            if parts and sum(part.size for part in parts) == math.prod(shape):
                return np.hstack(parts).reshape(shape)
    return None
