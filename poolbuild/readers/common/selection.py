"""Choosing elements by their values."""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import (
    Size,
    count,
    largest,
    maximum,
    minimum,
    mismatch,
)
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.common.data_sizes import run_time_sizes, true_count, true_positions
from poolbuild.readers.common.parameters import LayerCall, number_in


def how_many(call: LayerCall, k: Node, length: Size) -> Size:
    if count(k.shape) != 1:
        raise mismatch(f"it takes one k, and is given a tensor of {list(k.shape)}")
    return run_time_sizes(call, compose.reshape(k, (1,)), 0, largest(length))[0]


def top(x: Node, k: Size, axis: int) -> list[Node]:
    last = compose.move_axis(x, axis, x.rank - 1)
    results = compose.top_k(compose.flatten(last, x.rank - 1), k)
    shaped = (compose.reshape(each, (*last.shape[:-1], k)) for each in results)
    return [compose.move_axis(each, x.rank - 1, axis) for each in shaped]


def true_coordinates(call: LayerCall, x: Node) -> Node:
    """A row for each axis, with a column for each element that isn't zero."""
    rest, coordinates = true_positions(call, x), []
    for axis in range(1, x.rank):
        stride = maximum(count(x.shape[axis:]), 1)
        coordinates.append(rest // stride)
        rest = rest - coordinates[-1] * stride
    return compose.stack([*coordinates, rest])


def suppressed(
    call: LayerCall,
    boxes: Node,
    scores: Node,
    most: Node | None,
    overlap: Node | None,
    least_score: Node | None,
) -> Node:
    """The rows of `ops.NonMaxSuppression`. Its three parameters may be computed."""
    images, classes, length = scores.shape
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
    chosen = apply(op, boxes, scores, compose.size_scalar(limit), overlap)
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
