"""Rounding one tensor of weights to 8 bits or to 4."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.ops.base import row_slices
from poolbuild.ir.tensors import Array
from poolbuild.passes.quantize.block_scales import HIGHEST_LEVEL, LOWEST_LEVEL, best_grids

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Spread

# The input channels that share a scale in int4. Every target's kernels take this size.
BLOCK = 32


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

    return _quantized(weights, 1, (-highest, highest), grids_of, spread)


def in_four_bits(
    weights: ops.Constant, spread: Spread | None = None, *, has_zero_points: bool = False
) -> ops.Quantized | None:
    """With a scale for each `BLOCK` of input channels. None if a weight is no number."""
    outputs, parts = len(weights.array), weights.array.shape[1] // BLOCK
    by_group = spread and spread.importance().reshape(-1, parts, weights.array[0].size // parts)

    def grids_of(blocks: Array, rows: slice) -> tuple[Array, Array]:
        if by_group is None:
            return best_grids(blocks, None, has_zero_points)
        groups = np.arange(outputs)[rows] * len(by_group) // outputs
        return best_grids(blocks, by_group[groups], has_zero_points)

    return _quantized(weights, parts, (LOWEST_LEVEL, HIGHEST_LEVEL), grids_of, spread)


def _rounded_up(scales: Array, dtype: str) -> Array:
    """Rounding down could put the largest weight beyond the last level."""
    with np.errstate(over="ignore"):
        stored = scales.astype(dtype)
        stored = np.where(stored < scales, np.nextafter(stored, np.inf), stored)
    return np.where(np.isfinite(stored), stored, scales).astype(np.float32)


def _quantized(
    weights: ops.Constant,
    parts: int,
    ends: tuple[int, int],
    grids_of: Callable[[Array, slice], tuple[Array, Array | int]],
    spread: Spread | None,
) -> ops.Quantized | None:
    """`grids_of` is given some rows, each cut into `parts`. It gives their scales and zeros."""
    shape = weights.array.shape
    levels, scales = np.empty(shape, np.int8), np.empty((shape[0], parts), np.float32)
    zeros = np.empty(scales.shape, np.int8)
    for rows in row_slices(weights.array):
        values = weights.rows(rows).evaluate(())
        blocks = np.ascontiguousarray(values).reshape(len(values), parts, -1)
        if not np.isfinite(blocks).all():
            return None
        scales[rows], zeros[rows] = grids_of(blocks, rows)
        if not spread:
            steps = np.rint(blocks / scales[rows, :, None])
            steps = steps + zeros[rows, :, None] if zeros[rows].any() else steps
            levels[rows] = steps.clip(*ends).reshape(values.shape)
    sizes = (shape[0], parts, *[1] * len(shape[2:]))
    zero_points = zeros.reshape(sizes) if zeros.any() else np.broadcast_to(np.int8(0), sizes)
    bits = 4 if ends[1] <= HIGHEST_LEVEL else 8
    rounded = ops.Quantized(levels, scales.reshape(sizes), zero_points, bits)
    if spread:
        from poolbuild.passes.feedback.rounding import levels_with_feedback

        levels[...] = levels_with_feedback(weights, rounded, ends, spread)
    return rounded
