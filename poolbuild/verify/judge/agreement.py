"""The figures by which people judge a quantised model: the cosine, and the top class."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from poolbuild.ir.distance import dot, is_same_shape
from poolbuild.ir.tensors import LOWEST, Array
from poolbuild.verify.inputs.trial import Trial


class Agreement:
    """Adds up, over all trials, how alike an artifact's outputs and its source's are."""

    def __init__(self, *, keeps_worst: bool) -> None:
        self._cosines: defaultdict[str, list[float]] = defaultdict(list)
        self.same_classes = self.classified = 0
        # The trial with the lowest cosine, if it is wanted.
        self.worst: Trial | None = None
        self._lowest = math.inf if keeps_worst else -math.inf

    def add(self, trial: Trial, actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
        floats = {
            name: x
            for name, x in expected.items()
            if x.dtype.kind == "f" and is_same_shape(actual[name], x)
        }
        for name, values in floats.items():
            if (found := cosine(actual[name], values)) is not None:
                self._cosines[name].append(found)
                if found < self._lowest:
                    self._lowest, self.worst = found, trial
        name, scores = next(iter(floats.items()), ("", np.zeros(0)))
        if scores.ndim > 1 and len(scores) < scores.size == math.prod(scores.shape[:2]):
            self.same_classes += int((actual[name].argmax(1) == scores.argmax(1)).sum())
            self.classified += len(scores)

    @property
    def cosine(self) -> float | None:
        """The mean over the trials, for the output where that is lowest."""
        return min((sum(each) / len(each) for each in self._cosines.values()), default=None)

    @property
    def top_class(self) -> float | None:
        return self.same_classes / self.classified if self.classified else None


def cosine(actual: Array, expected: Array) -> float | None:
    """None if the source's values have no direction. Masked places are left out."""
    actual, expected = np.atleast_1d(actual, expected)
    if not (_is_ordinary(actual) and _is_ordinary(expected)):
        is_counted = np.isfinite(actual) & np.isfinite(expected) & (expected > LOWEST)
        actual, expected = actual[is_counted], expected[is_counted]
    own, theirs = dot(actual, actual), dot(expected, expected)
    if not theirs:
        return None
    return min(dot(actual, expected) / math.sqrt(own) / math.sqrt(theirs), 1.0) if own else 0.0


def _is_ordinary(values: Array) -> bool:
    return bool(float(values.min(initial=0)) > LOWEST and values.max(initial=0) < np.inf)
