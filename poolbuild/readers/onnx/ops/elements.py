"""Gathers and scatters of single elements, which is how exporters write tensor indexing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import (
    Shape,
    axis_of,
    count,
    fixed,
    fixed_shape,
    largest,
    mismatch,
    replaced,
)
from poolbuild.ir.tensors import TensorType, check_size
from poolbuild.readers.onnx.ops.indexing import from_the_front
from poolbuild.readers.onnx.registry import Call, one_of, reads


def _counting(shape: Shape, axis: int) -> Node:
    """Each element's own index along an axis, shaped to broadcast."""
    return compose.along_axis(compose.arange(shape[axis]), axis, len(shape))


def _flat(coordinates: Sequence[Node], sizes: Shape) -> Node:
    position = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        position = position * size + coordinate
    return position


def _element_positions(x: Node, indices: Node, axis: int) -> Node:
    """Where each index points in the flattened tensor."""
    sizes, given = x.shape, indices.shape
    if len(given) != x.rank or any(
        largest(given[a] - sizes[a]) > 0 for a in range(x.rank) if a != axis
    ):
        raise mismatch(f"indices of {list(given)} don't suit a tensor of {list(sizes)}")
    picked = from_the_front(indices, sizes[axis])
    return _flat([picked if a == axis else _counting(given, a) for a in range(x.rank)], sizes)


def _as_rows(x: Node, indices: Node, batch_dims: int) -> tuple[Node, Node]:
    """The tensor with its indexed axes merged, and the row that each tuple of indices names."""
    given = indices.shape
    depth = batch_dims + sum(fixed_shape(given[-1:]))
    fits = 0 <= batch_dims < min(len(given), depth) and depth <= x.rank
    if not fits or given[:batch_dims] != x.shape[:batch_dims]:
        raise mismatch(f"indices of {list(given)} don't suit a tensor of {list(x.shape)}")
    sizes = x.shape[:depth]
    columns = compose.split(indices, indices.rank - 1, [1] * (depth - batch_dims))
    coordinates = [
        *(_counting(given, axis) for axis in range(batch_dims)),
        *map(from_the_front, columns, sizes[batch_dims:]),
    ]
    rows = compose.reshape(x, (count(sizes), *x.shape[depth:]))
    return rows, compose.reshape(_flat(coordinates, sizes), given[:-1])


@reads("GatherElements", since=11)
def gather_elements(call: Call, x: Node, indices: Node, *, axis: int = 0) -> Node:
    positions = _element_positions(x, indices, axis_of(axis, x.rank))
    return compose.take(compose.reshape(x, (count(x.shape),)), positions, 0)


@reads("GatherND", since=11, batch_dims=12)
def gather_nd(call: Call, x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    return compose.take(*_as_rows(x, indices, batch_dims), 0)


@reads("ScatterElements", since=11, reduction=16)
def scatter_elements(
    call: Call, x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    one_of("reduction", reduction, ("none",))
    positions = _element_positions(x, indices, axis_of(axis, x.rank))
    return _scattered(x, x.rank, positions, updates)


@reads("ScatterND", since=11, reduction=16)
def scatter_nd(
    call: Call, x: Node, indices: Node, updates: Node, *, reduction: str = "none"
) -> Node:
    one_of("reduction", reduction, ("none",))
    _, positions = _as_rows(x, indices, 0)
    return _scattered(x, fixed(indices.shape[-1]), positions, updates)


def _scattered(x: Node, depth: int, positions: Node, updates: Node) -> Node:
    """`positions` count through the first `depth` axes."""
    sizes, rest = fixed_shape(x.shape[:depth]), x.shape[depth:]
    if updates.type != TensorType(positions.shape + rest, x.dtype):
        raise mismatch(f"updates of {list(updates.shape)} don't suit its indices and its data")
    if 0 in updates.shape:
        return x
    if not positions.is_constant:
        return _among_zeros(x, positions, updates)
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


def _among_zeros(x: Node, positions: Node, updates: Node) -> Node:
    """PyTorch's newer exporter writes max_unpool so."""
    is_zeros = x.is_constant and x.kind == "float" and not x.value.any()
    if not is_zeros or positions.shape != updates.shape:
        raise UnsupportedError(
            "its indices are computed at run time, and it doesn't put single floats among zeros",
            "export the model with the indices as a constant",
        )
    row = (1, 1, count(updates.shape))
    op = ops.Unpool((fixed(count(x.shape)),), across_planes=False)
    placed = apply(op, compose.reshape(updates, row), compose.reshape(positions, row))
    return compose.reshape(placed, x.shape)
