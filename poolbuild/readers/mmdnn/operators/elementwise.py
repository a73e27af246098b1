"""Activations, arithmetic, constants, and the normalisations that have no weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node, apply, constant
from poolbuild.readers.mmdnn.operators.rule import (
    MANY,
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

_UNARY = {
    name: name.lower()
    for name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Sigmoid", "Softplus", "Sqrt", "Tanh")
}
_COMBINING = {
    "Add": "add",
    "AddV2": "add",
    "Div": "div",
    "Max": "max",
    "Maximum": "max",
    "Maxmum": "max",
    "Minimum": "min",
    "Pow": "pow",
    "RealDiv": "div",
    "Sub": "sub",
}


def _unary(function: str) -> Callable[[Call], Node]:
    return lambda call: compose.unary(function, call.x)


def _combine(function: str, call: Call) -> Node:
    rank = max(x.rank for x in call.inputs)
    operands = [
        widened(x, rank) if shape and len(shape) == rank else x
        for x, shape in zip(call.inputs, call.recorded.inputs, strict=True)
    ]
    if any(x.kind == "float" for x in operands):
        operands = [compose.cast(x, "float") for x in operands]
    return reduce(partial(compose.binary, function), operands)


def _multiply(call: Call) -> Node:
    if len(call.inputs) > 1:
        return _combine("mul", call)
    # A TensorFlow variable that multiplies is kept with the weights.
    stored = call.weights.peek(call.node).get("alpha")
    (alpha,) = call.arrays(alpha=call.x.shape[-1:] if stored is None else stored.shape)
    return call.x * alpha


def _relu(call: Call) -> Node:
    if "max_value" in call:
        return compose.clip(call.x, 0, call.get("max_value", float))
    return compose.unary("relu", call.x)


def _softmax(call: Call) -> Node:
    # Nodes from TensorFlow, which carry `shape`, say dim 1 and mean the last axis.
    axis = call.axis(-1 if "shape" in call else call.get("dim", int, -1))
    if axis != call.x.rank - 1 or axis < 2:
        return apply(ops.Softmax(axis), call.x)
    return channels_last(apply(ops.Softmax(1), channels_first(call.x)))


def _lrn(call: Call) -> Node:
    size = call.get("size", int)
    # Early versions wrote the radius plus one for the size, and the earliest `k` for the bias.
    if "k" in call or size % 2 == 0:
        size = 2 * size - 1
    elif size == 3:
        call.step.warn("early MMdnn wrote a size of 3 for 5; if the source had 5, correct it")
    bias = call.get("k" if "k" in call else "bias", float, 1.0)
    op = ops.Lrn(size, call.get("alpha", float), call.get("beta", float), bias)
    return channels_last(apply(op, channels_first(widened(call.x, 4))))


def _constant(call: Call) -> Node:
    is_whole = "int" in call.get("dtype", str, "float32")
    recorded = [size or 1 for size in call.recorded.output or ()]
    if "value" not in call:
        stored = call.weights.peek(call.node).get("value")
        (value,) = call.arrays(value=tuple(recorded) if stored is None else stored.shape)
        return compose.cast(value, "int" if is_whole else "float")
    written = call.node.attributes["value"]
    items = written if isinstance(written, list) else [written]
    if not all(isinstance(item, int | float) for item in items):
        raise UnsupportedError("its value is not written as numbers", "keep it in the .npy")
    is_whole = is_whole and all(isinstance(item, int) for item in items)
    array = np.array(written, np.int64 if is_whole else np.float32)
    fits = recorded and math.prod(recorded) == array.size and len(recorded) <= 8
    return constant(array.reshape(recorded) if fits else array)


def _cast(call: Call) -> Node:
    dtype = call.get("dstType" if "dstType" in call else "dtype", str)
    if not dtype.startswith("float"):
        raise UnsupportedError(f"it casts to {dtype!r}", "cut the graph before it with outputs")
    return compose.cast(call.x, "float")


def _matmul(call: Call) -> Node:
    a, b = call.inputs
    if b.is_constant and b.rank == 2:
        return compose.linear(a, compose.transpose(b, (1, 0)))
    return apply(ops.MatMul(), a, b)


_ELU = Rule(lambda call: apply(ops.Elu(call.get("alpha", float, 1.0)), call.x), ("alpha",))
_CONSTANT = Rule(_constant, ("value",), inputs=(0, 0))
RULES = {
    **{op: Rule(_unary(function)) for op, function in _UNARY.items()},
    **{op: Rule(partial(_combine, f), inputs=(2, MANY)) for op, f in _COMBINING.items()},
    "Avg": Rule(lambda call: _combine("add", call) / len(call.inputs), inputs=(2, MANY)),
    "CRelu": Rule(
        lambda call: compose.unary(
            "relu", compose.concat([call.x, compose.unary("neg", call.x)], call.axis(-1))
        )
    ),
    "Cast": Rule(_cast, ("dstType",)),
    "Const": _CONSTANT,
    "Constant": _CONSTANT,
    "Dropout": Rule(lambda call: call.x, ("keep_prob", "seed", "mode")),
    "ELU": _ELU,
    "Elu": _ELU,
    # As Keras 2 defines it, the one source of this op.
    "HardSigmoid": Rule(lambda call: apply(ops.HardSigmoid(0.2, 0.5), call.x)),
    "Identity": Rule(lambda call: call.x),
    "LRN": Rule(_lrn, ("size", "alpha", "beta", "bias", "k")),
    "LeakyRelu": Rule(
        lambda call: apply(ops.LeakyRelu(call.get("alpha", float)), call.x), ("alpha",)
    ),
    "MatMul": Rule(_matmul, inputs=(2, 2)),
    "Mul": Rule(_multiply, inputs=(1, MANY)),
    "Reciprocal": Rule(lambda call: 1 / call.x),
    "Relu": Rule(_relu, ("max_value",)),
    "Relu6": Rule(lambda call: compose.clip(call.x, 0, 6), ("max_value",)),
    "Rsqrt": Rule(lambda call: 1 / compose.unary("sqrt", call.x)),
    "Softmax": Rule(_softmax, ("dim",)),
    "Softsign": Rule(lambda call: call.x / (compose.unary("abs", call.x) + 1)),
    "Square": Rule(lambda call: call.x * call.x),
}
