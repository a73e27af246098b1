"""Convolutions and matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.ir.ops.base import (
    Arrays,
    Op,
    Types,
    along_channels,
    require_float,
    require_windows_fit,
    window_params,
)
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import (
    Shape,
    Size,
    broadcast,
    disagreement,
    fixed,
    mismatch,
    require_positive,
)
from poolbuild.ir.tensors import Array, TensorType
from poolbuild.ir.windows import Window, kernel_cells


def _require_bias_fits(inputs: Types, channels: Size) -> None:
    if len(inputs) > 2 and inputs[2].shape != (channels,):
        raise mismatch(f"a bias of {list(inputs[2].shape)} doesn't suit {channels} outputs")


def _weights_misfit(inputs: Types, groups: int = 1) -> Exception:
    grouped = f" in {groups} groups" if groups != 1 else ""
    return mismatch(
        f"weights of {list(inputs[1].shape)}{grouped} don't suit an input of "
        f"{list(inputs[0].shape)}"
    )


def _with_bias(result: Array, inputs: Arrays) -> Array:
    return result + along_channels(inputs[2], result.ndim) if len(inputs) > 2 else result


class Conv(Op):
    """Inputs: [N, C, ...], weights [outputs, C / groups, ...], and optionally a bias."""

    traits = declared("channels_first", "needs_a_batch", "weighted", "absorbs_scales")
    weights_input = 1

    windows: tuple[Window, ...]
    groups: int = 1

    def params(self) -> dict[str, object]:
        return {**window_params(self.windows), "groups": self.groups}

    def infer(self, inputs: Types) -> TensorType:
        x, weights = inputs[0].shape, inputs[1].shape
        require_float(inputs)
        require_windows_fit(inputs[0], self.windows)
        if (
            self.groups < 1
            or weights[2:] != tuple(window.kernel for window in self.windows)
            or weights[1] * self.groups != x[1]
            or weights[0] % self.groups != 0
        ):
            raise _weights_misfit(inputs, self.groups)
        _require_bias_fits(inputs, weights[0])
        return TensorType((x[0], weights[0], *(window.output for window in self.windows)))

    def evaluate(self, inputs: Arrays) -> Array:
        x, weights = inputs[:2]
        by_group: Any = weights.reshape(self.groups, -1, *weights.shape[1:])
        product = np.multiply if weights.shape[1] == 1 else np.matmul
        total = np.zeros((), x.dtype)
        for cell, under in kernel_cells(x, self.windows, 0):
            columns = under.reshape(len(x), self.groups, weights.shape[1], -1)
            total = total + product(np.ascontiguousarray(by_group[:, :, :, *cell]), columns)
        sizes = (fixed(window.output) for window in self.windows)
        return _with_bias(total.reshape(len(x), len(weights), *sizes), inputs)


class ConvTranspose(Op):
    """Inputs: [N, C, ...], weights [C, outputs / groups, ...], and optionally a bias.

    The pads crop the full result. A negative pad extends it with cells that hold only the bias.
    """

    traits = declared("channels_first", "needs_a_batch", "weighted", "absorbs_scales")
    weights_input = 1

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_begin: tuple[int, ...]
    pads_end: tuple[int, ...]
    groups: int = 1

    def full_sizes(self, x: Shape, weights: Shape) -> Shape:
        return tuple(
            (size - 1) * stride + (kernel - 1) * dilation + 1
            for size, kernel, stride, dilation in zip(
                x[2:], weights[2:], self.strides, self.dilations, strict=True
            )
        )

    def infer(self, inputs: Types) -> TensorType:
        x, weights = inputs[0].shape, inputs[1].shape
        require_float(inputs)
        if len(x) < 3 or not len(x) == len(weights) == len(self.strides) + 2:
            raise _weights_misfit(inputs, self.groups)
        if self.groups < 1 or weights[0] != x[1] or weights[0] % self.groups != 0:
            raise _weights_misfit(inputs, self.groups)
        if min(self.strides + self.dilations) < 1:
            raise mismatch("a stride or a dilation is less than 1")
        _require_bias_fits(inputs, weights[1] * self.groups)
        full = self.full_sizes(x, weights)
        sizes = [n - a - b for n, a, b in zip(full, self.pads_begin, self.pads_end, strict=True)]
        for size in sizes:
            require_positive(size, lambda: f"its pads leave nothing of a result of {list(full)}")
        return TensorType((x[0], weights[1] * self.groups, *sizes))

    def evaluate(self, inputs: Arrays) -> Array:
        x, weights = inputs[:2]
        channels = weights.shape[1] * self.groups
        sizes = map(fixed, self.full_sizes(x.shape, weights.shape))
        full: Any = np.zeros((len(x), channels, *sizes), x.dtype)
        columns = x.reshape(len(x), self.groups, x.shape[1] // self.groups, -1)
        by_group: Any = weights.reshape(self.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        for cell in np.ndindex(*weights.shape[2:]):
            places = (
                slice(at * dilation, at * dilation + (size - 1) * stride + 1, stride)
                for at, size, stride, dilation in zip(
                    cell, x.shape[2:], self.strides, self.dilations, strict=True
                )
            )
            share = np.ascontiguousarray(by_group[:, :, :, *cell]) @ columns
            full[:, :, *places] += share.reshape(len(x), channels, *x.shape[2:])
        pads = list(zip(self.pads_begin, self.pads_end, strict=True))
        full = np.pad(full, [(0, 0), (0, 0), *((max(-a, 0), max(-b, 0)) for a, b in pads)])
        kept = (slice(max(a, 0), -b if b > 0 else None) for a, b in pads)
        return _with_bias(full[:, :, *kept], inputs)


class Linear(Op):
    """Inputs: [..., K], constant weights [outputs, K], and optionally a constant bias."""

    traits = declared("weighted", "absorbs_scales")
    weights_input = 1

    def infer(self, inputs: Types) -> TensorType:
        x, weights = inputs[0].shape, inputs[1].shape
        require_float(inputs)
        if len(x) < 2 or len(weights) != 2 or x[-1] != weights[1]:
            raise _weights_misfit(inputs)
        _require_bias_fits(inputs, weights[0])
        return TensorType((*x[:-1], weights[0]))

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(inputs[0] @ inputs[1].T + (inputs[2] if len(inputs) > 2 else 0))


class MatMul(Op):
    """Both inputs have rank 2 or more. Their leading axes broadcast."""

    traits = declared("needs_a_batch", "weighted")
    weights_input = 1

    _name = "matmul"
    # Only a target's own pass sets this, where the target reads the second input turned.
    is_second_transposed: bool = False

    def params(self) -> dict[str, object]:
        return {"is_second_transposed": True} if self.is_second_transposed else {}

    def infer(self, inputs: Types) -> TensorType:
        a, b = inputs[0].shape, inputs[1].shape
        b = (*b[:-2], b[-1], b[-2]) if self.is_second_transposed else b
        require_float(inputs)
        if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
            cause = f"matrices of {list(a)} and {list(b)} can't be multiplied"
            raise disagreement(cause, a[-1:], b[-2:-1])
        return TensorType((*broadcast(a[:-2], b[:-2]), a[-2], b[-1]))

    def evaluate(self, inputs: Arrays) -> Array:
        a, b = inputs
        return np.asarray(a @ (b.swapaxes(-1, -2) if self.is_second_transposed else b))
