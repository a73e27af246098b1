"""The functions that `Unary` and `Binary` stand for, each with all that the passes know of it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from poolbuild.ir import intervals
from poolbuild.ir.grids import FROM_MINUS_ONE_TO_ONE, PROBABILITIES, Grid
from poolbuild.ir.intervals import FLAG, Range, between, gated, rising
from poolbuild.ir.ops.traits import Trait, declared
from poolbuild.ir.tensors import Array, Kind

GELU_TANH_SCALE, GELU_TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
_NUMBERS: tuple[Kind, ...] = ("float", "int")


class Function:
    """How to compute one, the range of its result, its traits, and the elements that it takes."""

    def __init__(
        self,
        evaluate: Callable[..., Array],
        bounds: Callable[..., Range],
        *traits: Trait,
        takes: tuple[Kind, ...] = ("float",),
        neutral: float | None = None,
        grid: Grid | None = None,
    ) -> None:
        """`neutral` is the second operand that changes nothing. See `Op.fixed_grid` for `grid`."""
        self.evaluate, self.bounds, self.traits = evaluate, bounds, declared("any_layout", *traits)
        self.takes, self.neutral, self.grid = takes, neutral, grid


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x**3))))


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


def _common_bits(a: Range, b: Range) -> Range:
    if highs := [x.high for x in (a, b) if x.low >= 0]:
        return Range(0, min(highs))
    return Range(-(1 << int(-1 - min(a.low, b.low)).bit_length()), max(a.high, b.high))


def _comparison(evaluate: Callable[..., Array]) -> Function:
    return Function(evaluate, lambda a, b: FLAG, "compares", "never_rounds", takes=_NUMBERS)


_SELECTS: tuple[Trait, ...] = ("never_rounds", "keeps_magnitude", "carries_masks", "flattens")
_ACTIVATES: tuple[Trait, ...] = ("activates", "runs_on_levels")
_LINEAR: tuple[Trait, ...] = ("may_overflow", "keeps_low_bits", "keeps_magnitude", "carries_masks")

UNARY = {
    "abs": Function(
        np.abs,
        intervals.absolute,
        "may_overflow",
        "never_rounds",
        "keeps_magnitude",
        takes=_NUMBERS,
    ),
    "ceil": Function(np.ceil, rising(math.ceil), "flattens", "jumps"),
    "cos": Function(np.cos, intervals.periodic),
    "erf": Function(_erf, between(-1, 1)),
    "exp": Function(np.exp, intervals.exp),
    "floor": Function(np.floor, rising(math.floor), "flattens", "jumps"),
    "gelu": Function(lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))), gated, "activates"),
    "gelu_tanh": Function(_gelu_tanh, gated, "activates"),
    "hard_swish": Function(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), gated, *_ACTIVATES),
    "log": Function(np.log, intervals.log, "rescales"),
    "mish": Function(lambda x: x * np.tanh(np.logaddexp(x, 0)), gated, "activates"),
    "neg": Function(np.negative, intervals.negated, *_LINEAR, "never_rounds", takes=_NUMBERS),
    "not": Function(np.logical_not, between(0, 1), takes=("bool",)),
    "relu": Function(
        lambda x: np.maximum(x, 0),
        lambda a: a.clipped(0, math.inf),
        *("never_rounds", "flattens", *_ACTIVATES),
        takes=_NUMBERS,
    ),
    "round": Function(np.rint, rising(round), "flattens", "jumps"),
    "sigmoid": Function(_sigmoid, between(0, 1), *_ACTIVATES, grid=PROBABILITIES),
    "sign": Function(np.sign, between(-1, 1), "never_rounds", "flattens", takes=_NUMBERS),
    "silu": Function(lambda x: x / (1 + np.exp(-x)), gated, *_ACTIVATES),
    "sin": Function(np.sin, intervals.periodic),
    "softplus": Function(
        lambda x: np.logaddexp(x, 0), lambda a: Range(0, max(a.high, 0) + 1, a.has_nan)
    ),
    "sqrt": Function(np.sqrt, intervals.root, "rescales"),
    "tanh": Function(np.tanh, between(-1, 1), *_ACTIVATES, grid=FROM_MINUS_ONE_TO_ONE),
}

BINARY = {
    "add": Function(
        np.add, intervals.added, *_LINEAR, "commutes", "runs_on_levels", takes=_NUMBERS, neutral=0
    ),
    "sub": Function(
        np.subtract, intervals.subtracted, *_LINEAR, "runs_on_levels", takes=_NUMBERS, neutral=0
    ),
    "mul": Function(
        np.multiply,
        intervals.multiplied,
        *(*_LINEAR, "commutes", "runs_on_levels"),
        takes=_NUMBERS,
        neutral=1,
    ),
    # On integers it rounds toward zero.
    "div": Function(
        _divide,
        intervals.divided,
        *("may_overflow", "rescales", "carries_masks"),
        takes=_NUMBERS,
        neutral=1,
    ),
    "floor_div": Function(
        np.floor_divide, intervals.whole_quotient, "may_overflow", takes=("int",)
    ),
    # What floor_div leaves over.
    "mod": Function(np.mod, intervals.remainder, "may_overflow", takes=("int",)),
    "bitwise_and": Function(
        np.bitwise_and, _common_bits, "commutes", "keeps_low_bits", takes=("int",)
    ),
    "pow": Function(np.power, intervals.power, "rescales", neutral=1),
    "max": Function(np.maximum, intervals.extreme(max), *_SELECTS, "commutes", takes=_NUMBERS),
    "min": Function(np.minimum, intervals.extreme(min), *_SELECTS, "commutes", takes=_NUMBERS),
    "equal": _comparison(np.equal),
    "greater": _comparison(np.greater),
    "greater_equal": _comparison(np.greater_equal),
    "less": _comparison(np.less),
    "less_equal": _comparison(np.less_equal),
    "and": Function(np.logical_and, lambda a, b: FLAG, "commutes", takes=("bool",), neutral=True),
    "or": Function(np.logical_or, lambda a, b: FLAG, "commutes", takes=("bool",), neutral=False),
}
