"""Gathers and scatters of single elements, which is how exporters write tensor indexing."""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.base import require_one_type
from poolbuild.ir.ops.selection import ScatterMode
from poolbuild.ir.sizes import (
    Shape,
    axis_of,
    count,
    depends_on_data,
    fixed,
    fixed_shape,
    is_flexible,
    largest,
    mismatch,
    replaced,
)
from poolbuild.ir.tensors import check_size
from poolbuild.readers.common.data_sizes import assumed
from poolbuild.readers.common.positions import as_rows, counting, flat_positions, from_the_front
from poolbuild.readers.onnx.registry import MICROSOFT, Call, one_of, reads

_MODES: dict[str, ScatterMode] = {
    "none": "update",
    "add": "add",
    "mul": "mul",
    "max": "max",
    "min": "min",
}


def _element_positions(x: Node, indices: Node, axis: int) -> Node:
    """Where each index points in the flattened tensor."""
    sizes, given = x.shape, indices.shape
    if len(given) != x.rank or any(
        largest(given[a] - sizes[a]) > 0 and not depends_on_data((given[a], sizes[a]))
        for a in range(x.rank)
        if a != axis
    ):
        raise mismatch(f"indices of {list(given)} don't suit a tensor of {list(sizes)}")
    picked = from_the_front(indices, sizes[axis])
    return flat_positions(
        [picked if a == axis else counting(given, a) for a in range(x.rank)], sizes
    )


@reads("GatherElements", since=11)
def gather_elements(call: Call, x: Node, indices: Node, *, axis: int = 0) -> Node:
    positions = _element_positions(x, indices, axis_of(axis, x.rank))
    return compose.take(compose.reshape(x, (count(x.shape),)), positions, 0)


@reads("GatherND", since=11, batch_dims=12)
@reads(f"{MICROSOFT}GatherND", since=1)
def gather_nd(call: Call, x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    return compose.take(*as_rows(x, indices, batch_dims), 0)


@reads("Scatter", since=9)
@reads("ScatterElements", since=11, reduction=16)
def scatter_elements(
    call: Call, x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    positions = _element_positions(x, indices, axis_of(axis, x.rank))
    return _scattered(x, x.rank, positions, updates, reduction)


@reads("ScatterND", since=11, reduction=16)
def scatter_nd(
    call: Call, x: Node, indices: Node, updates: Node, *, reduction: str = "none"
) -> Node:
    if reduction == "none" and (assigned := _assigned_planes(x, indices)):
        axis, planes = assigned
        block = assumed(updates, replaced(x.shape, axis, len(planes)))
        return _with_planes(x, axis, planes, block)
    _, positions = as_rows(x, indices, 0)
    return _scattered(x, fixed(indices.shape[-1]), positions, updates, reduction)


def _assigned_planes(x: Node, indices: Node) -> tuple[int, list[int]] | None:
    """The axis and the places of `x[..., places] = y`, where other axes are flexible.

    PyTorch spreads a range along each of those to the shape of y, and joins them all.
    """
    grid = indices.shape[:-1]
    if indices.op != ops.Concat(len(grid)) or not len(indices.inputs) == len(grid) <= x.rank:
        return None
    partial = []
    for axis, column in enumerate(indices.inputs):
        places = _varying_along(column, axis, grid)
        if places is None:
            return None
        size = x.shape[axis]
        if places.is_constant and isinstance(size, int):
            planes = [n + size * (n < 0) for n in places.value.ravel().tolist()]
            if not all(0 <= n < size for n in planes):
                return None
            partial += [(axis, planes)] * (planes != list(range(size)))
        elif places.op != ops.Arange(size):
            return None
    return partial[0] if len(partial) == 1 and partial[0][1] else None


def _varying_along(column: Node, axis: int, grid: Shape) -> Node | None:
    """The vector that a column of indices repeats along all other axes of the grid."""
    if column.shape != (*grid, 1) or not isinstance(column.op, ops.Reshape):
        return None
    (places,) = column.inputs
    if places.shape == grid and isinstance(places.op, ops.Tile):
        (places,) = places.inputs
    if places.shape != replaced((1,) * len(grid), axis, grid[axis]):
        return None
    while isinstance(places.op, ops.Reshape):
        (places,) = places.inputs
    return places


@reads("TensorScatter", since=24)
def tensor_scatter(
    call: Call,
    cache: Node,
    update: Node,
    starts: Node | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Node:
    axis = axis_of(axis, cache.rank)
    if not axis or update.rank != cache.rank:
        raise mismatch(f"an update of {list(update.shape)} doesn't suit {list(cache.shape)}")
    sizes, given = cache.shape[: axis + 1], update.shape[: axis + 1]
    *others, steps = (counting(given, each) for each in range(axis + 1))
    steps = steps + compose.along_axis(starts, 0, axis + 1) if starts else steps
    if one_of("mode", mode, ("linear", "circular")) == "circular":
        steps = steps % sizes[axis]
    return _scattered(cache, axis + 1, flat_positions([*others, steps], sizes), update, "none")


def _scattered(x: Node, depth: int, positions: Node, updates: Node, reduction: str) -> Node:
    """`positions` count through the first `depth` axes."""
    if one_of("reduction", reduction, (*_MODES, "mean")) == "mean":
        once, more = (compose.expand(x.operand(1), each.shape) for each in (x, updates))
        counts = _scattered(once, depth, positions, more, "add")
        total = _scattered(x, depth, positions, updates, "add")
        return total // counts if x.kind == "int" else total / counts
    mode = _MODES[reduction]
    rest = x.shape[depth:]
    updates = assumed(updates, positions.shape + rest)
    require_one_type([x.type, updates.type])
    if 0 in updates.shape:
        return x
    if mode == "update" and positions.is_constant and not is_flexible(x.shape[:depth]):
        return _at_constant_places(x, depth, positions, updates)
    if mode == "update" and _is_unpooling(x, positions, updates):
        row = (1, 1, count(updates.shape))
        op = ops.Unpool((fixed(count(x.shape)),), across_planes=False)
        placed = apply(op, compose.reshape(updates, row), compose.reshape(positions, row))
        return compose.reshape(placed, x.shape)
    rows = compose.reshape(x, (count(x.shape[:depth]), count(rest)))
    places = compose.reshape(positions, (count(positions.shape),))
    block = compose.reshape(updates, (*places.shape, count(rest)))
    return compose.reshape(apply(ops.Scatter(mode), rows, places, block), x.shape)


def _is_unpooling(x: Node, positions: Node, updates: Node) -> bool:
    """PyTorch's newer exporter writes max_unpool as single floats put among zeros."""
    is_zeros = x.is_constant and x.kind == "float" and not x.value.any()
    if not is_zeros or positions.shape != updates.shape or is_flexible(updates.shape):
        return False
    return any(isinstance(node.op, ops.MaxIndices) for node in walk([positions]))


def _at_constant_places(x: Node, depth: int, positions: Node, updates: Node) -> Node:
    sizes, rest = fixed_shape(x.shape[:depth]), x.shape[depth:]
    check_size(sizes, limits.COMPUTED_ELEMENTS)
    places = positions.value.reshape(-1)
    cells = np.arange(math.prod(sizes)).reshape(sizes)
    # An assignment to a slice replaces whole planes, which takes only a short list of indices.
    for axis, coordinates in enumerate(np.unravel_index(places, sizes)):
        planes = np.unique(coordinates)
        if np.array_equal(cells.take(planes, axis).reshape(-1), places):
            block = compose.reshape(updates, replaced(x.shape, axis, len(planes)))
            return _with_planes(x, axis, planes.tolist(), block)
    rows, block = (compose.reshape(v, (n, *rest)) for v, n in ((x, cells.size), (updates, -1)))
    return compose.reshape(_with_planes(rows, 0, places.tolist(), block), x.shape)


def _with_planes(x: Node, axis: int, planes: list[int], block: Node) -> Node:
    size, first = fixed(x.shape[axis]), planes[0]
    stop = first + len(planes)
    if planes == list(range(first, stop)):
        before, after = (compose.narrow(x, axis, *run) for run in ((0, first), (stop, size - stop)))
        return compose.concat([before, block, after], axis)
    sources = np.arange(size)
    sources[planes] = size + np.arange(len(planes))
    return compose.take(compose.concat([x, block], axis), sources, axis)
