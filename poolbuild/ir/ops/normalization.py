"""Ops that normalise. Per-channel parameters are vectors for axis 1."""

from __future__ import annotations

import numpy as np

from poolbuild.ir.ops.base import Arrays, Op, Types, along_channels, require_float
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import Array, TensorType


class _PerChannel(Op):
    """A base for the ops whose other inputs have one value for each channel."""

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        x = inputs[0].shape
        for vector in (source.shape for source in inputs[1:]):
            if len(x) < 2 or vector != x[1:2]:
                raise mismatch(f"parameters of {list(vector)} don't suit an input of {list(x)}")
        return inputs[0]


class BatchNorm(_PerChannel):
    """Inputs: the tensor, scale, shift, mean and variance."""

    epsilon: float

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0]
        scale, shift, mean, variance = (along_channels(v, x.ndim) for v in inputs[1:])
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * scale + shift)


class ScaleShift(_PerChannel):
    """Inputs: the tensor, a constant scale and a constant shift."""

    def evaluate(self, inputs: Arrays) -> Array:
        x, scale, shift = inputs
        return np.asarray(x * along_channels(scale, x.ndim) + along_channels(shift, x.ndim))


class Standardize(_PerChannel):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: layer, instance and group norm."""

    axes: tuple[int, ...]
    epsilon: float

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0].astype(np.float64)
        centred = x - x.mean(self.axes, keepdims=True)
        return np.asarray(centred / np.sqrt(x.var(self.axes, keepdims=True) + self.epsilon))


class RmsNorm(_PerChannel):
    """x / sqrt(mean(x * x) + epsilon) over `axes`."""

    axes: tuple[int, ...]
    epsilon: float

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0].astype(np.float64)
        return np.asarray(x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon))


class LayerNorm(Op):
    """`norm(x) * scale + shift`, for targets with one op for it all. Only a late pass makes it.

    Inputs: the tensor, and two constants that have the sizes of the normalised axes.
    """

    norm: Standardize | RmsNorm

    def infer(self, inputs: Types) -> TensorType:
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        x, scale, shift = inputs
        shape = [size if axis in self.norm.axes else 1 for axis, size in enumerate(x.shape)]
        return np.asarray(self.norm.evaluate([x]) * scale.reshape(shape) + shift.reshape(shape))


class Lrn(Op):
    """x / (bias + alpha / size * sum of squares over `size` neighbouring channels) ** beta."""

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


class Softmax(_PerChannel):
    """`exp(x)`, divided by its sum along one axis."""

    axis: int

    def evaluate(self, inputs: Arrays) -> Array:
        raised = np.exp(inputs[0] - inputs[0].max(self.axis, keepdims=True))
        return np.asarray(raised / raised.sum(self.axis, keepdims=True))
