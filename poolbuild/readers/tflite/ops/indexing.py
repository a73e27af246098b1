"""Gathers and scatters. No index may be negative."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.selection import ScatterMode
from poolbuild.ir.sizes import Shape, axis_of, count, mismatch
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.common.data_sizes import assumed, run_time_shape
from poolbuild.readers.common.parameters import size_in
from poolbuild.readers.common.positions import as_rows, counting, from_the_front, reversed_within
from poolbuild.readers.tflite.registry import Call, reads

# How the rows of one segment are combined, and what a segment of floats without rows holds.
_SEGMENTS: dict[str, tuple[ScatterMode, float]] = {
    "UNSORTED_SEGMENT_SUM": ("add", 0),
    "UNSORTED_SEGMENT_PROD": ("mul", 1),
    "UNSORTED_SEGMENT_MAX": ("max", LOWEST),
    "UNSORTED_SEGMENT_MIN": ("min", -LOWEST),
}


def _indices(indices: Node) -> Node:
    if indices.kind != "int":
        raise mismatch("its indices are not integers")
    return compose.cast(indices, "int64")


def _gathered(x: Node, indices: Node, axis: int) -> Node:
    indices = _indices(indices)
    if not indices.is_constant:
        return compose.take(x, indices, axis)
    indices = from_the_front(indices, x.shape[axis])
    if not indices.is_known or count(indices.shape) != 1:
        return compose.take(x, indices, axis)
    picked = compose.narrow(x, axis, size_in(compose.reshape(indices, ())), 1)
    return compose.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@reads("GATHER", reading="moved")
def gather(call: Call, x: Node, indices: Node) -> Node:
    axis, shared = axis_of(call.option("axis"), x.rank), call.option("batch_dims")
    shared += indices.rank * (shared < 0)
    if not shared:
        return _gathered(x, indices, axis)
    if not 0 < shared <= axis or x.shape[:shared] != indices.shape[:shared]:
        raise mismatch(f"indices of {list(indices.shape)} don't suit a tensor of {list(x.shape)}")
    batch, between, size = count(x.shape[:shared]), count(x.shape[shared:axis]), x.shape[axis]
    starts = compose.reshape(compose.arange(batch * between) * size, (batch, between, 1))
    places = compose.reshape(_indices(indices), (batch, 1, count(indices.shape[shared:]))) + starts
    rows = compose.reshape(x, (batch * between * size, *x.shape[axis + 1 :]))
    shape = (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :])
    return compose.reshape(compose.take(rows, places, 0), shape)


@reads("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call, indices: Node, table: Node) -> Node:
    return _gathered(table, indices, axis_of(0, table.rank))


@reads("GATHER_ND", reading="moved")
def gather_nd(call: Call, x: Node, indices: Node) -> Node:
    return compose.take(*as_rows(x, indices, 0), 0)


def _scattered(x: Node, indices: Node, updates: Node, mode: ScatterMode) -> Node:
    """The last axis of `indices` counts through the first axes of `x`."""
    if x.kind == "bool":
        numbers, more = (compose.cast(each, "float32") for each in (x, updates))
        return compose.cast(_scattered(numbers, indices, more, mode), "bool")
    rows, places = as_rows(x, indices, 0)
    block = assumed(updates, places.shape + rows.shape[1:])
    if 0 in block.shape:
        return x
    flat = compose.reshape(places, (count(places.shape),))
    matrices = (
        compose.flatten(rows, 1),
        compose.reshape(block, (*flat.shape, count(rows.shape[1:]))),
    )
    return compose.reshape(apply(ops.Scatter(mode), matrices[0], flat, matrices[1]), x.shape)


@reads("SCATTER_ND")
def scatter_nd(call: Call, indices: Node, updates: Node, shape: Node) -> Node:
    zeros = compose.expand(updates.operand(0), run_time_shape(call, shape))
    return _scattered(zeros, indices, updates, "add")


@reads("SPARSE_TO_DENSE")
def sparse_to_dense(call: Call, indices: Node, shape: Node, values: Node, default: Node) -> Node:
    filled = compose.expand(compose.reshape(default, ()), run_time_shape(call, shape))
    places = indices if indices.rank == 2 else compose.reshape(indices, (count(indices.shape), 1))
    return _scattered(filled, places, compose.expand(values, places.shape[:1]), "update")


@reads(*_SEGMENTS)
def segments(call: Call, x: Node, ids: Node, length: Node) -> Node:
    (mode, start), (size,) = (
        _SEGMENTS[call.type],
        run_time_shape(call, compose.reshape(length, (1,))),
    )
    if x.kind == "int" and mode in ("max", "min"):
        start = -(2**31) if mode == "max" else 2**31 - 1
    # A row with a negative id is dropped, so it goes to one more segment.
    ids = _indices(ids)
    places = compose.stack(
        [compose.where(compose.binary("less", ids, 0), ids * 0 + size, ids)], ids.rank
    )
    empty = compose.expand(x.operand(start), (size + 1, *x.shape[ids.rank :]))
    return compose.narrow(_scattered(empty, places, x, mode), 0, 0, size)


@reads("SEGMENT_SUM")
def segment_sum(call: Call, x: Node, ids: Node) -> Node:
    if ids.rank != 1:
        raise mismatch(f"its ids have the shape {list(ids.shape)}, and are no vector")
    shape = (*run_time_shape(call, compose.reduce("max", ids, [0]) + 1), *x.shape[1:])
    return _scattered(compose.expand(x.operand(0), shape), compose.stack([ids], 1), x, "add")


@reads("REVERSE_SEQUENCE", reading="moved")
def reverse_sequence(call: Call, x: Node, lengths: Node) -> Node:
    first = [axis_of(call.option(name), x.rank) for name in ("batch_dim", "seq_dim")]
    order = [*first, *(axis for axis in range(x.rank) if axis not in first)]
    result = reversed_within(compose.transpose(x, order), lengths, 0, 1)
    return compose.transpose(result, map(order.index, range(x.rank)))


def _is_diagonal(shape: Shape) -> Node:
    if len(shape) < 2:
        raise mismatch(f"a tensor of {list(shape)} holds no matrices")
    return compose.binary("equal", counting(shape[-2:], 0), counting(shape[-2:], 1))


@reads("MATRIX_DIAG", reading="moved")
def diagonal_matrix(call: Call, x: Node) -> Node:
    return compose.where(_is_diagonal(x.shape + x.shape[-1:]), compose.stack([x], x.rank), 0)


@reads("MATRIX_SET_DIAG", reading="moved")
def with_diagonal(call: Call, x: Node, diagonal: Node) -> Node:
    is_diagonal, column = _is_diagonal(x.shape), compose.stack([diagonal], diagonal.rank)
    if column.rank != x.rank:
        raise mismatch(f"a diagonal of {list(diagonal.shape)} doesn't suit {list(x.shape)}")
    column = compose.pad_axis(column, x.rank - 2, (0, x.shape[-2] - column.shape[-2]))
    return compose.where(is_diagonal, column, x)
