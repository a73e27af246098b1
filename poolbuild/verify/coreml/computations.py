"""The computations that both Core ML formats share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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


def _windows(x: Any, spans: Any, strides: Any, pads: Pads, fill: float) -> Any:
    """[N, C, *outputs, *spans]"""
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    view: Any = sliding_window_view(padded, tuple(spans), tuple(range(2, x.ndim)))
    return view[:, :, *(slice(None, None, stride) for stride in strides)]


def pool(kind: str, x: Any, kernel: Any, strides: Any, pads: Pads, *, real_cells: bool) -> Any:
    """Rounds down. An average divides by its real cells, or else by the whole kernel."""
    cells = tuple(range(-len(kernel), 0))
    if kind == "max":
        return _windows(x, kernel, strides, pads, -np.inf).max(cells)
    if kind == "l2":
        return np.sqrt(_windows(x * x, kernel, strides, pads, 0).sum(cells, np.float64))
    sums = _windows(x, kernel, strides, pads, 0).sum(cells, np.float64)
    if real_cells:
        return sums / _windows(np.ones_like(x[:1, :1]), kernel, strides, pads, 0).sum(cells)
    return sums / math.prod(kernel)


def add_bias(x: Any, bias: Any) -> Any:
    return x if bias is None else x + per_channel(bias, x)


def per_channel(vector: Any, x: Any) -> Any:
    return np.reshape(vector, (-1,) + (1,) * (x.ndim - 2))


def conv(x: Any, weight: Any, strides: Any, dilations: Any, pads: Pads, groups: int) -> Any:
    rank = x.ndim - 2
    if x.shape[1] != weight.shape[1] * groups:
        raise ValueError(f"weights of {weight.shape} don't suit an input of {x.shape}")
    patches = _windows(x, spans_of(weight.shape[2:], dilations), strides, pads, 0)
    patches = patches[..., *(slice(None, None, dilation) for dilation in dilations)]
    sizes = patches.shape[2 : 2 + rank]
    patches = np.moveaxis(patches, range(2, 2 + rank), range(-rank, 0))
    matrices = weight.reshape(groups, len(weight) // groups, -1)
    results = [matrices @ image.reshape(groups, -1, math.prod(sizes)) for image in patches]
    return np.stack(results).reshape(len(x), len(weight), *sizes)


def conv_transpose(
    x: Any, weight: Any, strides: Any, dilations: Any, pads: Pads, groups: int
) -> Any:
    """`weight` is [inputs, outputs / groups, *kernel]."""
    sizes = [(size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides, strict=True)]
    spread = np.zeros((*x.shape[:2], *sizes), x.dtype)
    spread[:, :, *(slice(None, None, stride) for stride in strides)] = x
    mirrored = np.flip(weight, tuple(range(2, weight.ndim)))
    mirrored = mirrored.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    mirrored = mirrored.reshape(-1, *mirrored.shape[2:])
    full = [(span - 1, span - 1) for span in spans_of(weight.shape[2:], dilations)]
    result = conv(spread, mirrored, [1] * len(sizes), dilations, full, groups)
    return result[:, :, *(slice(before, -after or None) for before, after in pads)]


def lrn(x: Any, size: int, alpha: float, beta: float, k: float) -> Any:
    pads = [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - 2)
    sums = sliding_window_view(np.pad(x * x, pads), size, 1).sum(-1)
    return x / (k + alpha / size * sums) ** beta


def softmax(x: Any, axis: int) -> Any:
    raised = np.exp(x - x.max(axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)


def erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def gelu_by_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


GELUS = {"EXACT": gelu, "TANH_APPROXIMATION": gelu_by_tanh}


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
        share = (grid - below).reshape((-1, 1) if axis == -2 else -1)
        above = np.minimum(below + 1, size - 1)
        x = x.take(below, axis) * (1 - share) + x.take(above, axis) * share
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
