"""Running one case on one back end, and saying what became of it."""

from typing import NamedTuple

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError

# A value beyond this is a mask or a large integer, and buys its neighbours no tolerance.
_MODERATE = 2.0**20
HALF_TOLERANCE = 1e-2
# In half precision, any value beyond this will do for an infinity or for the lowest float.
_MASK_IN_HALF = 3e4


class Trial(NamedTuple):
    """A saved source, and what it must compute."""

    path: object
    # Pairs of inputs and outputs, both by name.
    runs: list
    # As `Artifact` takes them.
    options: dict = {}  # noqa: RUF012
    # Of the largest moderate value in an output, or of `scale` if that is more.
    tolerance: float = 2e-4
    scale: float = 0
    # By how much an integer may differ, where it is a level of a grid.
    levels: int = 0


class Outcome(NamedTuple):
    """Right, unless one of these says why not."""

    wrong: str = ""
    refused: str = ""


def outcome_of(trial, back_end, folder):
    try:
        run = back_end.load(trial.path, folder, trial.options)
    except ModelError as error:
        return Outcome(refused=str(error))
    for inputs, expected in trial.runs:
        try:
            actual = run(inputs)
        except (RuntimeFailedError, ModelError) as error:
            return Outcome(wrong=f"it fails as it runs: {error}")
        for name, value in expected.items():
            found, tolerance = actual[name], trial.tolerance
            if back_end.is_half:
                found, tolerance = _with_masks_of(value, found), max(tolerance, HALF_TOLERANCE)
            if fault := difference(found, value, tolerance, trial.scale, trial.levels):
                return Outcome(wrong=f"{name}: {fault}")
    return Outcome()


def _with_masks_of(expected, actual):
    actual, expected = np.atleast_1d(actual, expected)
    if expected.dtype.kind != "f" or actual.shape != expected.shape:
        return actual
    is_mask = np.isinf(expected) | (abs(expected) > np.float32(1e37))
    return np.where(is_mask & (actual * np.sign(expected) > _MASK_IN_HALF), expected, actual)


def difference(actual, expected, tolerance, scale=0, levels=0):
    """Integers, infinities and NaN must be equal. Some formats make a scalar a vector."""
    actual, expected = np.atleast_1d(actual, expected)
    if actual.shape != expected.shape:
        return f"its shape is {actual.shape}, and should be {expected.shape}"
    if expected.dtype.kind == "f":
        actual, expected = actual.astype(float), expected.astype(float)
        peak = np.abs(expected[np.abs(expected) < _MODERATE]).max(initial=scale)
        relative = np.where(np.abs(expected) < _MODERATE, 0, tolerance)
        is_right = np.isclose(actual, expected, relative, tolerance * peak + 1e-7, equal_nan=True)
    elif levels:
        is_right = np.abs(actual.astype(int) - expected) <= levels
    else:
        is_right = actual == expected
    if is_right.all():
        return ""
    first = tuple(np.argwhere(~is_right)[0].tolist())
    wrong = f"{np.sum(~is_right)} of {is_right.size} are wrong"
    return f"{wrong}, first {actual[first]} at {first} for {expected[first]}"
