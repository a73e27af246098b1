"""Choosing elements by their values, as the end of a detector does."""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import (
    Size,
    axis_of,
    count,
    largest,
    maximum,
    minimum,
    mismatch,
    require_positive,
)
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.onnx.data_sizes import assumed, run_time_sizes, true_count, true_positions
from poolbuild.readers.onnx.registry import Call, Flag, number_in, reads


@reads("TopK", since=1)
def top_k_by_attribute(call: Call, x: Node, *, axis: int = -1, k: int) -> list[Node]:
    return _top(x, k, axis_of(axis, x.rank))


@reads("TopK", since=10, largest=11, sorted=11)
def top_k(
    call: Call, x: Node, k: Node, *, axis: int = -1, largest: Flag = 1, sorted: Flag = 1
) -> list[Node]:
    """The result is always sorted, which is one of the orders that `sorted = 0` allows."""
    axis = axis_of(axis, x.rank)
    wanted = _how_many(call, k, x.shape[axis])
    if largest:
        return _top(x, wanted, axis)
    if x.op == ops.Cast("int64") and x.inputs[0].kind == "float":
        # As whole floats, they need no integers of 64 bits.
        values, positions = _top(0 - compose.truncated(x.inputs[0]), wanted, axis)
        return [compose.cast(0 - values, "int64"), positions]
    # -1 - x reverses the order of integers with no overflow.
    start = 0 if x.kind == "float" else -1
    values, positions = _top(x.operand(start) - x, wanted, axis)
    return [x.operand(start) - values, positions]


def _how_many(call: Call, k: Node, length: Size) -> Size:
    if count(k.shape) != 1:
        raise mismatch(f"it takes one k, and is given a tensor of {list(k.shape)}")
    return run_time_sizes(call, compose.reshape(k, (1,)), 0, largest(length))[0]


def _top(x: Node, k: Size, axis: int) -> list[Node]:
    last = compose.move_axis(x, axis, x.rank - 1)
    results = compose.top_k(compose.flatten(last, x.rank - 1), k)
    shaped = (compose.reshape(each, (*last.shape[:-1], k)) for each in results)
    return [compose.move_axis(each, x.rank - 1, axis) for each in shaped]


@reads("NonZero", since=9)
def non_zero(call: Call, x: Node) -> Node:
    rest, coordinates = true_positions(call, x), []
    for axis in range(1, x.rank):
        stride = maximum(count(x.shape[axis:]), 1)
        coordinates.append(rest // stride)
        rest = rest - coordinates[-1] * stride
    return compose.stack([*coordinates, rest])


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
    images, classes, length = scores.shape
    corners = assumed(boxes, (images, length, 4))
    if center_point_box:
        middles, sides = compose.split(corners, 2, [2, 2])
        corners = compose.concat([middles - sides / 2, middles + sides / 2], 2)
    most, overlap, least_score = (
        x and compose.reshape(x, ()) for x in (most, overlap, least_score)
    )
    wanted, overlap = (
        compose.cast(most or compose.size_scalar(0), "int64"),
        overlap or compose.floats(0),
    )
    allowed = number_in(overlap) if overlap.is_constant else None
    if allowed is not None and not 0 <= allowed <= 1:
        raise mismatch(f"its threshold of overlap is {allowed}, and must be from 0 to 1")
    (limit,) = run_time_sizes(call, wanted, 1, max(largest(length), 1))
    limit = minimum(limit, largest(length))
    if largest(limit) < 1:
        return constant(np.zeros((0, 3), np.int64))
    given, (scores, floor) = scores, _with_a_constant_floor(scores, least_score, wanted)
    candidates, limit = length, maximum(limit, 1)
    if floor is not None:
        is_enough = compose.binary("greater", compose.reduce("max", scores, [0, 1]), floor)
        candidates = call.step.size_from_data(true_count(is_enough), 0, largest(length))
    kept = call.step.unknown_size(0, min(largest(images * classes * limit), limits.TENSOR_ELEMENTS))
    op = ops.NonMaxSuppression(limit, allowed, floor, kept, candidates)
    chosen = apply(op, corners, scores, compose.size_scalar(limit), overlap)
    rows, total = compose.picks(compose.precise(chosen, boxes, given))
    call.step.define(kept, total)
    call.step.params = op.params()
    return rows


def _with_a_constant_floor(
    scores: Node, least_score: Node | None, wanted: Node
) -> tuple[Node, float | None]:
    """Boxes that a computed threshold rules out, or a count of 0, get the lowest score."""
    if wanted.is_constant and (least_score is None or least_score.is_constant):
        return scores, number_in(least_score) if least_score else None
    floor = least_score or compose.floats(LOWEST)
    floor = compose.where(compose.binary("greater", wanted, 0), floor, -LOWEST)
    return compose.where(compose.binary("greater", scores, floor), scores, LOWEST), LOWEST
