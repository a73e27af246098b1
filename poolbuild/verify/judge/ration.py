"""Rationing the runs of a file whose runtime takes minutes for what a copy does in a second.

On Linux, Core AI forms some 20 million products a second in fp16, and eighty times as many in fp32.
"""

from __future__ import annotations

import math

from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.inputs.work import matrix_products

# A few seconds' worth.
PRODUCTS = 1 << 26


class Ration:
    """The file itself runs the trials that it can afford, and always one. A copy runs the rest."""

    def __init__(self, *, is_slow: bool) -> None:
        self._left = PRODUCTS if is_slow else math.inf
        self._has_run = False
        self._cheapest: Trial | None = None
        self.has_spared = False

    def allows(self, trial: Trial) -> bool:
        cost = matrix_products(trial.graph) if self._left < math.inf else 0
        if cost <= self._left:
            self._left, self._has_run = self._left - cost, True
            return True
        if not self._cheapest or cost < matrix_products(self._cheapest.graph):
            self._cheapest = trial
        self.has_spared = True
        return False

    def owed(self) -> Trial | None:
        """The trial to hear once more, if the file itself has run none. It is then allowed."""
        self._left = math.inf
        return None if self._has_run else self._cheapest
