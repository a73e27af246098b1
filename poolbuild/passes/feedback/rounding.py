"""Rounding one column of weights after another, the one with the largest inputs first.

With E for the weights' errors and L for the factor, a layer's squared error is that of E @ L. Each
column of that depends only on the columns rounded so far, so each weight can cancel their errors.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.ops.quantization import repeated
from poolbuild.ir.tensors import Array
from poolbuild.passes.feedback.statistics import Spread

_PANEL = 48
# An error is a whole number, of which a row's largest step is this many. With up to 2^9 steps, a
# factor of 2^15 and 2^11 terms, a sum stays within a double's 53 bits.
_FINENESS = 2.0**18
# The weights that are rounded at a time.
_BATCH = 1 << 21


def levels_with_feedback(
    weights: ops.Constant, grids: ops.Quantized, nearest: Callable[[Array], Array], spread: Spread
) -> Array:
    """On the scales and zero points of `grids`. `nearest` rounds to the levels that there are."""
    outputs, length = len(weights.array), weights.array[0].size
    groups, levels = spread.sizes.size // length, np.empty(weights.array.shape, np.int8)
    step = outputs if groups > 1 else max(_BATCH // length, 1)
    for rows in (slice(start, start + step) for start in range(0, outputs, step)):
        values, own = weights.rows(rows).evaluate(()), grids.rows(rows)
        steps, zeros = (repeated(x, values.shape) for x in (own.scale, own.zero_point))
        levels[rows] = _rounded(values / steps + zeros, steps, nearest, spread, groups)
    return levels


def _rounded(
    unrounded: Array, steps: Array, nearest: Callable[[Array], Array], spread: Spread, groups: int
) -> Array:
    parts, length = spread.sizes.shape
    pieces, order = parts // groups, spread.order
    each_part = np.arange(parts)[:, None]

    def by_column(array: Array) -> Array:
        turned = array.reshape(groups, -1, pieces, length).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(turned).reshape(parts, length, -1)[each_part, order]

    exact = by_column(unrounded)
    # What one level of each weight adds to its layer's result.
    worths = by_column(steps) * spread.sizes[each_part, order][:, :, None].astype(float)
    worths *= _FINENESS / worths.max(1, keepdims=True)
    levels, errors = np.empty(exact.shape, np.int8), np.zeros(exact.shape)
    for end in range(length, 0, -_PANEL):
        start = max(end - _PANEL, 0)
        factor = spread.factor[:, start:, start:end].swapaxes(1, 2).astype(float, order="C")
        carried = factor[:, :, end - start :] @ errors[:, end:]
        shares = 1 / (worths[:, start:end] * factor.diagonal(0, 1, 2)[:, :, None])
        for row, at in reversed(list(enumerate(range(start, end)))):
            near = factor[:, row, None, row + 1 : end - start] @ errors[:, at + 1 : end]
            wanted = (near[:, 0] + carried[:, row]) * shares[:, row] + exact[:, at]
            levels[:, at] = level = nearest(wanted)
            errors[:, at] = np.rint((exact[:, at] - level) * worths[:, at])
    levels[each_part, order] = levels.copy()
    turned = levels.reshape(groups, pieces, length, -1).transpose(0, 3, 1, 2)
    return turned.reshape(unrounded.shape)
