"""Choosing elements by their values, as the end of a detector does."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import (
    axis_of,
    count,
    minimum,
    mismatch,
    require_positive,
)
from poolbuild.readers.common.data_sizes import assumed, run_time_sizes, true_positions
from poolbuild.readers.common.selection import how_many, suppressed, top, true_coordinates
from poolbuild.readers.onnx.registry import Call, Flag, reads


@reads("TopK", since=1)
def top_k_by_attribute(call: Call, x: Node, *, axis: int = -1, k: int) -> list[Node]:
    return top(x, k, axis_of(axis, x.rank))


@reads("TopK", since=10, largest=11, sorted=11)
def top_k(
    call: Call, x: Node, k: Node, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> list[Node]:
    """The result is always sorted, which is one of the orders that `sorted = 0` allows."""
    axis = axis_of(axis, x.rank)
    wanted = how_many(call, k, x.shape[axis])
    if largest:
        return top(x, wanted, axis)
    if x.op == ops.Cast("int64") and x.inputs[0].kind == "float":
        # As whole floats, they need no integers of 64 bits.
        values, positions = top(0 - compose.truncated(x.inputs[0]), wanted, axis)
        return [compose.cast(0 - values, "int64"), positions]
    # -1 - x reverses the order of integers with no overflow.
    start = 0 if x.kind == "float" else -1
    values, positions = top(x.operand(start) - x, wanted, axis)
    return [x.operand(start) - values, positions]


@reads("NonZero", since=9)
def non_zero(call: Call, x: Node) -> Node:
    return true_coordinates(call, x)


@reads("Compress", since=9)
def compress(call: Call, x: Node, condition: Node, *, axis: int | None = None) -> Node:
    x = compose.reshape(x, (count(x.shape),)) if axis is None else x
    axis = axis_of(axis or 0, x.rank)
    if condition.rank != 1:
        raise mismatch(f"its condition has the shape {list(condition.shape)}, and is no vector")
    considered = compose.narrow(condition, 0, 0, minimum(condition.shape[0], x.shape[axis]))
    return compose.take(x, true_positions(call, considered), axis)


@reads("OneHot", since=9)
def one_hot(call: Call, indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Node:
    axis, indices = axis_of(axis, indices.rank + 1), compose.cast(indices, "int64")
    if values.shape != (2,) or count(depth.shape) != 1:
        raise mismatch(f"its depth is {depth.type}, and its values are {values.type}")
    (size,) = run_time_sizes(call, compose.cast(compose.reshape(depth, (1,)), "int64"), 1)
    require_positive(size, lambda: f"its depth is {size}")
    indices = compose.where(compose.binary("less", indices, 0), indices + size, indices)
    spread = compose.stack([indices], axis)
    is_on = compose.binary(
        "equal", spread, compose.along_axis(compose.arange(size), axis, spread.rank)
    )
    held = values if values.kind != "bool" else compose.cast(values, "float32")
    off, on = (compose.reshape(each, ()) for each in compose.split(held, 0, [1, 1]))
    return compose.cast(compose.where(is_on, on, off), values.dtype)


@reads("NonMaxSuppression", since=10)
def non_max_suppression(
    call: Call,
    boxes: Node,
    scores: Node,
    most: Node | None = None,
    overlap: Node | None = None,
    least_score: Node | None = None,
    *,
    center_point_box: Flag = 0,
) -> Node:
    if scores.rank != 3:
        raise mismatch(f"its scores have the shape {list(scores.shape)}, and need three axes")
    images, _, length = scores.shape
    corners = assumed(boxes, (images, length, 4))
    if center_point_box:
        middles, sides = compose.split(corners, 2, [2, 2])
        corners = compose.concat([middles - sides / 2, middles + sides / 2], 2)
    return suppressed(call, corners, scores, most, overlap, least_score)
