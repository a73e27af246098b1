"""Searching for the scale and the zero point that round a block of 4-bit weights best."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.tensors import Array

LOWEST_LEVEL, HIGHEST_LEVEL = -8, 7
# As multiples of the scale that just leaves each weight within half a step of a level.
_TRIED = (1.1, 1.04, 1.0, 0.96, 0.92, 0.87)


def best_grids(blocks: Array, importance: Array | None, has_zero: bool) -> tuple[Array, Array]:
    """`blocks` is [rows, parts, n], and `importance` weighs its squared errors.

    Gives a scale and a zero point for each part. Without `has_zero`, those are all 0.
    """
    # Sums then run over whole arrays, which is fast, and in one order on every processor.
    values = np.ascontiguousarray(np.moveaxis(blocks, 2, 0))
    if importance is not None:
        importance = np.ascontiguousarray(np.moveaxis(importance, 2, 0))
    high, low = values.max(0, initial=0), values.min(0, initial=0)
    if has_zero:
        tightest = high / np.float32(16) - low / np.float32(16)
        exact = [high / np.float32(15) - low / np.float32(15)]
    else:
        tightest = np.maximum(high / np.float32(7.5), low / np.float32(-8.5))
        exact = [np.maximum(high / np.float32(7), low / np.float32(end)) for end in (-8, -7)]
    # Weights that were trained for 4 bits have their ends on levels.
    scales = _storable(np.stack([*exact, *(tightest * np.float32(share) for share in _TRIED)]))
    middles = np.rint((high + low) / (-2 * scales) - np.float32(0.5))
    zeros = middles.clip(LOWEST_LEVEL, HIGHEST_LEVEL) * has_zero
    errors, work = np.zeros_like(scales), np.empty_like(values)
    for scale, zero, error in zip(scales, zeros, errors, strict=True):
        steps = values / scale
        np.maximum(np.rint(steps, out=work), LOWEST_LEVEL - zero, out=work)
        np.minimum(work, HIGHEST_LEVEL - zero, out=work)
        np.square(np.subtract(work, steps, out=work), out=work)
        for squares in work if importance is None else np.multiply(work, importance, out=work):
            error += squares
    best = (errors * np.square(scales / scales[0])).argmin(0)[None]
    return np.take_along_axis(scales, best, 0)[0], np.take_along_axis(zeros, best, 0)[0]


def _storable(scales: Array) -> Array:
    """Formats store these scales as fp16, and XNNPACK reads them as bf16. Both hold these bits."""
    unit = np.float32(2.0**-24)
    scales = np.where(
        scales < 2.0**-14, np.maximum(np.ceil(scales.clip(0, 1) / unit), 1) * unit, scales
    )
    return np.asarray((scales.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
