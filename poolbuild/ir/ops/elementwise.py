"""Ops that compute each element on its own."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from poolbuild.ir.ops.base import (
    Arrays,
    Op,
    Types,
    along_channels,
    require_float,
    require_one_type,
)
from poolbuild.ir.sizes import broadcast, mismatch
from poolbuild.ir.tensors import NARROW_INTEGERS, Array, DType, Kind, TensorType

GELU_TANH_SCALE, GELU_TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    return np.asarray((a - np.fmod(a, b)) // b)


UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "erf": _erf,
    "exp": np.exp,
    "floor": np.floor,
    "gelu": lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x**3))),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "log": np.log,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "neg": np.negative,
    "not": np.logical_not,
    "relu": lambda x: np.maximum(x, 0),
    "round": np.rint,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sign": np.sign,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(x, 0),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}
COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
}
LOGIC: dict[str, Callable[[Array, Array], Array]] = {"and": np.logical_and, "or": np.logical_or}
BINARY = ARITHMETIC | COMPARISONS | LOGIC


class Elementwise(Op):
    """Indifferent to layout: it commutes with a transpose of all its inputs."""

    def infer(self, inputs: Types) -> TensorType:
        require_float(inputs)
        return inputs[0]


def _require_kind(name: str, source: TensorType, *allowed: Kind) -> None:
    if source.kind not in allowed:
        raise mismatch(f"{name} takes {' or '.join(allowed)} elements, not {source.kind}")


class Unary(Elementwise):
    """A function of one argument and no attributes, chosen by its name."""

    function: str

    @property
    def name(self) -> str:
        return self.function

    def params(self) -> dict[str, object]:
        return {}

    def infer(self, inputs: Types) -> TensorType:
        if self.function in ("abs", "neg", "sign", "relu"):
            _require_kind(self.name, inputs[0], "float", "int")
        else:
            _require_kind(self.name, inputs[0], "bool" if self.function == "not" else "float")
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        return UNARY[self.function](inputs[0])


class Binary(Elementwise):
    """Broadcasts as numpy does. On integers "div" rounds toward zero, and "floor_div" down.

    "mod" is what "floor_div" leaves over.
    """

    function: str

    @property
    def name(self) -> str:
        return self.function

    def params(self) -> dict[str, object]:
        return {}

    def infer(self, inputs: Types) -> TensorType:
        a, b = inputs
        require_one_type(inputs)
        if self.function in LOGIC:
            _require_kind(self.name, a, "bool")
        elif self.function in ("floor_div", "mod", "pow"):
            _require_kind(self.name, a, "float" if self.function == "pow" else "int")
        else:
            _require_kind(self.name, a, "float", "int")
        dtype = a.dtype if self.function in ARITHMETIC else "bool"
        return TensorType(broadcast(a.shape, b.shape), dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return BINARY[self.function](inputs[0], inputs[1])


class Remainder(Elementwise):
    """What is left of one float by another, without rounding. Neither is negative."""

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(broadcast(*(x.shape for x in inputs)), "float32")

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.fmod(inputs[0], inputs[1]))


class Where(Elementwise):
    """Inputs: the condition, the values where it holds, the values elsewhere."""

    def infer(self, inputs: Types) -> TensorType:
        _require_kind(self.name, inputs[0], "bool")
        require_one_type(inputs[1:])
        return TensorType(broadcast(*(source.shape for source in inputs)), inputs[1].dtype)

    def evaluate(self, inputs: Arrays) -> Array:
        return np.where(inputs[0], inputs[1], inputs[2])


class Cast(Elementwise):
    """A float is rounded toward zero, and a number too large for a narrow integer wraps around."""

    to: DType

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(inputs[0].shape, self.to)

    def evaluate(self, inputs: Arrays) -> Array:
        (x,) = inputs
        return (x.astype(np.int64) if self.to in NARROW_INTEGERS else x).astype(self.to)


class Clip(Elementwise):
    """`min(max(x, low), high)`."""

    low: float
    high: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.minimum(np.maximum(inputs[0], self.low), self.high))


class LeakyRelu(Elementwise):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    alpha: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.where(inputs[0] < 0, inputs[0] * self.alpha, inputs[0])


class Elu(Elementwise):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.where(inputs[0] < 0, np.expm1(inputs[0]) * self.alpha, inputs[0])


class HardSigmoid(Elementwise):
    """`alpha * x + beta`, clipped to between 0 and 1."""

    alpha: float
    beta: float

    def evaluate(self, inputs: Arrays) -> Array:
        return np.asarray(np.clip(inputs[0] * self.alpha + self.beta, 0, 1))


class PRelu(Op):
    """Inputs: a channels-first tensor, and one slope per channel."""

    def infer(self, inputs: Types) -> TensorType:
        x, slopes = inputs
        require_float(inputs)
        if len(x.shape) < 2 or slopes.shape != x.shape[1:2]:
            raise mismatch(f"slopes of {list(slopes.shape)} don't suit an input of {list(x.shape)}")
        return x

    def evaluate(self, inputs: Arrays) -> Array:
        x, slopes = inputs
        return np.where(x < 0, x * along_channels(slopes, x.ndim), x)
