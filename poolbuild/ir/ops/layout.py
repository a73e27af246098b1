"""Running a channels-first op on a channels-last tensor."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.ops.base import Arrays, Op, Types
from poolbuild.ir.tensors import Array, TensorType


class ChannelsLast(Op):
    """`op`, with its first input and its result as [N, ..., C]. Weights keep their layout."""

    op: Op

    @property
    def name(self) -> str:
        return self.op.name

    def infer(self, inputs: Types) -> TensorType:
        (batch, *sizes, channels), kind = inputs[0]
        result = self.op.infer([TensorType((batch, channels, *sizes), kind), *inputs[1:]])
        return TensorType((result.shape[0], *result.shape[2:], result.shape[1]), result.kind)

    def evaluate(self, inputs: Arrays) -> Array:
        return np.moveaxis(self.op.evaluate([np.moveaxis(inputs[0], -1, 1), *inputs[1:]]), 1, -1)
