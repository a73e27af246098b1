"""Symmetric int8 quantisation of weights, with a scale per output channel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.ir import ops
from poolbuild.ir.tensors import Array

_LEVELS = 127
_BLOCK_ELEMENTS = 1 << 17


class Quantized(NamedTuple):
    """The weights are `values * scales`, with the scales along the quantised axis."""

    scales: Array
    values: Payload


def _row_blocks(weights: ops.Constant) -> Iterator[tuple[slice, Array]]:
    array, scale = weights.array, weights.scale
    step = max(_BLOCK_ELEMENTS * len(array) // array.size, 1)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        part = scale if scale is None or len(scale) == 1 else scale[rows]
        yield rows, ops.Constant(array[rows], part).evaluate(())


def quantize(weights: ops.Constant, axis: int, scale_dtype: str = "float32") -> Quantized:
    """The scales are exact in `scale_dtype`."""
    shape = weights.array.shape
    others = tuple(other for other in range(len(shape)) if other != axis)
    peaks = np.zeros(shape[axis], np.float32)
    for rows, block in _row_blocks(weights):
        channels = rows if axis == 0 else slice(None)
        peaks[channels] = np.maximum(peaks[channels], np.abs(block).max(others))
    scales = peaks / np.float32(_LEVELS)
    scales[scales < np.finfo(np.float32).tiny] = 1
    stored = scales.astype(scale_dtype)
    # Rounded up, or the largest weight could land beyond the last level.
    scales = np.where(stored < scales, np.nextafter(stored, np.inf), stored).astype(np.float32)

    def blocks() -> Iterator[Array]:
        for rows, block in _row_blocks(weights):
            steps = np.expand_dims(scales[rows] if axis == 0 else scales, others)
            yield np.rint(block / steps).astype(np.int8, order="C").reshape(-1)

    return Quantized(scales, Payload(weights.array.size, blocks))
