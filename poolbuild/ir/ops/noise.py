"""The op that draws random numbers."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from poolbuild.ir.intervals import FLAG, Range
from poolbuild.ir.ops.base import NONE, Arrays, Op, Ranges, Types
from poolbuild.ir.sizes import Size
from poolbuild.ir.tensors import Array, TensorType

Distribution: TypeAlias = Literal["normal", "uniform"]

# No generator of single precision gets this far from the mean.
_NORMAL = Range(-10, 10)


class Random(Op):
    """A vector of independent draws: standard normal ones, or uniform ones from 0 to 1.

    Inputs: `length` as a vector of one integer, and then the turn of each loop that it is in.
    Those keep it inside the loops.
    """

    value_inputs = NONE

    distribution: Distribution
    length: Size
    # No two in a source have the same, so they are never merged.
    stream: int
    # The source's own, if it gives one.
    seed: float | None = None

    @property
    def name(self) -> str:
        return f"random_{self.distribution}"

    @property
    def whole_seed(self) -> int | None:
        """As a positive 32-bit integer."""
        if self.seed is None:
            return None
        return int(np.float32(self.seed).view("u4")) % (2**31 - 1) + 1

    def params(self) -> dict[str, object]:
        return {}

    def infer(self, inputs: Types) -> TensorType:
        return TensorType((self.length,))

    def evaluate(self, inputs: Arrays) -> Array:
        """It draws the same at every run, so that what is measured on samples repeats."""
        generator = np.random.default_rng([self.stream, *map(int, inputs[1:])])
        draw = generator.standard_normal if self.distribution == "normal" else generator.random
        return np.asarray(draw(inputs[0].item(), np.float32))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return _NORMAL if self.distribution == "normal" else FLAG
