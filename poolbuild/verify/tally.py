"""Adding up how far one output is from its source's, over all trials."""

from __future__ import annotations

from poolbuild.verify.distance import Gap
from poolbuild.verify.trials import Trial


class Tally:
    """An output can be near zero in one trial by chance, and its rounding then looks large.

    So a trial that is beyond the tolerance, though no part of it is wrong, is held back. It is
    measured at the end, against the output's largest value in any trial.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._accepted = self._peak = self._held_difference = 0.0
        self._differing = self._compared = 0.0
        # The worst trial of those that are held back.
        self.held: Trial | None = None

    def add(self, gap: Gap, trial: Trial) -> None:
        self._peak = max(self._peak, gap.peak)
        if not gap.is_float:
            self._differing += gap.largest
            self._compared += gap.size
        if gap.error <= self._tolerance:
            self._accepted = max(self._accepted, gap.error)
        elif gap.largest > self._held_difference:
            self._held_difference, self.held = gap.largest, trial

    @property
    def error(self) -> float:
        if self._compared:
            return max(self._accepted, self._differing / self._compared)
        return max(self._accepted, self._held_difference / (self._peak or 1.0))
