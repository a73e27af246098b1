"""A resize as a weighted sum of gathers, which readers and rewrites share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.ops.resize import TIE, NearestRule
from poolbuild.ir.sizes import Size, fixed, is_flexible, is_positive, largest, maximum, smallest
from poolbuild.ir.unrolling import unrolled


class _Tap(NamedTuple):
    """For each output cell along an axis: one of the input cells that it reads, and its weight."""

    cells: Node
    # None if they are all 1.
    weights: Node | None


def resampled(x: Node, op: ops.Resize, axis: int, scale: Node | None = None) -> Node:
    """Along one axis. A `scale` that is computed at run time takes the place of the op's."""
    size, terms = x.shape[axis], []
    is_computed = scale or is_flexible([size, op.sizes[axis]])
    taps = _run_time_taps(op, axis, size, scale) if is_computed else _constant_taps(op, axis, size)
    for cells, weights in taps:
        taken = compose.take(x, cells, axis)
        terms.append(taken * compose.along_axis(weights, axis, x.rank) if weights else taken)
    return functools.reduce(operator.add, terms)


def _constant_taps(op: ops.Resize, axis: int, size: Size) -> Iterator[_Tap]:
    cells, weights = op.taps(axis, fixed(size), fixed(op.sizes[axis]))
    for tap in unrolled(cells.shape[1]):
        if weights[:, tap].any():
            is_copy = (weights[:, tap] == 1).all()
            yield _Tap(
                constant(cells[:, tap]), None if is_copy else compose.floats(weights[:, tap])
            )


def _run_time_taps(op: ops.Resize, axis: int, size: Size, scale: Node | None) -> Iterator[_Tap]:
    """What `Resize.taps` computes, as nodes. Half precision can't count cells, so all are fp32."""
    output, given = op.sizes[axis], op.scales[axis]
    at = compose.cast(compose.arange(output), "float32")
    scale = scale or (at.operand(given) if given else at.operand(output) / size)
    at = _positions(op, at, scale, size, output)
    if op.mode == "nearest":
        yield _Tap(_as_cells(_nearest(at, op.nearest), size), None)
        return
    radius = op.radius(given or max(smallest(output), 1) / largest(size))
    at = compose.precise(compose.reshape(at, (1, output)))
    offsets = np.array(unrolled(2 * radius))[:, None] + 1 - radius
    cells = compose.precise(compose.unary("floor", at) + offsets)
    cells, weights = _as_cells(cells, size), compose.precise(_weights(op, cells, at, scale, size))
    for tap in range(2 * radius):
        yield _Tap(
            *(compose.reshape(compose.narrow(v, 0, tap, 1), (output,)) for v in (cells, weights))
        )


def _positions(op: ops.Resize, at: Node, scale: Node, size: Size, output: Size) -> Node:
    if op.coordinates == "align_corners":
        return at * (size - 1) / maximum(output - 1, 1)
    if op.coordinates == "asymmetric":
        return at / scale
    centres = (at + 0.5) / scale
    if op.coordinates == "tf_half_pixel_for_nn":
        return centres
    if op.coordinates == "half_pixel_symmetric":
        centres = at.operand(size) / 2 * (1 - at.operand(output) / (scale * size)) + centres
    if op.coordinates == "pytorch_half_pixel" and smallest(output) <= 1:
        return (centres - 0.5) * is_positive(output - 1)
    return centres - 0.5


def _nearest(at: Node, rule: NearestRule) -> Node:
    if rule in ("floor", "ceil"):
        return compose.unary(rule, at)
    below, middle = compose.unary("floor", at), 0.5 + (TIE if rule.endswith("floor") else -TIE)
    return below + compose.holds("greater", at - below, middle)


def _as_cells(positions: Node, size: Size) -> Node:
    inside = compose.binary("min", compose.binary("max", positions, 0), size - 1)
    return compose.precise(compose.cast(inside, "int64"))


def _weights(op: ops.Resize, cells: Node, at: Node, scale: Node, size: Size) -> Node:
    d = compose.unary("abs", cells - at)
    d = d * compose.binary("min", scale, 1) if op.antialias else d
    if op.mode == "linear":
        weights = compose.unary("relu", 1 - d)
    else:
        a, d = op.cubic_a, compose.binary("min", d, 2)
        near, far = (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        weights = compose.where(compose.binary("less_equal", d, 1), near, far)
    if op.exclude_outside:
        inside = compose.holds("greater_equal", cells, 0) * compose.holds("less", cells, size)
        weights = weights * inside
    if op.antialias or op.exclude_outside:
        weights = weights / compose.reduce("sum", weights, [0])
    return weights
