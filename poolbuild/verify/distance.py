"""How far one tensor is from another."""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir.tensors import LOWEST, Array

# What a max over no cells gives in half precision, which is the highest of any runtime's.
_LOWEST_HALF = -65504


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference over the largest value. For integers, the share that differ."""
    actual, expected = np.atleast_1d(actual, expected)
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return float(np.mean(actual != expected)) if expected.size else 0.0
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    is_ordinary = np.isfinite(expected) & (expected > LOWEST)
    odd, given = expected[~is_ordinary], actual[~is_ordinary]
    agrees = (
        (given == odd)
        | (np.isnan(given) & np.isnan(odd))
        | ((odd <= LOWEST) & (given <= _LOWEST_HALF))
    )
    difference = float(np.abs(actual[is_ordinary] - expected[is_ordinary]).max(initial=0))
    if not agrees.all() or math.isnan(difference):
        return math.inf
    return difference / (float(np.abs(expected[is_ordinary]).max(initial=0)) or 1.0)
