"""Ops that take sizes at run time, for flexible inputs. Only lowering makes them.

Each takes the data and an integer vector with one entry per axis of the result.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from poolbuild.ir.ops.base import Arrays, Op, Types
from poolbuild.ir.ops.resize import CommonForm, Resize
from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import Array, TensorType


class SizeOf(Op):
    """The size of one axis, as a vector of one integer."""

    axis: int

    def infer(self, inputs: Types) -> TensorType:
        return TensorType((1,), "int")

    def evaluate(self, inputs: Arrays) -> Array:
        return np.array([inputs[0].shape[self.axis]])


class _Dynamic(Op):
    shape: Shape

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(self.shape, inputs[0].kind)


class DynamicReshape(_Dynamic):
    """The vector is the new shape, in which one entry may be -1."""

    moves_data = True

    def evaluate(self, inputs: Arrays) -> Array:
        return inputs[0].reshape(inputs[1].tolist())


class DynamicSlice(_Dynamic):
    """The vector is where each axis stops. The steps are 1."""

    moves_data = True
    starts: tuple[int, ...]

    def evaluate(self, inputs: Arrays) -> Array:
        return inputs[0][tuple(map(slice, self.starts, inputs[1].tolist()))]


class DynamicResize(_Dynamic):
    """Bilinear on the last two of four axes. The vector is the new shape."""

    form: CommonForm

    def evaluate(self, inputs: Arrays) -> Array:
        assert self.form != "repeat"
        resize = Resize("linear", self.shape, (None,) * 4, self.form)
        return replace(resize, sizes=tuple(inputs[1].tolist())).evaluate(inputs[:1])
