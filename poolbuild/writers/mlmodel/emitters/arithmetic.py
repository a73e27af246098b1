"""Activations, arithmetic, normalisations and reductions."""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.recognise.patterns import is_number
from poolbuild.writers.coreml.forms import is_native_clip, is_native_power
from poolbuild.writers.mlmodel.builder import NetworkBuilder
from poolbuild.writers.mlmodel.emitters.table import OPS
from poolbuild.writers.op_table import has_constant_weights, is_float

# No softplus: the Neural Engine's is reported to give 0 above about 10.4.
_ACTIVATIONS = {"relu": "ReLU", "sigmoid": "sigmoid", "tanh": "tanh"}


_OWN_LAYERS = {
    **{name: name for name in ("ceil", "cos", "erf", "floor", "gelu", "sign", "sin")},
    "not": "logicalNot",
}


_BINARY = {
    "add": "addBroadcastable",
    "sub": "subtractBroadcastable",
    "mul": "multiplyBroadcastable",
    "max": "maxBroadcastable",
    "min": "minBroadcastable",
    "equal": "equal",
    "greater": "greaterThan",
    "greater_equal": "greaterEqual",
    "less": "lessThan",
    "less_equal": "lessEqual",
    "and": "logicalAnd",
    "or": "logicalOr",
}


_FLOAT_BINARY = {"div": "divideBroadcastable", "pow": "powBroadcastable"}


@OPS.emits(ops.ScaleShift, when=lambda node, op: node.rank == 4)
def scale(out: NetworkBuilder, node: Node, op: ops.ScaleShift) -> None:
    shapes = {"shapeScale": node.shape[1:2], "shapeBias": node.shape[1:2]}
    vectors = {"scale": out.weights(node, 1), "bias": out.weights(node, 2)}
    out.emit(node, "scale", node.inputs[:1], hasBias=True, **shapes, **vectors)


@OPS.emits(ops.Unary, (*_ACTIVATIONS, *_OWN_LAYERS, "abs", "exp", "log", "sqrt"))
def unary(out: NetworkBuilder, node: Node, op: ops.Unary) -> None:
    if op.name in _ACTIVATIONS:
        out.emit(node, "activation", node.inputs, **{_ACTIVATIONS[op.name]: {}})
    elif op.name in _OWN_LAYERS:
        out.emit(node, _OWN_LAYERS[op.name], node.inputs)
    else:
        # An epsilon of 0 would mean the default of 1e-6.
        out.emit(
            node, "unary", node.inputs, type=op.name.upper(), alpha=1.0, scale=1.0, epsilon=1e-45
        )


@OPS.emits(ops.Unary, ("gelu_tanh",))
def gelu_tanh(out: NetworkBuilder, node: Node, op: ops.Unary) -> None:
    out.emit(node, "gelu", node.inputs, mode="TANH_APPROXIMATION")


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
@OPS.emits(ops.HardSigmoid)
def activation(out: NetworkBuilder, node: Node, op: ops.Op) -> None:
    kind = {"leaky_relu": "leakyReLU", "elu": "ELU", "hard_sigmoid": "sigmoidHard"}[op.name]
    out.emit(node, "activation", node.inputs, **{kind: op.params()})


@OPS.emits(ops.PRelu, when=lambda node, op: node.rank == 4 and has_constant_weights(node))
def prelu(out: NetworkBuilder, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "activation", node.inputs[:1], PReLU={"alpha": out.weights(node, 1)})


@OPS.emits(ops.Binary, _BINARY)
@OPS.emits(ops.Binary, ("div",), when=is_float)
@OPS.emits(ops.Binary, ("pow",), when=is_native_power)
def binary(out: NetworkBuilder, node: Node, op: ops.Binary) -> None:
    """Broadcastable layers are reported to leave the Neural Engine, so plain ones come first."""
    plain = {"add": "add", "mul": "multiply"}.get(op.name)
    full, other = node.inputs
    if plain and (full.shape != node.shape or full.is_constant) and other.shape == node.shape:
        full, other = other, full
    if full.shape == node.shape and (linear := _by_a_number(op, other)):
        kind, alpha = linear
        out.emit(node, kind, [full], alpha=alpha)
    elif plain and full.shape == node.shape and _fits_a_plain_layer(other.shape, node.shape):
        out.emit(node, plain, [full, other])
    else:
        out.emit(node, (_BINARY | _FLOAT_BINARY)[op.name], node.inputs)


def _by_a_number(op: ops.Binary, other: Node) -> tuple[str, float] | None:
    """The plain layer that does it with one input, and that layer's alpha."""
    if not is_number(other) or not np.isfinite(number := other.value.item()):
        return None
    if op.name == "div" and abs(math.frexp(number)[0]) == 0.5 and abs(1 / number) <= -LOWEST:
        # Only a power of two has an exact reciprocal, and that of the very smallest overflows.
        return "multiply", 1 / number
    return {"add": ("add", number), "sub": ("add", -number), "mul": ("multiply", number)}.get(
        op.name
    )


def _fits_a_plain_layer(shape: Shape, full: Shape) -> bool:
    """Beside an image, those take a value for each image, for each channel or for each pixel."""
    if len(shape) != 4 or len(full) != 4:
        return shape == full
    batch, channels, height, width = full
    return shape in (full, (batch, 1, 1, 1), (batch, channels, 1, 1), (batch, 1, height, width))


@OPS.emits(ops.Where)
def where(out: NetworkBuilder, node: Node, op: ops.Where) -> None:
    out.emit(node, "whereBroadcastable", node.inputs)


@OPS.emits(ops.Cast, when=lambda node, op: op.to != "bool")
def cast(out: NetworkBuilder, node: Node, op: ops.Cast) -> None:
    if is_float(node, op):
        size = out.step(node, "unary", node.inputs, type="ABS", alpha=1.0, scale=1.0)
        parts = [out.step(node, "floor", [size]), out.step(node, "sign", node.inputs)]
        out.emit(node, "multiply", parts)
    else:
        out.emit(node, "activation", node.inputs, linear={"alpha": 1.0})


@OPS.emits(ops.Clip, when=is_native_clip)
def clip(out: NetworkBuilder, node: Node, op: ops.Clip) -> None:
    out.emit(node, "clip", node.inputs, minVal=op.low, maxVal=op.high)


# Apple doesn't say where an even window is centred, and takes a k of 0 to mean 1.
@OPS.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2 and op.bias > 0)
def lrn(out: NetworkBuilder, node: Node, op: ops.Lrn) -> None:
    out.emit(node, "lrn", node.inputs, alpha=op.alpha, beta=op.beta, localSize=op.size, k=op.bias)


@OPS.emits(
    ops.Reduce,
    ("reduce_mean", "reduce_max"),
    when=lambda node, op: node.rank == 4 and op.axes == (2, 3),
)
def global_pool(out: NetworkBuilder, node: Node, op: ops.Reduce) -> None:
    kind = "MAX" if op.function == "max" else "AVERAGE"
    sizes = {"kernelSize": node.inputs[0].shape[2:], "stride": (1, 1)}
    out.emit(
        node,
        "pooling",
        node.inputs,
        type=kind,
        valid={},
        avgPoolExcludePadding=True,
        globalPooling=True,
        **sizes,
    )


@OPS.emits(ops.Reduce)
def reduce(out: NetworkBuilder, node: Node, op: ops.Reduce) -> None:
    out.emit(node, f"reduce{op.function.title()}", node.inputs, axes=op.axes, keepDims=True)
