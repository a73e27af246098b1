"""Activations."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.compose import (
    along_axis,
    arange,
    arg_reduce,
    binary,
    cast,
    clip,
    flatten,
    holds,
    reshape,
    unary,
    where,
)
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import axis_of, count
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.common.arithmetic import log_softmax, sloped
from poolbuild.readers.common.parameters import number_in
from poolbuild.readers.onnx.registry import Call, one_of, reads

_PLAIN = {
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softplus": "softplus",
    "HardSwish": "hard_swish",
}


@reads(*_PLAIN, since=6)
def plain(call: Call, x: Node) -> Node:
    return unary(_PLAIN[call.op_type], x)


@reads("LeakyRelu", since=6)
def leaky_relu(call: Call, x: Node, *, alpha: float = 0.01) -> Node:
    return apply(ops.LeakyRelu(alpha), x)


@reads("Elu", since=6)
def elu(call: Call, x: Node, *, alpha: float = 1.0) -> Node:
    return apply(ops.Elu(alpha), x)


@reads("Selu", since=6)
def selu(call: Call, x: Node, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Node:
    return apply(ops.Elu(alpha), x) * gamma


@reads("Celu", since=12)
def celu(call: Call, x: Node, *, alpha: float = 1.0) -> Node:
    if alpha > 0:
        return apply(ops.Elu(1.0), x / alpha) * alpha
    return unary("relu", x) + binary("min", (unary("exp", x / alpha) - 1) * alpha, 0)


@reads("HardSigmoid", since=6)
def hard_sigmoid(call: Call, x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return apply(ops.HardSigmoid(alpha, beta), x)


@reads("ThresholdedRelu")
def thresholded_relu(call: Call, x: Node, *, alpha: float = 1.0) -> Node:
    return where(binary("greater", x, alpha), x, 0)


@reads("Shrink", since=9)
def shrink(call: Call, x: Node, *, bias: float = 0.0, lambd: float = 0.5) -> Node:
    above = where(binary("greater", x, lambd), x - bias, 0)
    return where(binary("less", x, -lambd), x + bias, above)


@reads("Softsign")
def softsign(call: Call, x: Node) -> Node:
    return x / (unary("abs", x) + 1)


@reads("Mish", since=18)
def mish(call: Call, x: Node) -> Node:
    return unary("mish", x)


@reads("Swish", since=24)
def swish(call: Call, x: Node, *, alpha: float = 1.0) -> Node:
    return x * unary("sigmoid", x if alpha == 1 else x * alpha)


@reads("Gelu", since=20)
def gelu(call: Call, x: Node, *, approximate: str = "none") -> Node:
    is_exact = one_of("approximate", approximate, ("none", "tanh")) == "none"
    return unary("gelu" if is_exact else "gelu_tanh", x)


@reads("SwiGLU", since=28)
def swiglu(call: Call, gate: Node, x: Node, *, alpha: float = 1.0) -> Node:
    return swish(call, gate, alpha=alpha) * x


@reads("GeGLU", since=29)
def geglu(call: Call, gate: Node, x: Node, *, approximate: str = "none") -> Node:
    return gelu(call, gate, approximate=approximate) * x


@reads("PRelu")
def prelu(call: Call, x: Node, slope: Node) -> Node:
    return sloped(x, slope)


@reads("Clip", since=6)
def clip_by_attributes(call: Call, x: Node, *, min: float = LOWEST, max: float = -LOWEST) -> Node:
    return clip(x, min, max)


@reads("Clip", since=11)
def clip_by_inputs(call: Call, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    if x.kind == "float" and all(bound is None or bound.is_constant for bound in (low, high)):
        return clip(x, number_in(low) if low else LOWEST, number_in(high) if high else -LOWEST)
    x = binary("max", x, low) if low else x
    return binary("min", x, high) if high else x


def _along(op_type: str, x: Node, axis: int) -> Node:
    if op_type == "Softmax":
        return apply(ops.Softmax(axis), x)
    if op_type == "Hardmax":
        positions = along_axis(arange(x.shape[axis]), axis, x.rank)
        return holds("equal", arg_reduce("max", x, axis), positions)
    return log_softmax(x, axis)


@reads("Softmax", "LogSoftmax", "Hardmax", since=13)
def softmax(call: Call, x: Node, *, axis: int = -1) -> Node:
    return _along(call.op_type, cast(x, "float32"), axis_of(axis, x.rank))


@reads("Softmax", "LogSoftmax", "Hardmax", since=1)
def softmax_of_rows(call: Call, x: Node, *, axis: int = 1) -> Node:
    """Before opset 13, everything from the axis on is one row."""
    axis = axis_of(axis, x.rank)
    if count(x.shape[axis + 1 :]) == 1:
        return _along(call.op_type, x, axis)
    return reshape(_along(call.op_type, flatten(x, axis), 1), x.shape)
