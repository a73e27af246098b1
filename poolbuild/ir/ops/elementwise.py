"""Ops that compute each element on its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from poolbuild.ir import intervals
from poolbuild.ir.axes import Permutation
from poolbuild.ir.grids import Grid
from poolbuild.ir.intervals import FLAG, Range, exactly, joined
from poolbuild.ir.ops.base import (
    Arrays,
    Op,
    Ranges,
    Types,
    along_channels,
    require_float,
    require_one_type,
)
from poolbuild.ir.ops.functions import BINARY, UNARY, Function
from poolbuild.ir.ops.traits import Trait, declared
from poolbuild.ir.sizes import broadcast, mismatch
from poolbuild.ir.tensors import LOWEST, NARROW_INTEGERS, Array, DType, Kind, TensorType

_ANY_LAYOUT = declared("any_layout")


class Elementwise(Op):
    """Indifferent to layout: it commutes with a transpose of all its inputs."""

    @property
    def traits(self) -> frozenset[Trait]:
        return _ANY_LAYOUT

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        return inputs[0]

    def in_layout(self, pending: Permutation, inputs: Types) -> Op:
        return self


def _require_kind(name: str, source: TensorType, *allowed: Kind) -> None:
    if source.kind not in allowed:
        raise mismatch(f"{name} takes {' or '.join(allowed)} elements, not {source.kind}")


class _Named(Elementwise):
    """A base for the functions that have no attributes. `functions.py` lists them."""

    function: str
    _table: ClassVar[Mapping[str, Function]]

    @property
    def name(self) -> str:
        return self.function

    @property
    def definition(self) -> Function:
        return self._table[self.function]

    @property
    def traits(self) -> frozenset[Trait]:
        return self._table[self.function].traits

    @property
    def fixed_grid(self) -> Grid | None:
        return self.definition.grid

    def params(self) -> dict[str, object]:
        return {}

    def evaluate(self, inputs: Arrays) -> Array:
        return self.definition.evaluate(*inputs)

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return self.definition.bounds(*given)


class Unary(_Named):
    """A function of one argument."""

    _table = UNARY

    def infer(self, inputs: Types) -> TensorType:
        _require_kind(self.name, inputs[0], *self.definition.takes)
        return inputs[0]


class Binary(_Named):
    """A function of two arguments, which broadcast as in numpy."""

    _table = BINARY

    def infer(self, inputs: Types) -> TensorType:
        a, b = inputs
        require_one_type(inputs)
        _require_kind(self.name, a, *self.definition.takes)
        return TensorType(broadcast(a.shape, b.shape), "bool" if self.has("compares") else a.dtype)

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        is_whole = self.function == "div" and inputs[0].kind == "int"
        return (intervals.whole_quotient if is_whole else self.definition.bounds)(*given)


class Remainder(Elementwise):
    """What is left of one float by another, without rounding. Neither is negative."""

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(broadcast(*(x.shape for x in inputs)), "float32")

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.fmod(inputs[0], inputs[1]))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        a, b = given
        has_nan = a.has_nan or b.has_nan or a.has_infinity or b.has_zero
        return Range(0, min(a.high, b.high, -LOWEST), has_nan)


class Where(Elementwise):
    """Inputs: the condition, the values where it holds, the values elsewhere."""

    traits = declared(
        "any_layout",
        "never_rounds",
        "keeps_low_bits",
        "flattens",
        "keeps_magnitude",
        "carries_masks",
    )
    value_inputs = slice(1, None)

    def infer(self, inputs: Types) -> TensorType:
        _require_kind(self.name, inputs[0], "bool")
        require_one_type(inputs[1:])
        return TensorType(broadcast(*(source.shape for source in inputs)), inputs[1].dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return np.where(inputs[0], inputs[1], inputs[2])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return joined(given)


class Cast(Elementwise):
    """A float is rounded toward zero, and a number too large for a narrow integer wraps around."""

    to: DType

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(inputs[0].shape, self.to)

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        return (x.astype(np.int64) if self.to in NARROW_INTEGERS else x).astype(self.to)

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        if self.to in ("float32", "bool"):
            return FLAG if self.to == "bool" else given[0]
        within = given[0].clipped(-(2**64), 2**64)
        return Range(math.floor(within.low), math.ceil(within.high))


class Clip(Elementwise):
    """`min(max(x, low), high)`."""

    traits = declared("any_layout", "flattens", "runs_on_levels")

    low: float
    high: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.minimum(np.maximum(inputs[0], self.low), self.high))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return given[0].clipped(self.low, self.high)


class LeakyRelu(Elementwise):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    traits = declared("any_layout", "runs_on_levels")

    alpha: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.where(inputs[0] < 0, inputs[0] * self.alpha, inputs[0])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return intervals.sloped(given[0], exactly(self.alpha))


class Elu(Elementwise):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.where(inputs[0] < 0, np.expm1(inputs[0]) * self.alpha, inputs[0])

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return intervals.sloped(given[0].clipped(-1, math.inf), exactly(self.alpha))


class HardSigmoid(Elementwise):
    """`alpha * x + beta`, clipped to between 0 and 1."""

    traits = declared("any_layout", "runs_on_levels")

    alpha: float
    beta: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.clip(inputs[0] * self.alpha + self.beta, 0, 1))

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return FLAG.with_nan(given[0].has_nan)


class PRelu(Op):
    """Inputs: a channels-first tensor, and one slope per channel."""

    traits = declared("channels_first")

    def infer(self, inputs: Types) -> TensorType:
        x, slopes = inputs
        require_float(inputs)
        if len(x.shape) < 2 or slopes.shape != x.shape[1:2]:
            raise mismatch(f"slopes of {list(slopes.shape)} don't suit an input of {list(x.shape)}")
        return x

    def evaluate(self, inputs: Arrays) -> Array:
        x, slopes = inputs
        return np.where(x < 0, x * along_channels(slopes, x.ndim), x)

    def bounds(self, given: Ranges, inputs: Types) -> Range:
        return intervals.sloped(*given)
