"""Resizes that a target can't say, from its other resizes or from gathers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.ops.resize import TIE, NearestRule
from poolbuild.ir.sizes import Size, fixed, is_flexible, is_positive, largest, maximum, smallest
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.rewrites.unrolling import unrolled


def to_run_time_sizes(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    form = op.common_form(x.shape) if is_flexible(node.shape[2:]) else None
    if form is None:
        return None
    resized = apply(ops.DynamicResize(node.shape, form), x, compose.size_vector(node.shape[2:]))
    return resized if target.is_native(resized) else None


def row_as_image(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    if node.rank != 3:
        return None
    (x,) = node.inputs
    flat = replace(op, sizes=(*op.sizes, 1), scales=(*op.scales, None))
    resized = apply(flat, compose.reshape(x, (*x.shape, 1)))
    native = resized if target.is_native(resized) else to_run_time_sizes(resized, flat, target)
    return native and compose.reshape(native, node.shape)


class _Tap(NamedTuple):
    """For each output cell along an axis: one of the input cells that it reads, and its weight."""

    cells: Node
    # None if they are all 1.
    weights: Node | None


def as_weighted_gathers(node: Node, op: ops.Resize, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis in op.changed_axes(x.shape):
        size, output = x.shape[axis], op.sizes[axis]
        taps_of = _run_time_taps if is_flexible([size, output]) else _constant_taps
        terms = []
        for cells, weights in taps_of(op, axis, size):
            taken = compose.take(x, cells, axis)
            terms.append(taken * compose.along_axis(weights, axis, x.rank) if weights else taken)
        x = functools.reduce(operator.add, terms)
    return x


def _constant_taps(op: ops.Resize, axis: int, size: Size) -> Iterator[_Tap]:
    cells, weights = op.taps(axis, fixed(size), fixed(op.sizes[axis]))
    for tap in unrolled(cells.shape[1]):
        if weights[:, tap].any():
            is_copy = (weights[:, tap] == 1).all()
            yield _Tap(
                constant(cells[:, tap]), None if is_copy else compose.floats(weights[:, tap])
            )


def _run_time_taps(op: ops.Resize, axis: int, size: Size) -> Iterator[_Tap]:
    """What `Resize.taps` computes, as nodes. Half precision can't count cells, so all are fp32."""
    output, given = op.sizes[axis], op.scales[axis]
    at = compose.cast(compose.arange(output), "float32")
    scale = at.operand(given) if given else at.operand(output) / size
    at = _positions(op, at, scale, size, output)
    if op.mode == "nearest":
        yield _Tap(_as_cells(_nearest(at, op.nearest), size), None)
        return
    radius = op.radius(given or smallest(output) / largest(size))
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
    if op.coordinates == "pytorch_half_pixel" and smallest(output) == 1:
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
