"""Counting a tensor's values over many samples, and choosing the range of its grid from them.

The bins are the floats themselves, cut to their leading bits. So they needn't be known in advance,
and counts add up to the same totals in any order.
"""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from poolbuild.ir.tensors import Array

# A bin is a sign, an exponent and this many more bits, so it is up to 3% wide.
_FRACTION_BITS = 5
_SHIFT = 23 - _FRACTION_BITS
_BINS_OF_ONE_SIGN = 1 << (8 + _FRACTION_BITS)
# The bins below a tensor's largest value that matter: 8 doublings, one for each bit of a level.
_BINS_TRIED = 8 << _FRACTION_BITS
# The ends of a range are rounded to this many bits, which hides the last bits of the arithmetic.
_RANGE_BITS = 12
# A tensor that never gets larger than this is zero, but for rounding.
_NEGLIGIBLE = 1e-12


class Histogram:
    """How often a tensor had values of each size, in memory that doesn't grow."""

    def __init__(self) -> None:
        self._counts = np.zeros(2 * _BINS_OF_ONE_SIGN, np.int64)
        self._low = self._high = 0.0
        # The bins of each sample's two ends. Those of the low ends are counted down from -1.
        self._ends = Counter[int]()

    @classmethod
    def of(cls, values: Array) -> Histogram:
        histogram = cls()
        with np.errstate(over="ignore"):
            floats = np.ravel(values, "K").astype(np.float32)
        histogram._counts += np.bincount(
            floats.view(np.uint32) >> _SHIFT, None, 2 * _BINS_OF_ONE_SIGN
        )
        histogram._low, histogram._high = float(floats.min(initial=0)), float(floats.max(initial=0))
        if not histogram.is_finite:
            histogram._high = math.inf
        histogram._ends.update([_bin_of(histogram._high), -1 - _bin_of(abs(histogram._low))])
        return histogram

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self._high - self._low)

    def add(self, other: Histogram) -> None:
        self._counts += other._counts
        self._ends += other._ends
        self._low, self._high = min(self._low, other._low), max(self._high, other._high)

    def whole_range(self) -> tuple[float, float]:
        return rounded_range(self._low, self._high)

    def roomy_range(self) -> tuple[float, float]:
        """Other inputs may pass the samples' ends by as much as those pass a usual sample's."""
        bins = sorted(self._ends.elements())
        # The outer edges of those bins, so that ends which never vary get no room.
        edges = np.array([-bins[len(bins) // 4], bins[-1 - len(bins) // 4] + 1], np.uint32)
        below, above = (edges << _SHIFT).view(np.float32).tolist()
        low, high = self._low + min(self._low + below, 0), self._high + max(self._high - above, 0)
        return rounded_range(low, high)

    def best_range(self) -> tuple[float, float]:
        """The range with the least squared error. A narrower one clips more, but is finer."""
        low, high = self.whole_range()
        if low == high:
            return low, high
        positive, negative = self._counts.reshape(2, -1)
        # Zeros, as a ReLU gives them, lie on every grid. Values far below one step hardly move.
        least = _bin_of(high - low) - 2 * _BINS_TRIED
        rounded = int(positive[max(least, 1) :].sum() + negative[max(least, 1) :].sum())
        highs, above = _clipping_costs(positive, high)
        lows, below = _clipping_costs(negative, -low)
        steps = (highs[:, None] + lows) / 255
        costs = above[:, None] + below + steps * steps * (rounded / 12)
        best_high, best_low = np.unravel_index(costs.argmin(), costs.shape)
        return rounded_range(-float(lows[best_low]), float(highs[best_high]))


def rounded_range(low: float, high: float) -> tuple[float, float]:
    if high - low < _NEGLIGIBLE:
        return 0.0, 0.0
    unit = math.ldexp(1, math.frexp(high - low)[1] - _RANGE_BITS)
    return round(low / unit) * unit, round(high / unit) * unit


def _bin_of(magnitude: float) -> int:
    return int(np.float32(magnitude).view(np.uint32)) >> _SHIFT


def _clipping_costs(counts: Array, peak: float) -> tuple[Array, Array]:
    """For values of one sign: the ends to try, from `peak` down, and what each clips away."""
    if not peak:
        return np.zeros(1), np.zeros(1)
    top = _bin_of(peak)
    bins = np.arange(top, max(top - _BINS_TRIED, 0), -1, dtype=np.uint32)
    edges = np.append(peak, (bins << _SHIFT).view(np.float32))
    middles = (edges[:-1] + edges[1:]) / 2
    beyond = np.maximum(middles - edges[:, None], 0)
    # A running sum adds in one order on every processor, which a plain sum doesn't promise.
    return edges, np.cumsum(beyond * beyond * counts[bins], 1)[:, -1]
