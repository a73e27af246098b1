"""Resizing a region of a tensor, as tf2onnx writes TensorFlow's crop_and_resize."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import compose
from poolbuild.ir.compose import binary, unary
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.base import require_float
from poolbuild.ir.ops.resize import TIE, NearestRule
from poolbuild.ir.sizes import Shape, Size, is_positive, maximum, mismatch


def cropped_and_resized(
    x: Node, region: Node, axes: Sequence[int], shape: Shape, rule: NearestRule | None, fill: float
) -> Node:
    """`region` has each axis's start and then each one's end, from 0 to 1. No `rule` is linear."""
    require_float([x.type, region.type])
    if region.shape != (2 * len(axes),):
        raise mismatch(f"a roi of {list(region.shape)} doesn't suit {len(axes)} axes")
    bounds, y, inside = compose.split(region, 0, [1] * 2 * len(axes)), x, []
    for axis, start, end in zip(axes, bounds, bounds[len(axes) :], strict=False):
        size = x.shape[axis]
        if shape[axis] == size and (size == 1 or _is_whole(start, end)):
            continue
        at = _places(start, end, size, shape[axis])
        held = binary("min", binary("max", at, 0), size - 1)
        inside.append(compose.along_axis(binary("equal", at, held), axis, x.rank))
        y = _nearest(y, held, axis, rule) if rule else _interpolated(y, held, axis)
    for is_inside in inside:
        y = compose.where(is_inside, y, fill)
    return compose.precise(y, x, region)


def _is_whole(start: Node, end: Node) -> bool:
    return start.is_constant and (start.value.item(), end.value.item()) == (0, 1)


def _places(start: Node, end: Node, size: Size, output: Size) -> Node:
    """A single sample lies in the middle of the region."""
    steps = compose.cast(compose.arange(output), "float32")
    steps = steps + steps.operand(1 - is_positive(output - 1)) * 0.5
    return start * (size - 1) + steps * (end - start) * (size - 1) / maximum(output - 1, 1)


def _nearest(x: Node, at: Node, axis: int, rule: NearestRule) -> Node:
    shift = {"round_prefer_floor": -0.5 - TIE, "round_prefer_ceil": 0.5 + TIE}.get(rule, 0)
    cells = unary("ceil" if rule in ("ceil", "round_prefer_floor") else "floor", at + shift)
    return compose.take(x, compose.cast(cells, "int64"), axis)


def _interpolated(x: Node, at: Node, axis: int) -> Node:
    below, above = (_nearest(x, at, axis, rule) for rule in ("floor", "ceil"))
    return below + (above - below) * compose.along_axis(at - unary("floor", at), axis, x.rank)
