"""Pooling over sliding windows, the positions of the maxima, and putting values back."""

from __future__ import annotations

import functools
import math
from typing import Literal, TypeAlias

import numpy as np

from poolbuild.ir import intervals
from poolbuild.ir.intervals import Range, exactly, joined, or_zero
from poolbuild.ir.ops.base import (
    FIRST,
    Arrays,
    Op,
    Ranges,
    Types,
    require_float,
    require_windows_fit,
    window_params,
)
from poolbuild.ir.ops.traits import Trait, declared
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.sizes import count, disagreement, fixed, mismatch
from poolbuild.ir.tensors import LOWEST, Array, TensorType, tuple_of
from poolbuild.ir.windows import Divisor, Window, divisor_map, kernel_cells, unit

PoolKind: TypeAlias = Literal["max", "average", "lp"]


def _pooled(x: TensorType, windows: tuple[Window, ...]) -> TensorType:
    require_float([x])
    require_windows_fit(x, windows)
    return TensorType((*x.shape[:2], *(window.output for window in windows)))


_ANY_POOL = declared("channels_first", "needs_a_batch")
_TRAITS = {
    "max": _ANY_POOL | declared("keeps_magnitude"),
    "average": _ANY_POOL | declared("runs_on_levels"),
    "lp": _ANY_POOL,
}


class Pool(Op):
    """A window with no input cell gives the lowest float for a max, and 0 otherwise."""

    kind: PoolKind
    windows: tuple[Window, ...]
    divisor: Divisor = "input"
    p: float = 2

    @property
    def name(self) -> str:
        return f"{self.kind}_pool"

    @property
    def traits(self) -> frozenset[Trait]:
        return _TRAITS[self.kind]

    @property
    def cells(self) -> int:
        return math.prod(window.kernel for window in self.windows)

    @property
    def counts_padding(self) -> bool:
        """Whether some divisor includes a pad cell. If none does, the two divisors agree."""
        return (
            self.kind == "average"
            and self.divisor == "padded"
            and any(w.pad_begin != 0 or (w.pad_end != 0 and w.reach != 0) for w in self.windows)
        )

    def params(self) -> dict[str, object]:
        return {
            **window_params(self.windows),
            "overhang": [window.overhang for window in self.windows],
            "divisor": self.divisor if self.kind == "average" else None,
            **({"p": self.p} if self.kind == "lp" else {}),
        }

    def infer(self, inputs: Types) -> TensorType:
        return _pooled(inputs[0], self.windows)

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        if self.kind == "max":
            return self._folded(np.maximum, x, LOWEST)
        terms = x.astype(np.float64)
        if self.kind == "lp":
            terms = np.abs(terms) ** self.p
        total = self._folded(np.add, terms, 0)
        if self.kind == "lp":
            return np.asarray(total ** (1 / self.p))
        return np.asarray(total / np.maximum(divisor_map(self.windows, self.divisor), 1))

    def _folded(self, combine: np.ufunc, x: Array, fill: float) -> Array:
        """One axis after another, so that the kernel's sizes add up and don't multiply."""
        for axis, window in enumerate(self.windows):
            alone = [window, *map(unit, x.shape[axis + 3 :])]
            x = functools.reduce(combine, (under for _, under in kernel_cells(x, alone, fill)))
        return x

    def bounds(self, given: Ranges, inputs: Types) -> Range | None:
        if self.kind == "lp":
            return None
        is_empty = self.kind == "max" and any(w.has_empty_windows for w in self.windows)
        return joined([*given, exactly(LOWEST if is_empty else 0)])


class MaxIndices(Op):
    """Where each window's first maximum lies in the flattened plane, or -1 if it has none.

    With `across_planes`, the count runs on through the channels and the batch.
    """

    traits = declared("channels_first", "gives_positions")

    windows: tuple[Window, ...]
    across_planes: bool
    column_major: bool = False

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(_pooled(inputs[0], self.windows).shape, "int64")

    def numbering(self) -> Array:
        """The index of each cell of a plane."""
        sizes = [fixed(window.size) for window in self.windows]
        return np.arange(math.prod(sizes)).reshape(sizes, order="F" if self.column_major else "C")

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        numbering = self.numbering()
        best, found = np.asarray(-np.inf), np.asarray(-1)
        for (_, under), (_, index) in zip(
            kernel_cells(x, self.windows, -np.inf),
            kernel_cells(numbering, self.windows, -1),
            strict=True,
        ):
            wins = (under > best) | (found < 0)
            best, found = np.where(wins, under, best), np.where(wins, index, found)
        if self.across_planes:
            return np.where(found < 0, -1, found + plane_offsets(x.shape, numbering.size))
        return found

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return intervals.positions(count(inputs[0].shape), -1)


class MaxWithIndices(Op):
    """A max pool and its MaxIndices across planes, as a tuple, for a target that has them so."""

    windows: tuple[Window, ...]

    def _halves(self) -> tuple[Op, Op]:
        return Pool("max", self.windows), MaxIndices(self.windows, across_planes=True)

    def infer(self, inputs: Types) -> TensorType:
        return tuple_of(*(op.infer(inputs) for op in self._halves()))

    def evaluate(self, inputs: Arrays) -> Array:
        return tuple_value(*(op.evaluate(inputs) for op in self._halves()))


def plane_offsets(shape: tuple[int, ...], plane: int) -> Array:
    """The flat index at which each (batch, channel) plane starts."""
    return (np.arange(shape[0] * shape[1]) * plane).reshape(shape[:2] + (1,) * (len(shape) - 2))


class Unpool(Op):
    """Inputs: values and their indices, which place them among zeros. A later value wins.

    `windows` is set when each index is known to lie in its own window of a pool.
    """

    traits = declared("channels_first")
    value_inputs = FIRST

    sizes: tuple[int, ...]
    across_planes: bool
    windows: tuple[Window, ...] | None = None

    def params(self) -> dict[str, object]:
        return {"sizes": self.sizes, "across_planes": self.across_planes}

    def infer(self, inputs: Types) -> TensorType:
        x, indices = inputs
        require_float([x])
        if indices != TensorType(x.shape, "int64") or len(self.sizes) != len(x.shape) - 2:
            cause = f"indices of {list(indices.shape)} don't suit values of {list(x.shape)}"
            raise disagreement(cause, indices.shape, x.shape)
        if min(self.sizes, default=0) < 1:
            raise mismatch(f"it can't unpool to a size of {list(self.sizes)}")
        return TensorType((*x.shape[:2], *self.sizes))

    def evaluate(self, inputs: Arrays) -> Array:
        x, indices = inputs
        result = np.zeros((*x.shape[:2], *self.sizes), x.dtype)
        offsets = 0 if self.across_planes else plane_offsets(x.shape, math.prod(self.sizes))
        if (indices >= (result.size if self.across_planes else math.prod(self.sizes))).any():
            raise mismatch(f"an index is out of range for a result of {list(result.shape)}")
        placed = indices >= 0
        np.put(result, np.asarray(indices + offsets, np.int64)[placed], x[placed])
        return result

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return or_zero(given[0])
