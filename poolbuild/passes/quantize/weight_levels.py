"""Rounding one tensor of weights to 8 bits or to 4."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.ops.base import row_slices
from poolbuild.ir.tensors import LARGEST_HALF, Array
from poolbuild.passes.lower.capabilities import BlockForm
from poolbuild.passes.quantize.block_scales import HIGHEST_LEVEL, LOWEST_LEVEL, best_grids

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Spread

# The input channels that share a scale in int4. Every target's kernels take this size.
BLOCK = 32


class _Levels(NamedTuple):
    """Those that a weight may take."""

    lowest: int
    highest: int
    # If not all between those, the one that stands for each.
    stand_ins: Array | None = None

    def nearest(self, steps: Array) -> Array:
        levels: Array = np.minimum(np.maximum(np.rint(steps), self.lowest), self.highest)
        if self.stand_ins is None:
            return levels
        return np.asarray(self.stand_ins[levels.astype(np.intp) - self.lowest])


def in_eight_bits(
    weights: ops.Constant,
    axis: int,
    scale_type: str = "float32",
    finest: Array | None = None,
    highest: int = 127,
    spread: Spread | None = None,
) -> ops.Quantized | None:
    """Symmetric, with a scale for each step along axis 0 or 1 that is exact in `scale_type`.

    None if a weight is no number.
    """
    if axis:
        swap = (1, 0, *range(2, weights.array.ndim))
        turned = in_eight_bits(weights.transposed(swap), 0, scale_type, finest, highest)
        return turned and turned.transposed(swap)

    def grids_of(blocks: Array, rows: slice) -> tuple[Array, int]:
        scales = np.maximum(blocks.max(2), -blocks.min(2)) / np.float32(highest)
        scales = scales if finest is None else np.maximum(scales, finest[rows, None])
        scales[scales < np.finfo(np.float32).tiny] = 1
        return _rounded_up(scales, scale_type), 0

    parts = (1,) * (weights.array.ndim - 1)
    return _quantized(weights, parts, _Levels(-highest, highest), grids_of, spread)


def in_four_bits(
    weights: ops.Constant, spread: Spread | None = None, form: BlockForm = "symmetric"
) -> ops.Quantized | None:
    """With a scale for each `BLOCK` of input channels. None if a weight is no number."""
    outputs, channels, *kernel = weights.array.shape
    parts = (channels // BLOCK, *(kernel if form == "by cell" else [1] * len(kernel)))
    by_group = (
        _blocks(spread.importance().reshape(-1, channels, *kernel), parts) if spread else None
    )

    def grids_of(blocks: Array, rows: slice) -> tuple[Array, Array]:
        importance = None
        if by_group is not None:
            importance = by_group[np.arange(outputs)[rows] * len(by_group) // outputs]
        return best_grids(blocks, importance, form == "with zero points")

    return _quantized(weights, parts, _Levels(LOWEST_LEVEL, HIGHEST_LEVEL), grids_of, spread)


def in_a_table(weights: ops.Constant, spread: Spread | None = None) -> ops.Quantized | None:
    """With 16 levels for the whole tensor. Each scale makes of those a table for some rows."""
    from poolbuild.passes.quantize import palettes

    rows = np.ascontiguousarray(weights.evaluate(())).reshape(len(weights.array), -1)
    if not np.abs(rows).max() <= LARGEST_HALF / 2:
        return None
    sharing = palettes.rows_for_a_table(rows)
    columns = spread.importance().reshape(-1, rows.shape[1]).max(0) if spread else 1
    importance = np.tile(np.ones(rows.shape[1], np.float32) * columns, sharing)
    groups = rows.reshape(len(rows) // sharing, -1)
    palette = palettes.best_palette(groups, importance)
    scales = palettes.best_scales(groups, importance, palette).repeat(sharing)[:, None]
    levels = _Levels(-palettes.HIGHEST, palettes.HIGHEST, palettes.nearest_of_levels(palette))
    parts = (1,) * (weights.array.ndim - 1)
    rounded = _quantized(weights, parts, levels, lambda _, some: (scales[some], 0), spread)
    assert rounded
    scale, zero_point = rounded.scale[::sharing], rounded.zero_point[::sharing]
    return replace(rounded, scale=scale, zero_point=zero_point, palette=palette)


def _blocks(rows: Array, parts: tuple[int, ...]) -> Array:
    """As [rows, blocks, the weights in one]. A kernel's cells are all together, or all apart."""
    cells = math.prod(parts[1:])
    split = rows.reshape(len(rows), parts[0], -1, cells).swapaxes(2, 3)
    return np.ascontiguousarray(split).reshape(len(rows), parts[0] * cells, -1)


def _rounded_up(scales: Array, dtype: str) -> Array:
    """Rounding down could put the largest weight beyond the last level."""
    with np.errstate(over="ignore"):
        stored = scales.astype(dtype)
        stored = np.where(stored < scales, np.nextafter(stored, np.inf), stored)
    return np.where(np.isfinite(stored), stored, scales).astype(np.float32)


def _quantized(
    weights: ops.Constant,
    parts: tuple[int, ...],
    allowed: _Levels,
    grids_of: Callable[[Array, slice], tuple[Array, Array | int]],
    spread: Spread | None,
) -> ops.Quantized | None:
    """`grids_of` is given some rows, each cut into `parts`. It gives their scales and zeros."""
    outputs, cells = len(weights.array), math.prod(parts[1:])
    levels = np.empty(weights.array.shape, np.int8)
    scales, zeros = (np.empty((outputs, math.prod(parts)), x) for x in (np.float32, np.int8))
    for rows in row_slices(weights.array):
        blocks = _blocks(values := weights.rows(rows).evaluate(()), parts)
        if not np.isfinite(blocks).all():
            return None
        scales[rows], zeros[rows] = grids_of(blocks, rows)
        if not spread:
            steps = blocks / scales[rows, :, None]
            steps = allowed.nearest(steps + zeros[rows, :, None] if zeros[rows].any() else steps)
            split = steps.reshape(len(steps), parts[0], cells, -1)
            levels[rows] = split.swapaxes(2, 3).reshape(values.shape)
    sizes = (outputs, *parts)
    zero_points = zeros.reshape(sizes) if zeros.any() else np.broadcast_to(np.int8(0), sizes)
    bits = 4 if allowed.highest <= HIGHEST_LEVEL else 8
    rounded = ops.Quantized(levels, scales.reshape(sizes), zero_points, bits)
    if spread:
        from poolbuild.passes.feedback.rounding import levels_with_feedback

        levels[...] = levels_with_feedback(weights, rounded, allowed.nearest, spread)
    return rounded
