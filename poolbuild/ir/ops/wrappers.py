"""Ops that hold another op, for targets that run it in another layout or with an activation."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.ops.base import Arrays, Op, Types
from poolbuild.ir.ops.traits import Trait, declared
from poolbuild.ir.tensors import Array, TensorType

_OF_A_BARE_OP = declared("any_layout", "channels_first", "needs_a_batch", "absorbs_scales")


class _Wrapper(Op):
    """A base for the ops that hold another. `core` is the innermost one."""

    op: Op

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def traits(self) -> frozenset[Trait]:
        return self.op.traits - _OF_A_BARE_OP

    @property
    def core(self) -> Op:
        return self.op.core


class ChannelsLast(_Wrapper):
    """`op`, with its first input and its result as [N, ..., C]. Weights keep their layout."""

    def infer(self, inputs: Types) -> TensorType:
        batch, *sizes, channels = inputs[0].shape
        result = self.op.infer([inputs[0]._replace(shape=(batch, channels, *sizes)), *inputs[1:]])
        return result._replace(shape=(result.shape[0], *result.shape[2:], result.shape[1]))

    def evaluate(self, inputs: Arrays) -> Array:
        return np.moveaxis(self.op.evaluate([np.moveaxis(inputs[0], -1, 1), *inputs[1:]]), 1, -1)


class Clipped(_Wrapper):
    """`op`, with a ReLU or a clip fused into it."""

    low: float
    high: float

    def infer(self, inputs: Types) -> TensorType:
        return self.op.infer(inputs)

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.clip(self.op.evaluate(inputs), self.low, self.high))
