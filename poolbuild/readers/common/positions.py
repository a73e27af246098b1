"""Indices into an axis, and into several at once."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import (
    Shape,
    Size,
    count,
    depends_on_data,
    fixed_shape,
    largest,
    mismatch,
    smallest,
)
from poolbuild.readers.common.data_sizes import assumed

_GIVE_POSITIONS = (ops.Arange, ops.ArgReduce, ops.NonZero)


_KEEP_THE_SIGN = (
    *("add", "cast", "cumsum", "div", "floor_div", "max", "min", "mul", "where"),
    *("concat", "gather", "reshape", "slice", "tile", "transpose"),
)


def from_the_front(indices: Node, size: Size) -> Node:
    """Indices into an axis of this size, with the negative ones counted from its start."""
    if indices.kind != "int":
        raise mismatch("its indices are not integers")
    indices = compose.cast(indices, "int64")
    least = largest(size) if depends_on_data([size]) else smallest(size)
    if indices.is_constant and ((indices.value < -least) | (indices.value >= least)).any():
        raise mismatch(f"an index is out of range for an axis of {size}")
    if _is_never_negative(indices):
        return indices
    return compose.where(compose.binary("less", indices, 0), indices + size, indices)


def _is_never_negative(indices: Node) -> bool:
    """Whether they are made from counts and positions alone, by steps that keep them positive."""
    pending = [indices]
    for _ in range(limits.NESTING):
        if not pending:
            return True
        node = pending.pop()
        if node.kind == "bool" or isinstance(node.op, _GIVE_POSITIONS):
            continue
        if isinstance(node.op, ops.Pick) and _picks_positions(node):
            continue
        if node.is_constant:
            if (node.value < 0).any():
                break
        elif node.is_known:
            if node.kind != "int" or min(map(smallest, node.known_value.flat)) < 0:
                break
        elif node.op.name in _KEEP_THE_SIGN and node.dtype == "int64":
            pending += node.inputs[:1] if isinstance(node.op, ops.Gather) else node.inputs
        else:
            break
    return False


def _picks_positions(pick: Node) -> bool:
    maker = pick.inputs[0].op
    is_second = pick.op == ops.Pick(1)
    return isinstance(maker, ops.NonMaxSuppression) or (isinstance(maker, ops.TopK) and is_second)


def counting(shape: Shape, axis: int) -> Node:
    """Each element's own index along an axis, shaped to broadcast."""
    return compose.along_axis(compose.arange(shape[axis]), axis, len(shape))


def flat_positions(coordinates: Sequence[Node], sizes: Shape) -> Node:
    position = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        position = position * size + coordinate
    return position


def as_rows(x: Node, indices: Node, batch_dims: int) -> tuple[Node, Node]:
    """The tensor with its indexed axes merged, and the row that each tuple of indices names."""
    given = indices.shape
    depth = batch_dims + sum(fixed_shape(given[-1:]))
    fits = 0 <= batch_dims < min(len(given), depth) and depth <= x.rank
    if not fits or given[:batch_dims] != x.shape[:batch_dims]:
        raise mismatch(f"indices of {list(given)} don't suit a tensor of {list(x.shape)}")
    sizes = x.shape[:depth]
    columns = compose.split(indices, indices.rank - 1, [1] * (depth - batch_dims))
    coordinates = [
        *(counting(given, axis) for axis in range(batch_dims)),
        *map(from_the_front, columns, sizes[batch_dims:]),
    ]
    rows = compose.reshape(x, (count(sizes), *x.shape[depth:]))
    return rows, compose.reshape(flat_positions(coordinates, sizes), given[:-1])


def reversed_within(x: Node, lengths: Node, batch_axis: int, time_axis: int) -> Node:
    """Each sequence is reversed up to its length. The two axes are the first two."""
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise mismatch(f"axes {batch_axis} and {time_axis} don't suit an input of {list(x.shape)}")
    lengths = assumed(compose.cast(lengths, "int64"), (x.shape[batch_axis],))
    ends = compose.along_axis(lengths, batch_axis, 2)
    places = [compose.along_axis(compose.arange(x.shape[axis]), axis, 2) for axis in (0, 1)]
    step = places[time_axis]
    places[time_axis] = compose.where(compose.binary("less", step, ends), ends - 1 - step, step)
    rows = compose.reshape(x, (count(x.shape[:2]), *x.shape[2:]))
    return compose.take(rows, places[0] * x.shape[1] + places[1], 0)
