"""Folding the ops that only move a quantised constant's elements, so that it stays quantised."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.ops.quantization import repeated
from poolbuild.ir.tensors import Array


def moved_levels(
    op: ops.Op, values: ops.Quantized, others: Sequence[ops.Constant]
) -> ops.Quantized | None:
    """`op` applied to `values` and its `others` inputs, or None if that takes arithmetic."""
    is_zero_pad = isinstance(op, ops.Pad) and (op.mode, op.value) == ("constant", 0)
    if not (is_zero_pad or isinstance(op, ops.Reshape | ops.Slice | ops.Gather | ops.Tile)):
        return None
    rest = [other.evaluate(()) for other in others]
    levels = op.evaluate([values.array, *rest])
    # The op also moves a label for each element, which says whose scale it has.
    labels = np.arange(values.scale.size, dtype=np.int32).reshape(values.scale.shape)
    if isinstance(op, ops.Reshape) and _long_axes(levels) == _long_axes(values.array):
        sizes = (n for n, full in zip(labels.shape, values.array.shape, strict=True) if full > 1)
        labels = labels.reshape([next(sizes) if full > 1 else 1 for full in levels.shape])
    elif isinstance(op, ops.Pad):
        labels = replace(op, mode="edge").evaluate([repeated(labels, values.array.shape)])
        is_real = op.evaluate([np.ones(values.array.shape, np.int8)])
        levels = np.where(is_real, levels, values.zero_point.reshape(-1)[labels])
        labels = _one_per_block(labels)
    else:
        labels = _one_per_block(op.evaluate([repeated(labels, values.array.shape), *rest]))
    scale, zero_point = (
        np.asarray(x.reshape(-1)[labels]) for x in (values.scale, values.zero_point)
    )
    return replace(values, array=levels, scale=scale, zero_point=zero_point)


def _long_axes(array: Array) -> list[int]:
    return [size for size in array.shape if size > 1]


def _one_per_block(labels: Array) -> Array:
    """Cuts each axis into the longest equal parts within which no label changes."""
    for axis in reversed(range(labels.ndim)):
        others = tuple(other for other in range(labels.ndim) if other != axis)
        changes = np.flatnonzero(np.diff(labels, axis=axis).any(others)) + 1
        block = int(np.gcd.reduce([labels.shape[axis], *changes]))
        labels = labels.take(range(0, labels.shape[axis], block), axis)
    return labels
