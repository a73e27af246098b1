"""Ops that copy elements and compute nothing."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from poolbuild.ir.axes import Permutation, inverse, permuted
from poolbuild.ir.frozen import replace
from poolbuild.ir.intervals import Range, exactly, joined
from poolbuild.ir.ops.base import (
    FIRST,
    Arrays,
    Op,
    Ranges,
    Types,
    check_indices,
    require_one_type,
)
from poolbuild.ir.ops.traits import declared
from poolbuild.ir.sizes import (
    Shape,
    Size,
    axis_of,
    count,
    depends_on_data,
    disagreement,
    fixed,
    fixed_shape,
    is_flexible,
    is_positive,
    largest,
    mismatch,
    replaced,
    smallest,
)
from poolbuild.ir.tensors import Array, TensorType

PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


class Movement(Op):
    """A base for the ops whose result holds only copies of their inputs' elements."""

    moves_data = True


class Reshape(Movement):
    """The same elements in the same row-major order, with another shape."""

    traits = declared("rearranges")

    gives_view = True
    shape: Shape

    def infer(self, inputs: Types) -> TensorType:
        (x,) = inputs
        fits = count(x.shape) == count(self.shape) or depends_on_data(x.shape + self.shape)
        if any(smallest(size) < 0 for size in self.shape) or not fits:
            cause = f"a tensor of {list(x.shape)} can't be reshaped to {list(self.shape)}"
            raise disagreement(cause, [count(x.shape)], [count(self.shape)])
        return TensorType(self.shape, x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        if inputs[0].size != count(self.shape):
            raise mismatch(f"{inputs[0].size} elements don't fill a tensor of {list(self.shape)}")
        return inputs[0].reshape(fixed_shape(self.shape))


class Transpose(Movement):
    """Axis `i` of the result is axis `perm[i]` of the input."""

    traits = declared("any_layout", "rearranges")

    gives_view = True
    perm: tuple[int, ...]

    def infer(self, inputs: Types) -> TensorType:
        (x,) = inputs
        if sorted(self.perm) != list(range(len(x.shape))):
            raise mismatch(f"{list(self.perm)} is no order of the axes of {list(x.shape)}")
        return TensorType(tuple(x.shape[axis] for axis in self.perm), x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return inputs[0].transpose(self.perm)


class Concat(Movement):
    """Joins its inputs along one axis."""

    traits = declared("any_layout", "runs_on_levels")

    axis: int

    def infer(self, inputs: Types) -> TensorType:
        require_one_type(inputs)
        first = inputs[0].shape
        axis_of(self.axis, len(first))
        total: Size = 0
        for shape in (source.shape for source in inputs):
            if len(shape) != len(first) or replaced(shape, self.axis, 0) != replaced(
                first, self.axis, 0
            ):
                cause = f"{list(first)} and {list(shape)} can't join on axis {self.axis}"
                raise disagreement(cause, *(replaced(s, self.axis, 0) for s in (first, shape)))
            total = total + shape[self.axis]
        return TensorType(replaced(first, self.axis, total), inputs[0].dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return np.concatenate(inputs, self.axis)

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axis=pending[self.axis])


class Slice(Movement):
    """On each axis, `sizes` elements from `starts`, `steps` apart."""

    traits = declared("any_layout")

    gives_view = True
    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]

    @property
    def has_flexible_offsets(self) -> bool:
        return is_flexible(self.starts)

    @property
    def may_step_over_nothing(self) -> bool:
        """Whether a stepped axis may come out empty, which MNN gets wrong."""
        return any(
            smallest(n) == 0 and step != 1 for n, step in zip(self.sizes, self.steps, strict=True)
        )

    @property
    def lasts(self) -> Shape:
        return tuple(
            start + (size - 1) * step
            for start, size, step in zip(self.starts, self.sizes, self.steps, strict=True)
        )

    def infer(self, inputs: Types) -> TensorType:
        (x,) = inputs
        for have, size, start, step in zip(
            x.shape, self.sizes, self.starts, self.steps, strict=True
        ):
            if (start, size, step) == (0, have, 1) or depends_on_data((have, size, start)):
                continue
            ends = start, start + (size - 1) * step
            # Where a slice is empty, it may start just outside the axis.
            slack = abs(step) * (1 - is_positive(size))
            outside = any(smallest(n + slack) < 0 or largest(n - slack - have) >= 0 for n in ends)
            if smallest(size) < 0 or (size != 0 and outside):
                raise mismatch(f"{size} elements from {ends[0]} don't fit an axis of {have}")
        return TensorType(self.sizes, x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        picks = tuple(
            slice(fixed(s), None, t) for s, t in zip(self.starts, self.steps, strict=True)
        )
        return inputs[0][picks][tuple(slice(fixed(size)) for size in self.sizes)]

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        order = inverse(pending)
        return Slice(
            permuted(self.starts, order), permuted(self.sizes, order), permuted(self.steps, order)
        )


class Gather(Movement):
    """Inputs: the data, and a vector of indices that are not negative."""

    traits = declared("any_layout")
    value_inputs = FIRST
    weights_input = 0

    axis: int

    def infer(self, inputs: Types) -> TensorType:
        x, indices = inputs
        if indices.kind != "int" or len(indices.shape) != 1:
            raise mismatch("its indices must be integers")
        return TensorType(replaced(x.shape, self.axis, indices.shape[0]), x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        check_indices(inputs[1], inputs[0].shape[self.axis])
        # `take` would first copy a table that lies unaligned in its file.
        place: Any = (*[slice(None)] * self.axis, inputs[1])
        return np.asarray(inputs[0][place])

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axis=pending[self.axis])


class Pad(Movement):
    """The amounts are never negative."""

    traits = declared("any_layout")

    before: Shape
    after: Shape
    mode: PadMode = "constant"
    value: float = 0.0

    @property
    def pairs(self) -> list[tuple[Size, Size]]:
        return list(zip(self.before, self.after, strict=True))

    @property
    def padded_axes(self) -> list[int]:
        return [axis for axis, pair in enumerate(self.pairs) if pair != (0, 0)]

    @property
    def fixed_pairs(self) -> list[tuple[int, int]]:
        return [(fixed(before), fixed(after)) for before, after in self.pairs]

    @property
    def has_flexible_offsets(self) -> bool:
        return not self.is_fixed

    @property
    def is_fixed(self) -> bool:
        return not is_flexible(self.before + self.after)

    def infer(self, inputs: Types) -> TensorType:
        (x,) = inputs
        sizes = (size + a + b for size, (a, b) in zip(x.shape, self.pairs, strict=True))
        return TensorType(tuple(sizes), x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        if self.mode == "constant":
            return np.pad(inputs[0], self.fixed_pairs, constant_values=self.value)
        return np.pad(inputs[0], self.fixed_pairs, self.mode)

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        before, after = (permuted(side, inverse(pending)) for side in (self.before, self.after))
        return replace(self, before=before, after=after)

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        value = self.value if inputs[0].kind == "float" else int(self.value)
        return joined([*given, exactly(value)]) if self.mode == "constant" else given[0]


class Tile(Movement):
    """Repeats the whole input `repeats[i]` times along each axis `i`."""

    traits = declared("any_layout")

    repeats: Shape

    def infer(self, inputs: Types) -> TensorType:
        (x,) = inputs
        if len(self.repeats) != len(x.shape) or min(map(smallest, self.repeats), default=0) < 0:
            raise mismatch(f"repeats {list(self.repeats)} don't suit a tensor of {list(x.shape)}")
        sizes = (size * times for size, times in zip(x.shape, self.repeats, strict=True))
        return TensorType(tuple(sizes), x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return np.tile(inputs[0], fixed_shape(self.repeats))

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return Tile(permuted(self.repeats, inverse(pending)))


class DepthToSpace(Movement):
    """Channels are read as (row, column, depth) in mode DCR, as (depth, row, column) in CRD."""

    traits = declared("channels_first", "rearranges")

    block: int
    mode: Literal["DCR", "CRD"]

    def infer(self, inputs: Types) -> TensorType:
        (x,) = inputs
        if len(x.shape) != 4 or self.block < 1 or x.shape[1] % self.block**2 != 0:
            raise mismatch(f"blocks of {self.block} don't suit a tensor of {list(x.shape)}")
        n, c, h, w = x.shape
        return TensorType((n, c // self.block**2, h * self.block, w * self.block), x.dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        n, _, h, w = inputs[0].shape
        b = self.block
        if self.mode == "DCR":
            spread = inputs[0].reshape(n, b, b, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
        else:
            spread = inputs[0].reshape(n, -1, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
        return spread.reshape(n, -1, h * b, w * b)
