"""The computations that both Core ML formats share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from poolbuild.verify import kernels

Pads = Sequence[tuple[int, int]]


def same_padding(sizes: Any, spans: Any, strides: Any, *, lower: bool = False) -> Pads:
    pads = []
    for size, span, stride in zip(sizes, spans, strides, strict=True):
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        small, large = total // 2, total - total // 2
        pads.append((large, small) if lower else (small, large))
    return pads


def spans_of(kernel: Any, dilations: Any) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]


def _folded(combine: Any, x: Any, kernel: Any, strides: Any, pads: Pads, fill: float) -> Any:
    """Combines the cells of each window, one axis after another."""
    if any(map(any, pads)):
        x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    for axis, (span, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        windows: Any = sliding_window_view(x, int(span), axis)
        cells = np.moveaxis(windows[*[slice(None)] * axis, ::stride], -1, 0)
        x = cells[0].astype(np.float64 if combine is np.add else x.dtype, order="C")
        for cell in cells[1:]:
            combine(x, cell, out=x)
    return x


def pool(kind: str, x: Any, kernel: Any, strides: Any, pads: Pads, *, real_cells: bool) -> Any:
    """Rounds down. An average divides by its real cells, or else by the whole kernel."""
    if kind == "max":
        return _folded(np.maximum, x, kernel, strides, pads, -np.inf)
    if kind == "l2":
        return np.sqrt(_folded(np.add, x * x, kernel, strides, pads, 0))
    sums = _folded(np.add, x, kernel, strides, pads, 0)
    if real_cells:
        return sums / _folded(np.add, np.ones_like(x[:1, :1]), kernel, strides, pads, 0)
    return sums / math.prod(kernel)


def add_bias(x: Any, bias: Any) -> Any:
    return x if bias is None else x + per_channel(bias, x)


def per_channel(vector: Any, x: Any) -> Any:
    return np.reshape(vector, (-1,) + (1,) * (x.ndim - 2))


def conv(
    op: str, x: Any, weight: Any, bias: Any, strides: Any, dilations: Any, pads: Pads, groups: Any
) -> Any:
    """`op` is Conv, or ConvTranspose, whose `weight` is [inputs, outputs / groups, *kernel]."""
    return kernels.convolved(
        op,
        *(each for each in (x, weight, bias) if each is not None),
        group=int(groups),
        strides=tuple(map(int, strides)),
        dilations=tuple(map(int, dilations)),
        pads=tuple(int(pair[side]) for side in (0, 1) for pair in pads),
    )


def lrn(x: Any, size: int, alpha: float, beta: float, k: float) -> Any:
    pads = [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - 2)
    sums = sliding_window_view(np.pad(x * x, pads), size, 1).sum(-1)
    return x / (k + alpha / size * sums) ** beta


def softmax(x: Any, axis: int) -> Any:
    raised = x - x.max(axis, keepdims=True)
    np.exp(raised, out=raised)
    return np.divide(raised, raised.sum(axis, keepdims=True), out=raised)


def erf(x: Any) -> Any:
    return kernels.kernel("Erf", x)


def _gelu(x: Any) -> Any:
    return kernels.kernel("Gelu", x)


def _gelu_by_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


GELUS = {"EXACT": _gelu, "TANH_APPROXIMATION": _gelu_by_tanh}


def standardize(x: Any, axes: Any, epsilon: float) -> Any:
    axes = tuple(axes)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def bilinear(x: Any, sizes: Sequence[int], mode: str) -> Any:
    """Resize the last two axes, on one of the grids that `resize_bilinear` documents."""
    for axis, out in zip((-2, -1), sizes, strict=True):
        size, steps = x.shape[axis], np.arange(out)
        grid = {
            "STRICT_ALIGN_CORNERS": steps * (size - 1) / max(out - 1, 1),
            "DEFAULT": steps * size / out,
            "UNALIGN_CORNERS": (steps + 0.5) * size / out - 0.5,
        }[mode].clip(0, size - 1)
        below = grid.astype(int)
        share = (grid - below).astype(x.dtype).reshape((-1, 1) if axis == -2 else -1)
        above = np.minimum(below + 1, size - 1)
        lower, x = x.take(below, axis), x.take(above, axis)
        lower *= 1 - share
        x *= share
        x += lower
    return x


def depth_to_space(x: Any, block: int, *, shuffle: bool) -> Any:
    depth = x.shape[1] // block**2
    result = np.empty((len(x), depth, x.shape[2] * block, x.shape[3] * block), x.dtype)
    for cell, (row, column) in enumerate(np.ndindex(block, block)):
        planes = x[:, cell :: block**2] if shuffle else x[:, cell * depth : (cell + 1) * depth]
        result[:, :, row::block, column::block] = planes
    return result


def scatter(data: Any, indices: Any, updates: Any, axis: int) -> Any:
    result = data.copy()
    np.put_along_axis(result, indices.astype(np.int64), updates, axis)
    return result


def sliced(x: Any, begin: Any, end: Any, stride: Any, begin_mask: Any, end_mask: Any) -> Any:
    picks = zip(begin, end, stride, begin_mask, end_mask, strict=True)
    return x[
        tuple(slice(None if bm else int(b), None if em else int(e), s) for b, e, s, bm, em in picks)
    ]
