"""Choosing 16 of the 8-bit levels for a look-up table, and a scale for each row to suit them."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.ops.base import row_slices
from poolbuild.ir.tensors import Array

HIGHEST = 127
_LEVELS = np.arange(-HIGHEST, HIGHEST + 1)
_ENTRIES, _TURNS = 16, 30
# As multiples of the scale that puts a row's largest weight on the highest level.
_TRIED = (1.3, 1.15, 1.0, 0.88, 0.76, 0.64, 0.5)


def best_palette(weights: ops.Constant, importance: Array | None) -> Array:
    """Lloyd's algorithm, over the levels of all rows. `importance` is [groups, a row's length]."""
    masses = np.zeros(len(_LEVELS))
    for rows in row_slices(weights.array):
        values = np.nan_to_num(weights.rows(rows).evaluate(()))
        values = values.reshape(len(values), -1)
        steps = _peaks(values) / np.float32(HIGHEST)
        shares = np.square(steps, dtype=float) * (1 if importance is None else importance.mean(0))
        shares = np.broadcast_to(shares, values.shape)
        masses += np.bincount(_places(values / steps).ravel(), shares.ravel(), len(_LEVELS))
    # The best density of entries goes with the cube root of the values'. This root is near that.
    spread = np.cumsum(np.sqrt(np.sqrt(masses / (masses.max() or 1))) + 1e-6)
    palette = _LEVELS[np.searchsorted(spread, (np.arange(_ENTRIES) + 0.5) / _ENTRIES * spread[-1])]
    for _ in range(_TURNS):
        cells = _nearest_entries(palette)
        mass, moment = (np.bincount(cells, x, _ENTRIES) for x in (masses, masses * _LEVELS))
        palette = np.sort(np.where(mass > 0, np.rint(moment / np.where(mass, mass, 1)), palette))
    return palette.astype(np.int8)


def best_scales(rows: Array, importance: Array | None, palette: Array) -> Array:
    """For `rows` of [outputs, 1, n]. The scales are exact in fp16."""
    tightest = _peaks(rows) / np.float32(HIGHEST)
    tried = np.stack([tightest * np.float32(share) for share in _TRIED])
    scales = tried.clip(2.0**-24, 2.0**15).astype(np.float16).astype(np.float32)
    squares = (np.square(rows - on_palette(rows / x, palette) * x) for x in scales)
    errors = [(x if importance is None else x * importance).sum(2, float) for x in squares]
    return np.take_along_axis(scales[..., 0], np.argmin(errors, 0)[None], 0)[0]


def on_palette(levels: Array, palette: Array) -> Array:
    """The entries that are nearest."""
    return np.asarray(nearest_of_levels(palette)[_places(levels)])


def nearest_of_levels(palette: Array) -> Array:
    """The entry for each level, from the lowest."""
    return np.asarray(palette[_nearest_entries(palette)])


def _nearest_entries(palette: Array) -> Array:
    return np.searchsorted(palette[:-1] / 2 + palette[1:] / 2, _LEVELS)


def _places(levels: Array) -> Array:
    return np.asarray(np.rint(levels).clip(-HIGHEST, HIGHEST) + HIGHEST, np.intp)


def _peaks(rows: Array) -> Array:
    return np.asarray(np.maximum(np.abs(rows).max(-1, keepdims=True), np.float32(1e-30)))
