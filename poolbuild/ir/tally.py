"""Adding up how far one output is from its source's, over all trials."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

from poolbuild.ir.distance import Gap, dot
from poolbuild.ir.tensors import Array

# The share of an output's elements that may be outliers.
_FEW = 0.01

Trial = TypeVar("Trial")


class Tally(Generic[Trial]):
    """It is given only differences that rounding explains, and says whether they are too large.

    An output can be near zero in one trial by chance, and its rounding then looks large. So a
    trial that is beyond the tolerance is held back, and measured at the end against the output's
    largest value in any trial.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._is_float = True
        self._peak = self._held_difference = self._squared_differences = self._squared_values = 0.0
        self._elements = self._outliers = 0
        # The largest difference of an outlier that is steady in the source.
        self._unexplained = 0.0
        # The error without the elements that are beyond the tolerance.
        self.error_of_the_rest = 0.0
        # The worst trial of those that are held back.
        self.held: Trial | None = None

    def add(self, gap: Gap, trial: Trial, noises: Iterable[Array]) -> None:
        """`noises` are as for `Gap.wrong_part`."""
        self._is_float, self._peak = gap.is_float, max(self._peak, gap.peak)
        self._elements += gap.size
        error = gap.error
        if error > self._tolerance and gap.largest > self._held_difference:
            self._held_difference, self.held = gap.largest, trial
        if not gap.is_float:
            self._outliers += int(gap.largest)
        else:
            self._squared_differences += dot(gap.differences, gap.differences)
            self._squared_values += dot(gap.magnitudes, gap.magnitudes)
        if gap.is_float and error > self._tolerance:
            shares = gap.differences / np.float64(gap.peak or 1)
            self._outliers += int((shares > self._tolerance).sum())
            error = float(shares.max(initial=0, where=shares <= self._tolerance))
            if not gap.is_unsteady_beyond(self._tolerance * self._peak, noises):
                self._unexplained = max(self._unexplained, gap.largest)
        if error <= self._tolerance:
            self.error_of_the_rest = max(self.error_of_the_rest, error)

    @property
    def error(self) -> float:
        held = self._held_difference / (self._peak or 1.0) if self._is_float else self.outliers
        return max(self.error_of_the_rest, held)

    @property
    def outliers(self) -> float:
        """The share of the elements that are beyond the tolerance."""
        return self._outliers / (self._elements or 1)

    @property
    def has_only_outliers(self) -> bool:
        """Whether the output is close but for a few unsteady elements that carry little of it.

        Those are the edges of a segmentation, where a steep sigmoid turns the least rounding into
        0 for 1, in the source too. A top score is a single element as well, but carries the output.
        """
        allowed = self._tolerance * math.sqrt(self._squared_values)
        is_close = math.sqrt(self._squared_differences) <= allowed
        is_explained = self._unexplained <= self._tolerance * self._peak
        return self._is_float and is_close and is_explained and self.outliers <= _FEW
