"""Resampling. Every mode is a weighted sum of a few input cells along each axis."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, Literal, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.ir.axes import Permutation, inverse, permuted
from poolbuild.ir.frozen import replace
from poolbuild.ir.intervals import Range
from poolbuild.ir.ops.base import Arrays, Op, Ranges, Types, require_float
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import Shape, Size, depends_on_data, fixed, require_positive, smallest
from poolbuild.ir.tensors import Array, TensorType, check_size

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
]
NearestRule: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
# The forms that runtimes agree on: whole-number repetition, and three kinds of bilinear.
CommonForm: TypeAlias = Literal["repeat", "half_pixel", "align_corners", "asymmetric"]


# A position this close to the middle of two cells is a tie, as it is for onnxruntime.
TIE = 1e-6


class Resize(Op):
    """Attributes mean what ONNX's do. A scale of None is output size over input size."""

    traits = declared("needs_a_batch", "runs_on_levels")

    mode: Interpolation
    sizes: Shape
    scales: tuple[float | None, ...]
    coordinates: Coordinates
    nearest: NearestRule = "floor"
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    @staticmethod
    def in_form(form: CommonForm, sizes: Shape) -> Resize:
        if form == "repeat":
            return Resize("nearest", sizes, (None,) * len(sizes), "asymmetric")
        return Resize("linear", sizes, (None,) * len(sizes), form)

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        shape = inputs[0].shape
        # The rewrites see to a batch that the data leaves empty.
        first = int(self.sizes[:1] == shape[:1] and depends_on_data(shape[:1]))
        for need in (int(len(self.sizes) == len(shape)), *self.sizes[first:], *shape[first:]):
            require_positive(
                need, lambda: f"a tensor of {list(shape)} can't be resized to {list(self.sizes)}"
            )
        return TensorType(self.sizes)

    def changed_axes(self, shape: Shape) -> list[int]:
        return [
            axis
            for axis, size in enumerate(shape)
            if size != self.sizes[axis] or self.scales[axis] not in (None, 1)
        ]

    def _positions(self, size: int, output: int, scale: float) -> Array:
        # Nearest is decided in single precision, as onnxruntime and PyTorch decide it.
        real: Any = np.float32 if self.mode == "nearest" else np.float64
        at, by = np.arange(output, dtype=real), real(scale)
        if self.coordinates == "align_corners":
            return np.asarray(at * real(size - 1) / real(max(output - 1, 1)))
        if self.coordinates == "asymmetric":
            return np.asarray(at / by)
        if self.coordinates == "tf_half_pixel_for_nn":
            return np.asarray((at + 0.5) / by)
        if self.coordinates == "pytorch_half_pixel" and output == 1:
            return at
        if self.coordinates == "half_pixel_symmetric":
            offset = real(size / 2) * (1 - output / (by * size))
            return np.asarray(offset + (at.astype(np.float64) + 0.5) / by - 0.5, real)
        return np.asarray((at + 0.5) / by - 0.5)

    def _squeeze(self, scale: float) -> float:
        """Antialiasing widens the filter by as much as the axis shrinks."""
        return min(scale, 1) if self.antialias else 1

    def radius(self, scale: float) -> int:
        """How many input cells on each side of a position can have a weight."""
        return math.ceil((1 if self.mode == "linear" else 2) / self._squeeze(scale))

    def taps(self, axis: int, size: int, output: int) -> tuple[Array, Array]:
        """The input cells of each output cell, and their weights, both as [output, taps]."""
        scale = self.scales[axis] or output / size
        radius = self.radius(scale)
        check_size((output, 2 * radius), limits.COMPUTED_ELEMENTS // 8)
        at = self._positions(size, output, scale)[:, None].astype(np.float64)
        if self.mode == "nearest":
            cells = {
                "floor": np.floor(at),
                "ceil": np.ceil(at),
                "round_prefer_floor": np.ceil(at - 0.5 - TIE),
                "round_prefer_ceil": np.floor(at + 0.5 + TIE),
            }[self.nearest]
            return np.clip(cells, 0, size - 1).astype(np.int64), np.ones(at.shape)
        cells = np.floor(at) + np.arange(1 - radius, radius + 1)
        weights = self._filter(np.abs(cells - at) * self._squeeze(scale))
        if self.exclude_outside:
            weights = weights * ((cells >= 0) & (cells < size))
        weights = weights / weights.sum(axis=1, keepdims=True)
        return np.clip(cells, 0, size - 1).astype(np.int64), weights

    def _filter(self, d: Array) -> Array:
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - d, 0))
        a = self.cubic_a
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return np.where(d <= 1, near, np.where(d < 2, far, 0))

    def whole_factors(self, shape: Shape) -> tuple[int, ...] | None:
        """How many times larger each axis becomes, if that is always a whole number."""
        factors = tuple(smallest(a) // smallest(b) for a, b in zip(self.sizes, shape, strict=True))
        exact = tuple(size * factor for size, factor in zip(shape, factors, strict=True))
        return factors if exact == self.sizes else None

    def common_form(self, shape: Shape) -> CommonForm | None:
        """The common form that samples an [N, C, H, W] input exactly as this op does."""
        if len(shape) != 4 or self.mode == "cubic" or min(self.changed_axes(shape), default=2) < 2:
            return None
        forms: tuple[CommonForm, ...] = (
            ("repeat",) if self.mode == "nearest" else ("half_pixel", "align_corners", "asymmetric")
        )
        return next((f for f in forms if all(self._fits(f, a, shape[a]) for a in (2, 3))), None)

    def _fits(self, form: CommonForm, axis: int, size: Size) -> bool:
        """Whether the form is right on one axis, at every size that the axis may have."""
        output, scale = self.sizes[axis], self.scales[axis]
        if isinstance(size, int) and isinstance(output, int):
            return self._samples_as(form, axis, size, output)
        if scale is not None and (form, self.coordinates) != ("align_corners",) * 2:
            # The common forms take their scale from the sizes, which a rounded output changes.
            numerator, denominator = scale.as_integer_ratio()
            if output * denominator != size * numerator:
                return False
        if form == "repeat":
            # Each input cell is sampled like its neighbours, so a few of them tell for all.
            factor = smallest(output) // smallest(size)
            is_regular = self.coordinates != "align_corners" or factor == 1
            is_whole = output == size * factor
            return is_regular and is_whole and self._samples_as(form, axis, 3, 3 * factor)
        if self.antialias and smallest(output - size) < 0:
            return False
        if self.coordinates == "pytorch_half_pixel":
            return form == "half_pixel" and (smallest(output) > 1 or smallest(output - size) >= 0)
        return output == size or form == self.coordinates.removesuffix("_symmetric")

    def _samples_as(self, form: CommonForm, axis: int, size: int, output: int) -> bool:
        cells, weights = self.taps(axis, size, output)
        if form == "repeat":
            return output % size == 0 and bool(
                (cells[:, 0] == np.arange(output) // (output // size)).all()
            )
        theirs = Resize.in_form(form, (output,)).taps(0, size, output)
        # Two taps are neighbours, so their weighted mean position identifies them.
        position, their_position = (cells * weights).sum(1), (theirs[0] * theirs[1]).sum(1)
        return cells.shape[1] == 2 and np.allclose(position, their_position, rtol=0, atol=1e-5)

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        for axis in self.changed_axes(x.shape):
            cells, weights = self.taps(axis, x.shape[axis], fixed(self.sizes[axis]))
            shares = weights.T.astype(x.dtype).reshape(-1, len(cells), *[1] * (x.ndim - axis - 1))
            taps = (x.take(at, axis) * share for at, share in zip(cells.T, shares, strict=True))
            x = functools.reduce(operator.iadd, taps)
        return x

    def in_layout(self, pending: Permutation, inputs: Types) -> Op | None:
        if any(pending[axis] < 2 for axis in self.changed_axes(inputs[0].shape)):
            return None
        order = inverse(pending)
        return replace(self, sizes=permuted(self.sizes, order), scales=permuted(self.scales, order))

    def bounds(self, given: Ranges, inputs: Types) -> Range | None:
        # Some weights of a cubic filter are negative, so it overshoots at an edge.
        return None if self.mode == "cubic" else given[0]
