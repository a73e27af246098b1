"""Region pooling from dense arithmetic, since its corners are known only at run time.

Both ops are separable. For each region and axis they get a weight per (bin, input cell).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.compose import (
    binary,
    clip,
    concat,
    holds,
    move_axis,
    narrow,
    precise,
    reduce,
    reshape,
    take,
    unary,
)
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import fixed
from poolbuild.ir.unrolling import unrolled
from poolbuild.passes.lower.capabilities import Capabilities

# Stands for minus infinity, and leaves room to be added to a value without overflowing.
_FAR_BELOW = -1e38


class _Weights(NamedTuple):
    """As [regions, bins, cells]: 1 where a bin uses a cell, and the weights that it may give it."""

    used: Node
    factors: tuple[Node, ...] = ()


def _images(node: Node) -> Node:
    """[regions or 1, C, H, W]: a single image is broadcast instead of copied."""
    x, _, images = node.inputs
    return x if x.shape[0] == 1 else take(x, images, 0)


def _edges(boxes: Node, axis: int) -> list[Node]:
    """The low and high edge of each box along axis 2 or 3, as [regions, 1, 1]."""
    return [reshape(narrow(boxes, 1, column, 1), (-1, 1, 1)) for column in (3 - axis, 5 - axis)]


def _max_along_width(x: Node, weights: _Weights) -> Node:
    def of_bin(table: Node, index: int) -> Node:
        return reshape(narrow(table, 1, index, 1), (table.shape[0], 1, 1, -1))

    penalty = (1 - weights.used) * _FAR_BELOW
    bins = []
    for index in unrolled(fixed(penalty.shape[1])):
        terms = [x * of_bin(factor, index) for factor in weights.factors] or [x]
        best = terms[0] if len(terms) == 1 else binary("max", *terms)
        bins.append(reduce("max", best * of_bin(weights.used, index) + of_bin(penalty, index), [3]))
    return concat(bins, 3)


def _separable_max(node: Node, rows: _Weights, columns: _Weights) -> Node:
    by_columns = move_axis(_max_along_width(_images(node), columns), 3, 2)
    pooled = move_axis(_max_along_width(by_columns, rows), 3, 2)
    has_rows, has_columns = (reduce("max", axis.used, [2]) for axis in (rows, columns))
    is_filled = has_rows * move_axis(has_columns, 2, 1)
    return pooled * reshape(is_filled, (node.shape[0], 1, *node.shape[2:]))


def masked_max(node: Node, op: ops.RoiMaxPool, target: Capabilities) -> Node:
    scaled = node.inputs[1] * op.scale
    corners = unary("sign", scaled) * unary("floor", unary("abs", scaled) + 0.5)

    def cells_in_bins(axis: int) -> _Weights:
        first, last = _edges(corners, axis)
        bins = np.arange(op.bins[axis - 2])[None, :, None]
        cells = np.arange(fixed(node.inputs[0].shape[axis]))[None, None]
        width = binary("max", last - first + 1, 1) / bins.size
        start = unary("floor", width * bins) + first
        stop = unary("ceil", width * (bins + 1)) + first
        return _Weights(holds("less_equal", start, cells) * holds("greater", stop, cells))

    return precise(_separable_max(node, cells_in_bins(2), cells_in_bins(3)), *node.inputs)


class _Samples(NamedTuple):
    """The places along one axis at which each region is sampled."""

    # As [regions, bins, samples, 1]: the clamped position, and 1 for a sample that counts.
    at: Node
    counts: Node
    # As [regions, 1, 1]: the samples per bin, those outside the image included.
    per_bin: Node
    size: int

    def tents(self) -> Node:
        """Each sample's bilinear weight on each cell, as [regions, bins, samples, cells]."""
        return unary("relu", 1 - unary("abs", self.at - np.arange(self.size)[None, None, None]))


def _samples(node: Node, op: ops.RoiAlign, axis: int) -> _Samples:
    size, bins = fixed(node.inputs[0].shape[axis]), op.bins[axis - 2]
    low, high = _edges(node.inputs[1] * op.scale, axis)
    width = (high - low if op.half_pixel else binary("max", high - low, 1)) / bins
    per_bin = width * 0 + op.samples if op.samples else unary("ceil", width)
    step = width / binary("max", per_bin, 1)
    starts = low - 0.5 * op.half_pixel + width * np.arange(bins)[None, :, None]
    if op.samples:
        turns = starts * 0 + np.arange(op.samples)[None, None]
    else:
        # Two or more samples lie over half a cell apart, so this many from the first one near
        # the image cover it, however large the box is.
        skipped = unary("relu", unary("floor", (-1 - starts) / binary("max", step, 0.5) - 0.5))
        turns = skipped * holds("greater", per_bin, 1) + np.arange(2 * size + 5)[None, None]
    at = starts + (turns + 0.5) * step
    counts = (
        holds("less", turns, per_bin)
        * holds("greater_equal", at, -1)
        * holds("less_equal", at, size)
    )
    clamped = clip(at, 0, size - 1) if size > 1 else at * 0
    return _Samples(
        reshape(clamped, (*at.shape, 1)), reshape(counts, (*at.shape, 1)), per_bin, size
    )


def average_as_two_products(node: Node, op: ops.RoiAlign, target: Capabilities) -> Node | None:
    if op.mode != "average":
        return None

    def weights(axis: int) -> Node:
        samples = _samples(node, op, axis)
        sums = reduce("sum", samples.tents() * samples.counts, [2], keep=False)
        return sums / binary("max", samples.per_bin, 1)

    x = _images(node)
    regions, channels, height, width = node.shape
    rows_of_cells = reshape(x, (x.shape[0], channels * x.shape[2], x.shape[3]))
    narrowed = apply(ops.MatMul(), rows_of_cells, move_axis(weights(3), 2, 1))
    turned = move_axis(reshape(narrowed, (regions, channels, -1, width)), 3, 2)
    columns_of_cells = reshape(turned, (regions, channels * width, -1))
    pooled = apply(ops.MatMul(), columns_of_cells, move_axis(weights(2), 2, 1))
    return precise(
        move_axis(reshape(pooled, (regions, channels, width, height)), 3, 2), *node.inputs
    )


def max_of_weighted_corners(node: Node, op: ops.RoiAlign, target: Capabilities) -> Node:
    """A cell competes with its largest weight if it is positive, else with its smallest."""
    has_zero_term = []

    def weights(axis: int) -> _Weights:
        samples = _samples(node, op, axis)
        tents = samples.tents() * samples.counts
        touches = holds("greater", tents, 0)
        largest = reduce("max", tents, [2], keep=False)
        smallest = reduce("min", tents + (1 - touches), [2], keep=False)
        # A sample outside the image or right on a cell has a corner of weight 0.
        two_corners = holds("equal", reduce("sum", touches, [3], keep=False), 2)
        has_zero_term.append(holds("less", reduce("sum", two_corners, [2]), samples.per_bin))
        return _Weights(reduce("max", touches, [2], keep=False), (largest, smallest))

    pooled = _separable_max(node, weights(2), weights(3))
    floored = binary("max", has_zero_term[0], move_axis(has_zero_term[1], 2, 1))
    floor = reshape((1 - floored) * _FAR_BELOW, (node.shape[0], 1, *node.shape[2:]))
    return precise(binary("max", pooled, floor), *node.inputs)
