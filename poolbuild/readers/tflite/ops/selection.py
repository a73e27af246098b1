"""Choosing elements by their values, as the end of a detector does."""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.encoding.flexbuffer import numbers_in_map
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, axis_of, fixed, minimum, mismatch
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.common.data_sizes import assumed, run_time_shape
from poolbuild.readers.common.parameters import number_in
from poolbuild.readers.common.selection import how_many, suppressed, top, true_coordinates
from poolbuild.readers.common.unique import distinct
from poolbuild.readers.tflite.registry import Call, reads

_DETECTIONS_PER_CLASS = 100
_COUNTS = ("max_detections", "max_classes_per_detection", "num_classes", "detections_per_class")


@reads("TOPK_V2")
def top_k(call: Call, x: Node, k: Node) -> list[Node]:
    axis = axis_of(-1, x.rank)
    return top(x, how_many(call, k, x.shape[axis]), axis)


@reads("WHERE")
def where(call: Call, x: Node) -> Node:
    return compose.transpose(true_coordinates(call, x), (1, 0))


@reads("UNIQUE", reading="moved")
def unique(call: Call, x: Node) -> list[Node]:
    values, _, which, _ = distinct(call, x, is_sorted=False)
    return [values, which]


def _just_below(number: float) -> Node:
    """For a threshold that a value may equal. Runtimes flush smaller steps than this to zero."""
    below = np.nextafter(np.float32(number), np.float32(-np.inf))
    return compose.floats(float(below) if number else -float(np.finfo(np.float32).tiny))


def _filled(x: Node, length: Size, value: float = 0) -> Node:
    """With as many more rows as it takes to have `length`."""
    more = compose.expand(x.operand(value), (length, *x.shape[1:]))
    return compose.narrow(compose.concat([x, more], 0), 0, 0, length)


def _column(rows: Node, column: int) -> Node:
    return compose.squeeze(compose.narrow(rows, 1, column, 1), [1])


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(
    call: Call,
    boxes: Node,
    scores: Node,
    most: Node,
    overlap: Node,
    least_score: Node,
    sigma: Node | None = None,
) -> list[Node]:
    if sigma and number_in(sigma):
        raise UnsupportedError("it lowers scores, as soft NMS", "convert it with a sigma of 0")
    if scores.rank != 1:
        raise mismatch(f"its scores have the shape {list(scores.shape)}, and are no vector")
    (length,) = run_time_shape(call, compose.reshape(most, (1,)))
    # A box goes even if it overlaps by just the threshold. So with 0, only the first stays.
    if overlap.is_constant and number_in(overlap) == 0:
        most = compose.binary("min", most, 1)
    else:
        overlap = _just_below(number_in(overlap)) if overlap.is_constant else overlap * (1 - 2**-24)
    corners, ranked = (
        compose.with_rank(assumed(boxes, (*scores.shape, 4)), 3),
        compose.with_rank(scores, 3),
    )
    kept = _column(suppressed(call, corners, ranked, most, overlap, least_score), 2)
    their_scores = [_filled(compose.take(scores, kept, 0), length)] if sigma else []
    return [_filled(kept, length), *their_scores, compose.size_scalar(kept.shape[0])]


@reads("TFLite_Detection_PostProcess", custom=True)
def detections(call: Call, offsets: Node, scores: Node, anchors: Node) -> list[Node]:
    """Boxes, classes, scores and their number. The places beyond that number hold zeros."""
    call = call._replace(options=_detection_options(call))
    most, per_box, classes, per_class = map(call.option, _COUNTS)
    fits = offsets.rank == scores.rank == 3 and offsets.shape[:2] == scores.shape[:2]
    if not fits or scores.shape[0] != 1 or not 0 <= fixed(scores.shape[2]) - classes <= 1:
        raise mismatch(f"{offsets.type} and {scores.type} are not one picture's {classes} classes")
    boxes = _decoded(call, compose.squeeze(offsets, [0]), anchors)
    # The first class may be the background.
    scores = compose.narrow(compose.squeeze(scores, [0]), 1, scores.shape[2] - classes, classes)

    def survivors(by_class: Node, limit: int) -> Node:
        return suppressed(
            call,
            compose.with_rank(boxes, 3),
            compose.with_rank(compose.transpose(by_class, (1, 0)), 3),
            compose.size_scalar(limit),
            compose.floats(call.option("nms_iou_threshold")),
            _just_below(call.option("nms_score_threshold")),
        )

    if call.option("use_regular_nms"):
        rows = survivors(scores, min(per_class, most))
        places = _column(rows, 2) * classes + _column(rows, 1)
        all_scores = compose.take(compose.reshape(scores, (-1,)), places, 0)
        room = max(classes * min(per_class, most), most)
        best, order = top(_filled(all_scores, room, LOWEST), most, 0)
        chosen = compose.take(_filled(rows, room), order, 0)
        picked, labels, total = _column(chosen, 2), _column(chosen, 1), minimum(rows.shape[0], most)
        best, labels, per_box = compose.stack([best], 1), compose.stack([labels], 1), 1
    else:
        rows = survivors(compose.reduce("max", scores, [1]), most)
        picked, total = _filled(_column(rows, 2), most), rows.shape[0]
        best, labels = top(compose.take(scores, picked, 0), min(per_box, classes), 1)
    number = compose.size_scalar(total)
    is_found = compose.along_axis(compose.binary("less", compose.arange(most), number), 0, 3)
    length = most * call.option("max_classes_per_detection")

    def listed(x: Node) -> Node:
        """From [box, its class, values] to one row for each of those pairs."""
        x = compose.pad_axis(compose.where(is_found, x, 0), 1, (0, per_box - x.shape[1]))
        return compose.pad_axis(
            compose.reshape(x, (1, -1, x.shape[2])), 1, (0, length - most * per_box)
        )

    corners = compose.expand(compose.stack([compose.take(boxes, picked, 0)], 1), (*best.shape, 4))
    labels, best = (compose.stack([compose.cast(x, "float32")], 2) for x in (labels, best))
    results = [listed(corners), *(compose.squeeze(listed(x), [2]) for x in (labels, best))]
    call.step.params = dict(call.options)
    return [*results, compose.reshape(compose.cast(number, "float32"), (1,))]


def _detection_options(call: Call) -> dict[str, float]:
    try:
        options = {"detections_per_class": _DETECTIONS_PER_CLASS} | numbers_in_map(
            call.operator.custom_options
        )
    except ValueError as error:
        raise mismatch(str(error)) from None
    for name in _COUNTS:
        if not 1 <= options.get(name, 0) <= limits.UNROLLED_STEPS * 64:
            raise mismatch(f"its {name} is {options.get(name, 'missing')}")
        options[name] = int(options[name])
    if not all(abs(number) < 2**31 for number in options.values()):
        raise mismatch("one of its options is out of range")
    return options


def _decoded(call: Call, offsets: Node, anchors: Node) -> Node:
    """From offsets to the anchors' (y, x, height, width), to (top, left, bottom, right)."""
    scales = [call.option(f"{name}_scale") for name in "yxhw"]
    if not all(scales):
        raise mismatch(f"its scales are {scales}")
    shifts, growths = compose.split(compose.narrow(offsets, 1, 0, 4) / np.array(scales), 1, [2, 2])
    centres, sides = compose.split(assumed(anchors, (offsets.shape[0], 4)), 1, [2, 2])
    middles, halves = shifts * sides + centres, compose.unary("exp", growths) * (sides * 0.5)
    return compose.precise(compose.concat([middles - halves, middles + halves], 1), offsets)
