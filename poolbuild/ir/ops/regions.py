"""Pooling over regions of interest whose corners are given at run time."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from poolbuild.ir.ops.base import (
    FIRST,
    Arrays,
    Op,
    Types,
    check_indices,
    require_float,
)
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import disagreement, mismatch
from poolbuild.ir.tensors import Array, TensorType


def _pooled_regions(inputs: Types, bins: tuple[int, int]) -> TensorType:
    x, boxes, images = inputs
    require_float([x, boxes])
    if (
        len(x.shape) != 4
        or boxes.shape[1:] != (4,)
        or images != TensorType(boxes.shape[:1], "int64")
    ):
        cause = f"regions of {list(boxes.shape)} don't suit an input of {list(x.shape)}"
        raise disagreement(cause, images.shape, boxes.shape)
    if min(bins) < 1:
        raise mismatch(f"its output size is {list(bins)}")
    return TensorType((boxes.shape[0], x.shape[1], *bins))


class RoiAlign(Op):
    """Inputs: [N, C, H, W], boxes as (x1, y1, x2, y2), and the image that each box is in.

    With `samples` 0, a bin takes one sample per input cell that it covers.
    """

    traits = declared("channels_first", "needs_a_batch", "weighted")
    value_inputs = FIRST

    mode: Literal["average", "max"]
    bins: tuple[int, int]
    samples: int
    scale: float
    half_pixel: bool

    def infer(self, inputs: Types) -> TensorType:
        return _pooled_regions(inputs, self.bins)

    def _taps(self, low: float, high: float, bins: int, size: int) -> tuple[Array, Array]:
        """The two cells under every sample and their weights, both as [bins, 2 * samples]."""
        start = low * self.scale - 0.5 * self.half_pixel
        extent = (high - low) * self.scale
        width = (extent if self.half_pixel else max(extent, 1)) / bins
        samples = self.samples or max(math.ceil(width), 0)
        at = start + width * (
            np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / (samples or 1)
        )
        inside = (at >= -1) & (at <= size)
        at = np.clip(at, 0, size - 1)
        below = np.floor(at)
        cells = np.concatenate([below, np.minimum(below + 1, size - 1)], axis=1).astype(int)
        return cells, np.concatenate([(1 + below - at) * inside, (at - below) * inside], axis=1)

    def evaluate(self, inputs: Arrays) -> Array:
        x, boxes, images = inputs
        check_indices(images, len(x))
        result = np.zeros((len(boxes), x.shape[1], *self.bins), x.dtype)
        for region, (x1, y1, x2, y2) in enumerate(boxes):
            rows, row_weights = self._taps(y1, y2, self.bins[0], x.shape[2])
            columns, column_weights = self._taps(x1, x2, self.bins[1], x.shape[3])
            if rows.size and columns.size:
                terms = x[images[region]][:, rows][..., columns]
                terms = terms * np.multiply.outer(row_weights, column_weights)
                # ONNX defines the max over the weighted corners, not over interpolated samples.
                is_max = self.mode == "max"
                result[region] = terms.max((2, 4)) if is_max else terms.mean((2, 4)) * 4
        return result


class RoiMaxPool(Op):
    """Fast R-CNN's pooling, with the inputs of RoiAlign. An empty bin gives 0."""

    traits = declared("channels_first", "needs_a_batch", "weighted")
    value_inputs = FIRST

    bins: tuple[int, int]
    scale: float

    def infer(self, inputs: Types) -> TensorType:
        return _pooled_regions(inputs, self.bins)

    def evaluate(self, inputs: Arrays) -> Array:
        x, boxes, images = inputs
        check_indices(images, len(x))
        scaled = boxes.astype(np.float32) * np.float32(self.scale)
        corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int)
        result = np.zeros((len(boxes), x.shape[1], *self.bins), x.dtype)
        for region, (x1, y1, x2, y2) in enumerate(corners):
            for row, column in np.ndindex(*self.bins):
                rows, columns = _bin(y1, y2, row, self.bins[0]), _bin(x1, x2, column, self.bins[1])
                cells = x[images[region], :, rows, columns]
                if cells.size:
                    result[region, :, row, column] = cells.max((1, 2))
        return result


def _bin(first: int, last: int, index: int, bins: int) -> slice:
    # Single precision decides which side of a whole number an edge falls on.
    width = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    start, stop = math.floor(width * np.float32(index)), math.ceil(width * np.float32(index + 1))
    return slice(max(first + start, 0), max(first + stop, 0))
