"""Activations, arithmetic and constants."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.readers.mmdnn.operators.rule import (
    MANY,
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

_UNARY = ("Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Sigmoid", "Softplus", "Sqrt", "Tanh")
_COMBINING = {
    "Div": "div",
    "Max": "max",
    "Maximum": "max",
    "Maxmum": "max",
    "Minimum": "min",
    "Pow": "pow",
    "RealDiv": "div",
    "Sub": "sub",
}


def _unary(function: str, call: Call) -> Node:
    return compose.unary(function, call.x)


def _combine(function: str, call: Call) -> Node:
    rank = max(x.rank for x in call.inputs)
    operands = [
        widened(x, rank) if shape and len(shape) == rank else x
        for x, shape in zip(call.inputs, call.recorded.inputs, strict=True)
    ]
    if any(x.kind == "float" for x in operands):
        operands = [compose.cast(x, "float32") for x in operands]
    elif typed := next((x for x in operands if x.kind == "int" and not x.is_constant), None):
        # MMdnn doesn't keep the width of a constant integer.
        operands = [compose.cast(x, typed.dtype) if x.is_constant else x for x in operands]
    return reduce(partial(compose.binary, function), operands)


def _commutative(function: str, call: Call) -> Node:
    if len(call.inputs) > 1:
        return _combine(function, call)
    # The other operand was a TensorFlow variable, stored under either of two names or both.
    stored = call.weights.peek(call.node)
    shapes = {name: stored[name].shape for name in ("weights", "alpha") if name in stored}
    variable, *_ = call.arrays(**shapes or {"weights": call.x.shape[-1:]})
    return compose.binary(function, call.x, variable)


def _alpha_and_beta(call: Call) -> tuple[float, float]:
    return call.get("alpha", float), call.get("beta", float)


def _linear(call: Call) -> Node:
    alpha, beta = _alpha_and_beta(call)
    return call.x * alpha + beta


def _scaled_tanh(call: Call) -> Node:
    alpha, beta = _alpha_and_beta(call)
    return compose.unary("tanh", call.x * beta) * alpha


def _relu(call: Call) -> Node:
    if "max_value" in call:
        return compose.clip(call.x, 0, call.get("max_value", float))
    return compose.unary("relu", call.x)


def _concatenated_relu(call: Call) -> Node:
    both_signs = compose.concat([call.x, compose.unary("neg", call.x)], call.axis(-1))
    return compose.unary("relu", both_signs)


def _softmax(call: Call) -> Node:
    # Nodes from TensorFlow, which carry `shape`, say dim 1 and mean the last axis.
    axis = call.axis(-1 if "shape" in call else call.get("dim", int, -1))
    if axis != call.x.rank - 1 or axis < 2:
        return apply(ops.Softmax(axis), call.x)
    return channels_last(apply(ops.Softmax(1), channels_first(call.x)))


def _constant(call: Call) -> Node:
    dtype = call.get("dtype", str, "")
    recorded = [size or 1 for size in call.recorded.output or ()]
    if "value" not in call:
        stored = call.weights.peek(call.node).get("value")
        (value,) = call.arrays(value=tuple(recorded) if stored is None else stored.shape)
        return compose.cast(value, "int64" if "int" in dtype else "float32")
    written = call.node.attributes["value"]
    items = written if isinstance(written, list) else [written]
    if not all(isinstance(item, int | float) for item in items):
        raise UnsupportedError("its value is not written as numbers", "keep it in the .npy")
    is_whole = "float" not in dtype and all(isinstance(item, int) for item in items)
    array = np.array(written, np.int64 if is_whole else np.float32)
    fits = recorded and math.prod(recorded) == array.size and len(recorded) <= 8
    return constant(array.reshape(recorded) if fits else array)


def _cast(call: Call) -> Node:
    dtype = call.get("dstType" if "dstType" in call else "dtype", str)
    if not dtype.startswith("float"):
        raise UnsupportedError(f"it casts to {dtype!r}", "cut the graph before it with outputs")
    return compose.cast(call.x, "float32")


def _matmul(call: Call) -> Node:
    a, b = call.inputs
    if b.is_constant and b.rank == 2:
        return compose.linear(a, compose.transpose(b, (1, 0)))
    return apply(ops.MatMul(), a, b)


_ELU = Rule(lambda call: apply(ops.Elu(call.get("alpha", float, 1.0)), call.x), ("alpha",))
_CONSTANT = Rule(_constant, ("value",), inputs=(0, 0))
RULES = {
    **{op: Rule(partial(_unary, op.lower())) for op in _UNARY},
    **{op: Rule(partial(_combine, f), inputs=(2, MANY)) for op, f in _COMBINING.items()},
    **dict.fromkeys(("Add", "AddV2"), Rule(partial(_commutative, "add"), inputs=(1, MANY))),
    "Avg": Rule(lambda call: _combine("add", call) / len(call.inputs), inputs=(2, MANY)),
    "CRelu": Rule(_concatenated_relu),
    "Cast": Rule(_cast, ("dstType",)),
    "Const": _CONSTANT,
    "Constant": _CONSTANT,
    "Dropout": Rule(lambda call: call.x, ("keep_prob", "seed", "mode")),
    "ELU": _ELU,
    "Elu": _ELU,
    # As Keras 2 defines it, the one source of this op.
    "HardSigmoid": Rule(lambda call: apply(ops.HardSigmoid(0.2, 0.5), call.x)),
    "Identity": Rule(lambda call: call.x),
    "LeakyRelu": Rule(
        lambda call: apply(ops.LeakyRelu(call.get("alpha", float)), call.x), ("alpha",)
    ),
    "MatMul": Rule(_matmul, inputs=(2, 2)),
    "Mul": Rule(partial(_commutative, "mul"), inputs=(1, MANY)),
    "Reciprocal": Rule(lambda call: 1 / call.x),
    "Relu": Rule(_relu, ("max_value",)),
    "Relu6": Rule(lambda call: compose.clip(call.x, 0, 6), ("max_value",)),
    "Rsqrt": Rule(lambda call: 1 / compose.unary("sqrt", call.x)),
    "ScaledTanh": Rule(_scaled_tanh, ("alpha", "beta")),
    "SigmoidHard": Rule(
        lambda call: apply(ops.HardSigmoid(*_alpha_and_beta(call)), call.x), ("alpha", "beta")
    ),
    "Softmax": Rule(_softmax, ("dim",)),
    "Softsign": Rule(lambda call: call.x / (compose.unary("abs", call.x) + 1)),
    "Square": Rule(lambda call: call.x * call.x),
    "linear": Rule(_linear, ("alpha", "beta")),
}
