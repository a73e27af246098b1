"""Ops that normalise. Per-channel parameters are vectors for axis 1."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import intervals
from poolbuild.ir.axes import Permutation
from poolbuild.ir.frozen import replace
from poolbuild.ir.grids import PROBABILITIES
from poolbuild.ir.intervals import FLAG, Range
from poolbuild.ir.ops.base import (
    FIRST,
    Arrays,
    Op,
    Ranges,
    Types,
    along_channels,
    require_float,
)
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import Array, TensorType


class _OnFloats(Op):
    """A base for the ops that keep a float tensor's shape. Other inputs are per channel."""

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        x = inputs[0].shape
        for vector in (source.shape for source in inputs[1:]):
            if len(x) < 2 or vector != x[1:2]:
                raise mismatch(f"parameters of {list(vector)} don't suit an input of {list(x)}")
        return inputs[0]


class BatchNorm(_OnFloats):
    """Inputs: the tensor, scale, shift, mean and variance."""

    traits = declared("channels_first")
    value_inputs = FIRST

    epsilon: float

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0]
        scale, shift, mean, variance = (along_channels(v, x.ndim) for v in inputs[1:])
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * scale + shift)


class ScaleShift(_OnFloats):
    """Inputs: the tensor, a constant scale and a constant shift."""

    traits = declared("channels_first", "absorbs_scales", "runs_on_levels")

    def evaluate(self, inputs: Arrays) -> Array:
        x, scale, shift = inputs
        return np.asarray(x * along_channels(scale, x.ndim) + along_channels(shift, x.ndim))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        x, scale, shift = given
        return intervals.added(intervals.multiplied(x, scale), shift)


class _OverAxes(_OnFloats):
    """A base for the ops that divide by a statistic of their input along some axes."""

    traits = declared("any_layout", "weighted")

    axes: tuple[int, ...]
    epsilon: float

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axes=tuple(sorted(pending[axis] for axis in self.axes)))


class Standardize(_OverAxes):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: layer, instance and group norm."""

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0].astype(np.float64)
        centred = x - x.mean(self.axes, keepdims=True)
        return np.asarray(centred / np.sqrt(x.var(self.axes, keepdims=True) + self.epsilon))


class RmsNorm(_OverAxes):
    """x / sqrt(mean(x * x) + epsilon) over `axes`."""

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0].astype(np.float64)
        return np.asarray(x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon))


class LayerNorm(Op):
    """`norm(x) * scale + shift`, for targets with one op for it all. Only a late pass makes it.

    Inputs: the tensor, and two constants that have the sizes of the normalised axes.
    """

    traits = declared("weighted")

    norm: Standardize | RmsNorm

    def infer(self, inputs: Types) -> TensorType:
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        x, scale, shift = inputs
        shape = [size if axis in self.norm.axes else 1 for axis, size in enumerate(x.shape)]
        return np.asarray(self.norm.evaluate([x]) * scale.reshape(shape) + shift.reshape(shape))


class Lrn(Op):
    """x / (bias + alpha / size * sum of squares over `size` neighbouring channels) ** beta."""

    traits = declared("channels_first", "weighted")

    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        if len(inputs[0].shape) < 3 or self.size < 1:
            raise mismatch(f"a size of {self.size} doesn't suit {list(inputs[0].shape)}")
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        sums = np.empty_like(x)
        for channel in range(x.shape[1]):
            near = x[:, max(channel - (self.size - 1) // 2, 0) : channel + self.size // 2 + 1]
            sums[:, channel] = np.square(near).sum(axis=1)
        return np.asarray(x / (self.bias + self.alpha / self.size * sums) ** self.beta)


class Softmax(_OnFloats):
    """`exp(x)`, divided by its sum along one axis."""

    traits = declared("any_layout", "runs_on_levels")
    fixed_grid = PROBABILITIES

    axis: int

    def evaluate(self, inputs: Arrays) -> Array:
        raised = np.exp(inputs[0] - inputs[0].max(self.axis, keepdims=True))
        return np.asarray(raised / raised.sum(self.axis, keepdims=True))

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axis=pending[self.axis])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return FLAG.with_nan(given[0].has_nan or given[0].has_infinity)
