"""Quantised constants, and the ops that round tensors to a grid."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from poolbuild.ir.frozen import replace
from poolbuild.ir.grids import Grid
from poolbuild.ir.intervals import Range
from poolbuild.ir.ops.base import (
    Arrays,
    Constant,
    Op,
    Ranges,
    Types,
    require_float,
    row_slices,
)
from poolbuild.ir.ops.elementwise import Elementwise
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.tensors import Array, TensorType, tuple_of


class Quantized(Constant):
    """Floats that are stored as whole numbers: `(array - zero_point) * scale`.

    `scale` and `zero_point` have one shape, with the array's rank. Each of their sizes divides the
    array's, so one number may serve the whole tensor, an output channel, or a block within one.
    """

    traits = declared("quantized")

    # int8 or uint8, with one level in each element even if `bits` is 4.
    array: Array
    scale: Array
    zero_point: Array
    bits: int = 8
    # Whether the layer that has these weights should quantise its input as the model runs.
    is_dynamic: bool = False
    # If the 8-bit levels are all among 16, those in order. A format may then store their places.
    palette: Array | None = None

    @property
    def stored_bits(self) -> int:
        return self.bits if self.palette is None else 4

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The part of the array that shares one scale."""
        return tuple(a // b for a, b in zip(self.array.shape, self.scale.shape, strict=True))

    @property
    def is_symmetric(self) -> bool:
        """Whether zero lies in the middle of the levels, as integer kernels assume of weights."""
        return bool((self.zero_point == self.middle).all())

    @property
    def middle(self) -> int:
        """The level that `signed` moves to zero."""
        return 0 if self.array.dtype == np.int8 else 1 << (self.bits - 1)

    def varies_only_along(self, *axes: int) -> bool:
        return all(size == 1 or axis in axes for axis, size in enumerate(self.scale.shape))

    def signed(self) -> Quantized:
        """The same values, from int8 levels."""
        if not self.middle:
            return self
        levels, zero = (
            np.asarray(np.subtract(x, self.middle, dtype=np.uint8)).view(np.int8)
            for x in (self.array, self.zero_point)
        )
        return replace(self, array=levels, zero_point=zero)

    def unsigned(self) -> Quantized:
        """The same values, from 8-bit levels that start at 0."""
        if self.array.dtype == np.uint8:
            return self
        levels, zero = (np.asarray(x.view(np.uint8) ^ 128) for x in (self.array, self.zero_point))
        return replace(self, array=levels, zero_point=zero, bits=8)

    def with_scales(self, shape: tuple[int, ...]) -> Quantized:
        """The same values, with each scale and zero point repeated until they fill this shape."""
        return replace(
            self, scale=repeated(self.scale, shape), zero_point=repeated(self.zero_point, shape)
        )

    def per_channel(self, axis: int) -> Quantized:
        """With a scale for each step along the axis, even where neighbours shared one."""
        shape = list(self.scale.shape)
        shape[axis] = self.array.shape[axis]
        return self.with_scales(tuple(shape))

    def scaled(self, factors: Array) -> Quantized:
        shape = tuple(np.maximum(self.scale.shape, factors.shape).tolist())
        spread = self.with_scales(shape)
        return replace(spread, scale=(spread.scale * factors).astype(np.float32))

    def transposed(self, order: tuple[int, ...]) -> Quantized:
        return replace(
            self,
            array=self.array.transpose(order),
            scale=self.scale.transpose(order),
            zero_point=self.zero_point.transpose(order),
        )

    def rows(self, chosen: slice) -> Quantized:
        if len(self.scale) == 1:
            return replace(self, array=self.array[chosen])
        whole = self.per_channel(0)
        return replace(
            self,
            array=self.array[chosen],
            scale=whole.scale[chosen],
            zero_point=whole.zero_point[chosen],
        )

    @property
    def identity(self) -> Hashable:
        return self

    def evaluate(self, inputs: Arrays) -> Array:
        # Each axis is split in two: which block, and where within it.
        sizes = zip(self.scale.shape, self.block_shape, strict=True)
        levels = self.array.reshape([size for pair in sizes for size in pair])
        within = tuple(range(1, levels.ndim, 2))
        values = np.subtract(levels, np.expand_dims(self.zero_point, within), dtype=np.float32)
        return np.asarray(values * np.expand_dims(self.scale, within)).reshape(self.array.shape)

    def blocks(self) -> Iterator[Array]:
        parts = map(self.rows, row_slices(self.array)) if self.array.ndim else [self]
        return (part.evaluate(()).reshape(-1) for part in parts)

    def largest_magnitude(self) -> float:
        levels = (self.array.min(initial=0), self.array.max(initial=0))
        steps = np.maximum(*(abs(self.zero_point.astype(int) - int(level)) for level in levels))
        return float((steps * abs(self.scale)).max())


def repeated(array: Array, shape: tuple[int, ...]) -> Array:
    """Each element as often as it takes to fill the shape, whose sizes are multiples of its own."""
    for axis, (size, wanted) in enumerate(zip(array.shape, shape, strict=True)):
        if size not in (1, wanted):
            array = array.repeat(wanted // size, axis)
    return np.broadcast_to(array, shape)


class _OnGrid(Elementwise):
    """A base for the ops whose one attribute is a grid."""

    traits = declared("any_layout", "quantized")

    grid: Grid

    def params(self) -> dict[str, object]:
        return dict(vars(self.grid))


class Quantize(_OnGrid):
    """From floats to the levels that are nearest to them."""

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        return TensorType(inputs[0].shape, self.grid.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return self.grid.levels_of(inputs[0])


class Dequantize(_OnGrid):
    """From levels to the floats that they stand for."""

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(inputs[0].shape)

    def evaluate(self, inputs: Arrays) -> Array:
        return self.grid.values_of(inputs[0])


class FakeQuantize(_OnGrid):
    """A `Quantize` and then a `Dequantize`: it rounds floats to the grid, and they stay floats.

    Passes see a quantised network in this form, so they need no rules for integers. A target's
    last pass turns the steps between two of these into integer kernels.
    """

    def evaluate(self, inputs: Arrays) -> Array:
        return self.grid.values_of(self.grid.levels_of(inputs[0]))


class BreakTies(_OnGrid):
    """Moves a mean of `cells` levels just off the middle between two, away from level 0.

    An integer kernel rounds such a mean that way, where a grid would take the even level.
    """

    cells: int

    @property
    def zero(self) -> float:
        """What level 0 stands for."""
        return -self.grid.zero_point * self.grid.scale

    @property
    def margin(self) -> float:
        """Any other mean is twice as far from the middle."""
        return self.grid.scale / (4 * self.cells)

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        return np.asarray(x + np.clip(x - self.zero, -self.margin, self.margin))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return Range(given[0].low - self.margin, given[0].high + self.margin, given[0].has_nan)


class AsFloats(Elementwise):
    """The same values as its input, which an integer kernel holds as levels."""

    def evaluate(self, inputs: Arrays) -> Array:
        return inputs[0]

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return given[0]


class DynamicQuantize(Op):
    """A tuple of uint8 levels, scale and zero point, on the grid that just spans its input."""

    traits = declared("quantized")

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        levels, zero_point = TensorType(inputs[0].shape, "uint8"), TensorType((), "uint8")
        return tuple_of(levels, TensorType(()), zero_point)

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        low, high = x.min(initial=0), x.max(initial=0)
        scale: Any = (high - low) / 255 or x.dtype.type(1)
        zero_point = np.rint(-low / scale)
        levels = np.clip(np.rint(x / scale) + zero_point, 0, 255)
        return tuple_value(*map(np.asarray, (levels, scale, zero_point)))
