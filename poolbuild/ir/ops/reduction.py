"""Ops that reduce axes to size 1, and running sums. Reduced axes stay; a Reshape drops them."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from poolbuild.ir import intervals
from poolbuild.ir.axes import Permutation
from poolbuild.ir.frozen import replace
from poolbuild.ir.intervals import Range, exactly, joined
from poolbuild.ir.ops.base import Arrays, Op, Ranges, Types, require_float
from poolbuild.ir.ops.traits import Trait, declared
from poolbuild.ir.sizes import Shape, count, largest, mismatch, smallest
from poolbuild.ir.tensors import Array, TensorType

Reduction: TypeAlias = Literal["sum", "mean", "max", "min", "prod"]


def _reduced(x: TensorType, axes: tuple[int, ...]) -> Shape:
    if x.kind == "bool" or any(x.shape[axis] == 0 for axis in axes):
        raise mismatch(f"it can't reduce {x.kind} elements of shape {list(x.shape)}")
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


_EXTREME = declared("any_layout", "never_rounds", "keeps_magnitude")
_TRAITS = {
    "max": _EXTREME,
    "min": _EXTREME,
    "mean": declared("any_layout", "runs_on_levels"),
    "prod": declared("any_layout", "may_overflow", "keeps_low_bits"),
    "sum": declared("any_layout", "may_overflow", "keeps_low_bits", "keeps_magnitude"),
}


class Reduce(Op):
    """Combines all elements along some axes with one function, such as a sum or a max."""

    function: Reduction
    axes: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"reduce_{self.function}"

    @property
    def traits(self) -> frozenset[Trait]:
        return _TRAITS[self.function]

    def params(self) -> dict[str, object]:
        return {"axes": self.axes}

    def infer(self, inputs: Types) -> TensorType:
        # Runtimes disagree on the mean of integers, so `compose.reduce` writes it as a sum.
        require_float(inputs if self.function == "mean" else ())
        return TensorType(_reduced(inputs[0], self.axes), inputs[0].dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        x = inputs[0].astype(np.float64) if inputs[0].dtype.kind == "f" else inputs[0]
        if not x.size:
            shape = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
            return np.full(shape, self.of_nothing(x.dtype))
        return np.asarray(getattr(np, self.function)(x, self.axes, keepdims=True))

    def of_nothing(self, dtype: np.dtype[Any]) -> float:
        """Its result over an empty axis."""
        if self.function not in ("max", "min"):
            return int(self.function == "prod")
        is_float = dtype.kind == "f"
        low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return low if self.function == "max" else high

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axes=tuple(sorted(pending[axis] for axis in self.axes)))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        (a,), (x,) = given, inputs
        cells = count(x.shape[axis] for axis in self.axes)
        if self.function == "sum":
            return intervals.summed(a, cells)
        if self.function == "prod" and x.kind == "float":
            return intervals.scaled_at_will(a)
        if self.function == "prod":
            size = max(int(a.magnitude), 1) ** min(largest(cells), 65)
            return Range(-size if a.low < 0 else 0, size)
        a = a.with_nan(self.function == "mean" and intervals.added(a, a).has_nan)
        if smallest(cells) > 0:
            return a
        # Lowering gives an empty axis one neutral element, which is 32 bits wide.
        return joined([a, exactly(self.of_nothing(np.dtype("f" if x.kind == "float" else "i")))])


class ArgReduce(Op):
    """The index of the first largest or smallest element."""

    traits = declared("any_layout", "gives_positions", "never_rounds")

    function: Literal["max", "min"]
    axis: int

    @property
    def name(self) -> str:
        return f"arg_{self.function}"

    def params(self) -> dict[str, object]:
        return {"axis": self.axis}

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(_reduced(inputs[0], (self.axis,)), "int64")

    def evaluate(self, inputs: Arrays) -> Array:
        find = np.argmax if self.function == "max" else np.argmin
        return np.asarray(find(inputs[0], self.axis, keepdims=True))

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axis=pending[self.axis])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return intervals.positions(inputs[0].shape[self.axis])


class CumSum(Op):
    """A running sum. An exclusive one leaves out each element itself."""

    traits = declared("any_layout", "may_overflow", "keeps_low_bits")

    _name = "cumsum"

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, inputs: Types) -> TensorType:
        if inputs[0].kind == "bool":
            raise mismatch("it can't add booleans")
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        x = np.moveaxis(inputs[0], self.axis, 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
        sums = np.cumsum(x, 0, np.float64 if x.dtype.kind == "f" else np.int64)
        return np.moveaxis(sums[:: -1 if self.reverse else 1], 0, self.axis)

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return replace(self, axis=pending[self.axis])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        first = exactly(0) if self.exclusive else given[0]
        return joined([first, intervals.summed(given[0], inputs[0].shape[self.axis])])
