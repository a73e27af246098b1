"""How far one tensor is from another: as a whole, and in each of its parts.

A part is one index of one axis: a channel, a row or a column. Each is measured against its own
largest value, so that class scores below 1 aren't lost beside box corners of 640.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from poolbuild.ir.tensors import LARGEST_HALF, LOWEST, Array

# A difference is put down to rounding while it is within this many times the simulated one.
MARGIN = 2


class Part(NamedTuple):
    """The error of one channel, row or column of a tensor, and which one it is."""

    # The largest difference in it over its largest value. For integers, the share that differ.
    error: float
    # None where the tensor is judged as one.
    axis: int | None = None
    position: int = 0

    def __str__(self) -> str:
        if self.axis is None or not math.isfinite(self.error):
            return f"off by {self.error:.2g}"
        return f"off by {self.error:.2g} at index {self.position} of axis {self.axis}"


class Gap:
    """The difference between two tensors of one shape.

    A NaN of the source's means that the input is outside its domain, so any value agrees with it,
    unless `nan_counts`.
    """

    def __init__(self, actual: Array, expected: Array, *, nan_counts: bool = False) -> None:
        actual, expected = np.atleast_1d(actual, expected)
        self.is_float = expected.dtype.kind == "f"
        self.size = expected.size
        if not self.is_float:
            self.differences, self.magnitudes = actual != expected, np.ones(1)
        else:
            self.differences, self.magnitudes = _measured(actual, expected, nan_counts)
        self.peak = float(self.magnitudes.max(initial=0))
        # For integers, how many differ.
        self.largest = float(
            self.differences.max(initial=0) if self.is_float else self.differences.sum()
        )

    @property
    def error(self) -> float:
        """The largest difference over the largest value. For integers, the share that differ."""
        return self.largest / ((self.peak if self.is_float else self.size) or 1.0)

    def wrong_part(self, limit: float, floor: float, noises: Iterable[Array]) -> Part | None:
        """The worst part that is further off than `limit` of its scale, `floor` and rounding.

        Each of `noises` is what rounding moved each element by in one simulated run. They are
        costly, so only as many are taken as are needed to explain the differences. Integers have
        no `limit`: each one that differs has to be one that rounding can change.
        """
        if not self.largest:
            return None
        if not self.is_float:
            return None if self.is_unsteady_beyond(0, noises) else Part(self.error)
        if math.isinf(self.largest):
            return Part(math.inf)
        shape = self.differences.shape
        axes = [axis for axis, size in enumerate(shape) if size > 1] or [0]
        differences, scales = _peaks(self.differences, axes), _peaks(self.magnitudes, axes)
        excess = differences - limit * scales - floor
        is_wrong, remaining = excess > 0, iter(noises)
        while is_wrong.any() and (noise := next(remaining, None)) is not None:
            is_wrong &= excess > MARGIN * (
                _peaks(noise.reshape(shape), axes) if noise.ndim else noise
            )
        if not is_wrong.any():
            return None
        # A part that should be zero has no scale of its own.
        errors = is_wrong * differences / np.where(scales > 0, scales, self.peak or 1)
        places = [(axis, position) for axis in axes for position in range(shape[axis])]
        return Part(float(errors.max()), *places[int(errors.argmax())])

    def is_unsteady_beyond(self, difference: float, noises: Iterable[Array]) -> bool:
        """Whether each element that is further off is one that rounding moves about as far."""
        places, remaining = np.flatnonzero(self.differences > difference), iter(noises)
        while places.size and (noise := next(remaining, None)) is not None:
            reach = MARGIN * (noise.flat[places] if noise.ndim else noise)
            places = places[self.differences.flat[places] - difference > reach]
        return not places.size


def is_same_shape(actual: Array, expected: Array) -> bool:
    """Some formats have no scalars, and give a vector of one."""
    return (actual.shape or (1,)) == (expected.shape or (1,))


def dot(a: Array, b: Array) -> float:
    """The sum of their elements' products, in double precision."""
    return float(np.einsum("i,i", a.ravel(), b.ravel(), dtype=float))


def _measured(actual: Array, expected: Array, nan_counts: bool) -> tuple[Array, Array]:
    """Each element's difference, which is infinite where one is no number, and its magnitude."""
    expected = expected.astype(np.promote_types(expected.dtype, np.float32), copy=False)
    with np.errstate(all="ignore"):
        differences, magnitudes = actual - expected, np.abs(expected)
        np.abs(differences, out=differences)
    if np.isfinite(differences.max(initial=0)) and expected.min(initial=0) > LOWEST:
        return differences, magnitudes
    is_ordinary = np.isfinite(expected) & (expected > LOWEST)
    agrees = (
        (actual == expected)
        | (np.isnan(expected) & (np.isnan(actual) | (not nan_counts)))
        # A max over no cells is the lowest float, which in half precision is this high.
        | ((expected <= LOWEST) & (actual <= -LARGEST_HALF) & (actual != np.float32(LOWEST)))
    )
    differences = np.where(is_ordinary & ~np.isnan(differences), differences, np.inf)
    return np.where(agrees, 0, differences), np.where(is_ordinary, magnitudes, 0)


def _peaks(values: Array, axes: list[int]) -> Array:
    """The largest value of each part, for one axis after another."""
    peaks, rest = [], values.reshape([values.shape[axis] for axis in axes])
    for _ in axes:
        peaks.append(rest.reshape(len(rest), -1).max(1))
        rest = rest.max(0)
    return np.concatenate(peaks).astype(np.float64)
