"""Ops that deal with flexible sizes as values."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.intervals import Range
from poolbuild.ir.ops.base import FIRST, NONE, Arrays, Op, Ranges, Types
from poolbuild.ir.ops.resize import CommonForm, Resize
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import Shape, Size
from poolbuild.ir.tensors import Array, DType, TensorType


class Sizes(Op):
    """A small tensor that follows from the shapes of the graph's inputs, such as a Shape's result.

    `array` holds objects, as `size_arithmetic.py` describes. Most of these are used up as the
    attributes of other ops. Lowering replaces those that are left with run-time arithmetic.
    """

    array: Array
    dtype: DType

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def params(self) -> dict[str, object]:
        return {}


class Arange(Op):
    """0, 1, 2 and so on, up to a flexible length. The input is that length, as a scalar."""

    traits = declared("gives_positions")
    value_inputs = NONE

    length: Size

    def infer(self, inputs: Types) -> TensorType:
        return TensorType((self.length,), "int64")

    def evaluate(self, inputs: Arrays) -> Array:
        return np.arange(inputs[0].item(), dtype=np.int64)


class SizeOf(Op):
    """The size of one axis, as a vector of one integer. Only lowering makes it."""

    traits = declared("gives_positions")

    axis: int

    def infer(self, inputs: Types) -> TensorType:
        return TensorType((1,), "int64")

    def evaluate(self, inputs: Arrays) -> Array:
        return np.array([inputs[0].shape[self.axis]])


class _Dynamic(Op):
    """Takes as integer vectors what its plain form has as attributes. Only lowering makes it."""

    value_inputs = FIRST

    shape: Shape

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(self.shape, inputs[0].dtype)


class DynamicReshape(_Dynamic):
    """Inputs: the data and the new shape, in which one entry may be -1."""

    traits = declared("rearranges")

    moves_data = True

    def evaluate(self, inputs: Arrays) -> Array:
        return inputs[0].reshape(inputs[1].tolist())


class DynamicSlice(_Dynamic):
    """Inputs: the data, where each axis starts, and where it stops. The steps are positive."""

    moves_data = True
    steps: tuple[int, ...]

    def evaluate(self, inputs: Arrays) -> Array:
        return inputs[0][tuple(map(slice, inputs[1].tolist(), inputs[2].tolist(), self.steps))]


class DynamicResize(_Dynamic):
    """Inputs: an [N, C, H, W] tensor, and its new height and width."""

    form: CommonForm

    def evaluate(self, inputs: Arrays) -> Array:
        x, sizes = inputs
        return Resize.in_form(self.form, (*x.shape[:2], *sizes.tolist())).evaluate([x])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return given[0]
