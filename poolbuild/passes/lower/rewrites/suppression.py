"""Non-maximum suppression as ONNX defines it.

The targets' own ops differ from it in how they break ties, and most take one class. So an op of
theirs is given boxes that are already in order, and anything else is a loop.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from poolbuild.ir import compose, loops, ops
from poolbuild.ir.compose import binary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.sizes import count, largest, minimum
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.rewrites.sorting import LONGEST_ORDERED

# The score of a box that is out of the running, and the lowest of one that isn't.
_OUT, _LOWEST_IN = LOWEST, float(np.nextafter(np.float32(LOWEST), np.float32(0)))
_SMALLEST_AREA = 1e-37


class _Boxes(NamedTuple):
    """The extents and areas of some boxes, from which their overlaps follow."""

    # The low and the high edge, along each of the two axes.
    spans: list[tuple[Node, Node]]
    areas: Node

    @staticmethod
    def of(corners: Node) -> _Boxes:
        """Either of two opposite corners may come first."""
        last = corners.rank - 1
        edges = [compose.squeeze(x, [last]) for x in compose.split(corners, last, [1] * 4)]
        spans = [(binary("min", *ends), binary("max", *ends)) for ends in (edges[::2], edges[1::2])]
        height, width = (high - low for low, high in spans)
        return _Boxes(spans, height * width)


class _Candidates(NamedTuple):
    """The boxes that score enough in some class, and one more, so that there is always a box."""

    # [images, N, 4], [images * classes, N], and where each was among all the boxes.
    corners: Node
    scores: Node
    positions: Node


def _candidates(node: Node, op: ops.NonMaxSuppression) -> _Candidates:
    corners, given = node.inputs[:2]
    rows = compose.flatten(given, 2)
    scores = binary("max", rows, _LOWEST_IN)
    if op.least_score is not None:
        scores = compose.where(binary("greater", rows, op.least_score), scores, _OUT)
    corners = compose.concat([corners, compose.filled((corners.shape[0], 1, 4), 0, "float32")], 1)
    positions = compose.arange_at_run_time(corners.shape[1])
    if op.least_score is not None:
        is_in = compose.holds("greater", compose.reduce("max", scores, [0], keep=False), _OUT)
        flags = binary("greater", compose.concat([is_in, compose.floats([1])], 0), 0)
        positions = apply(ops.NonZero(op.candidates + 1), flags)
    scores = compose.concat([scores, compose.filled((scores.shape[0], 1), _OUT, "float32")], 1)
    if op.least_score is not None:
        corners, scores = (compose.take(x, positions, 1) for x in (corners, scores))
    return _Candidates(corners, scores, positions)


def one_class_in_order(node: Node, op: ops.NonMaxSuppression, target: Capabilities) -> Node | None:
    is_one_class = count(node.inputs[1].shape[:2]) == 1
    if not is_one_class or largest(op.candidates) >= LONGEST_ORDERED or op.overlap == 1:
        return None
    if op.overlap is None or not isinstance(op.limit, int):
        return None
    corners, scores, positions = _candidates(node, op)
    length = scores.shape[1]
    ranked, order = (compose.squeeze(x, [0]) for x in compose.top_k(scores, length))
    in_order = compose.take(compose.squeeze(corners, [0]), order, 0)
    is_in = compose.holds("greater", ranked, _OUT)
    # A box with no area is always kept. LiteRT would keep it again and again.
    areas = _Boxes.of(in_order).areas
    can_overlap = compose.holds("greater", areas, 0) * compose.holds("less", areas, -LOWEST / 2)
    countdown = compose.cast(
        compose.size_scalar(length) - compose.arange_at_run_time(length), "float32"
    )
    suppressed = apply(
        ops.SuppressInOrder(op.limit, op.overlap), in_order, countdown * is_in * can_overlap
    )
    if not target.is_native(suppressed):
        return None
    survivors, found = compose.picks(suppressed)
    is_found = compose.holds("less", compose.arange_at_run_time(op.limit), found)
    marks = apply(ops.Scatter("add"), is_in * (1 - can_overlap), survivors, is_found)
    is_kept = binary(
        "and",
        binary("greater", marks, 0),
        binary("less_equal", apply(ops.CumSum(0), marks), op.limit),
    )
    boxes = compose.take(compose.take(positions, order, 0), apply(ops.NonZero(op.kept), is_kept), 0)
    return apply(ops.Tuple(), compose.stack([boxes * 0, boxes * 0, boxes], 1), _count(is_kept))


def _count(flags: Node) -> Node:
    return compose.reduce("sum", compose.cast(flags, "int64"), [0], keep=False)


def best_box_by_best_box(node: Node, op: ops.NonMaxSuppression, target: Capabilities) -> Node:
    """Each turn keeps the best box that is left in every class, and drops those that overlap it."""
    corners, scores, positions = _candidates(node, op)
    (groups, length), classes = scores.shape, node.inputs[1].shape[1]
    if corners.shape[0] != 1:
        corners = compose.take(corners, compose.arange(groups) // classes, 0)
    most = minimum(op.limit, length)
    initial = [scores, compose.filled((most, groups), -1, "int64")]
    turn, (left, chosen) = loops.carried_like(initial)

    best = compose.arg_reduce("max", left, 1)
    is_real = binary("greater", compose.reduce("max", left, [1]), _OUT)
    row = compose.reshape(compose.where(is_real, best, -1), (1, groups))
    is_best = binary("equal", compose.stack([compose.arange_at_run_time(length)]), best)
    is_dropped = binary("or", is_best, binary("greater", _overlaps(corners, best), node.inputs[3]))
    updated = [
        compose.where(is_dropped, left.operand(_OUT), left),
        apply(ops.Scatter(), chosen, compose.reshape(turn, (1,)), row),
    ]
    goes_on = binary("greater", compose.reduce("max", updated[0], [0, 1], keep=False), _OUT)
    parts = LoopParts(
        compose.size_scalar(most), loops.TRUE, initial, turn, [left, chosen], goes_on, updated
    )

    by_class = compose.reshape(compose.transpose(loops.loop(parts)[1], (1, 0)), (groups * most,))
    is_kept = binary("greater_equal", by_class, 0)
    places = apply(ops.NonZero(op.kept), is_kept)
    group, boxes = places // most, compose.take(positions, compose.take(by_class, places, 0), 0)
    return apply(
        ops.Tuple(), compose.stack([group // classes, group % classes, boxes], 1), _count(is_kept)
    )


def _overlaps(corners: Node, best: Node) -> Node:
    """For each class, the intersection over union of its best box with every box."""
    groups, length, _ = corners.shape
    if groups != 1:
        best = best + compose.along_axis(compose.arange_at_run_time(groups), 0, 2) * length
    every = _Boxes.of(corners)
    chosen = _Boxes.of(compose.take(compose.reshape(corners, (groups * length, 4)), best, 0))
    height, width = (
        binary("max", binary("min", high, own_high) - binary("max", low, own_low), 0)
        for (low, high), (own_low, own_high) in zip(every.spans, chosen.spans, strict=True)
    )
    shared = height * width
    return shared / binary("max", chosen.areas + every.areas - shared, _SMALLEST_AREA)
