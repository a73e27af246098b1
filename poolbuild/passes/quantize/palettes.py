"""Choosing 16 of the 8-bit levels for a look-up table, and the scales that suit them."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.ops.base import row_slices
from poolbuild.ir.tensors import Array

HIGHEST = 127
_LEVELS = np.arange(-HIGHEST, HIGHEST + 1)
_ENTRIES, _TURNS = 16, 30
# The rows that may share a table, if the largest has no more than so many times their mean square.
_SHARING, _MOST_UNEVEN = 8, 2
# As multiples of the scale that puts a group's largest weight on the highest level.
_TRIED = (1.3, 1.15, 1.0, 0.88, 0.76, 0.64, 0.5)


def rows_for_a_table(rows: Array) -> int:
    """Apple's presets share one between 8, which suits only rows of about one size."""
    if len(rows) % _SHARING:
        return 1
    squares = np.square(rows).sum(1, float).reshape(-1, _SHARING)
    return _SHARING if squares.max(1).sum() <= _MOST_UNEVEN * squares.mean(1).sum() else 1


def best_palette(groups: Array, importance: Array) -> Array:
    """Lloyd's algorithm. Each of `groups` has a scale, and `importance` weighs its errors."""
    masses = np.zeros(len(_LEVELS))
    for some in row_slices(groups):
        steps = _peaks(groups[some]) / np.float32(HIGHEST)
        shares = np.square(steps, dtype=float) * importance
        masses += np.bincount(_places(groups[some] / steps).ravel(), shares.ravel(), len(_LEVELS))
    # The best density of entries goes with the cube root of the values'. This root is near that.
    spread = np.cumsum(np.sqrt(np.sqrt(masses / (masses.max() or 1))) + 1e-6)
    palette = _LEVELS[np.searchsorted(spread, (np.arange(_ENTRIES) + 0.5) / _ENTRIES * spread[-1])]
    for _ in range(_TURNS):
        cells = _nearest_entries(palette)
        mass, moment = (np.bincount(cells, x, _ENTRIES) for x in (masses, masses * _LEVELS))
        palette = np.sort(np.where(mass > 0, np.rint(moment / np.where(mass, mass, 1)), palette))
    return np.asarray(palette, np.int8)


def best_scales(groups: Array, importance: Array, palette: Array) -> Array:
    scales, nearest = np.empty(len(groups), np.float32), nearest_of_levels(palette)
    for some in row_slices(groups):
        values = groups[some]
        tried = np.stack([_peaks(values) * np.float32(share / HIGHEST) for share in _TRIED])
        squares = (np.square(values - nearest[_places(values / x)] * x) for x in tried)
        best = np.argmin([(x * importance).sum(1, float) for x in squares], 0)
        scales[some] = tried[best, np.arange(len(values)), 0]
    return scales


def nearest_of_levels(palette: Array) -> Array:
    """The entry for each level, from the lowest."""
    return np.asarray(palette[_nearest_entries(palette)])


def _nearest_entries(palette: Array) -> Array:
    return np.searchsorted(palette[:-1] / 2 + palette[1:] / 2, _LEVELS)


def _places(levels: Array) -> Array:
    return np.asarray(np.rint(levels).clip(-HIGHEST, HIGHEST) + HIGHEST, np.intp)


def _peaks(rows: Array) -> Array:
    return np.asarray(np.maximum(np.abs(rows).max(-1, keepdims=True), np.float32(1e-30)))
