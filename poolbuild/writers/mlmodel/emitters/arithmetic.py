"""Activations, arithmetic, normalisations and reductions."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.writers.base import has_constant_weights, is_float
from poolbuild.writers.mlmodel.emitters.table import OPS
from poolbuild.writers.mlmodel.network import Network

_ACTIVATIONS = {"relu": "ReLU", "sigmoid": "sigmoid", "softplus": "softplus", "tanh": "tanh"}


_OWN_LAYERS = {name: name for name in ("ceil", "cos", "erf", "floor", "gelu", "sign", "sin")}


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
def scale(out: Network, node: Node, op: ops.ScaleShift) -> None:
    shapes = {"shapeScale": node.shape[1:2], "shapeBias": node.shape[1:2]}
    vectors = {"scale": out.weights(node, 1), "bias": out.weights(node, 2)}
    out.emit(node, "scale", node.inputs[:1], hasBias=True, **shapes, **vectors)


@OPS.emits(ops.Unary, (*_ACTIVATIONS, *_OWN_LAYERS, "abs", "exp", "log", "sqrt", "not"))
def unary(out: Network, node: Node, op: ops.Unary) -> None:
    if op.name in _ACTIVATIONS:
        out.emit(node, "activation", node.inputs, **{_ACTIVATIONS[op.name]: {}})
    elif op.name in _OWN_LAYERS or op.name == "not":
        out.emit(node, _OWN_LAYERS.get(op.name, "logicalNot"), node.inputs)
    else:
        # An epsilon of 0 would mean the default of 1e-6.
        out.emit(
            node, "unary", node.inputs, type=op.name.upper(), alpha=1.0, scale=1.0, epsilon=1e-45
        )


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
@OPS.emits(ops.HardSigmoid)
def activation(out: Network, node: Node, op: ops.Op) -> None:
    kind = {"leaky_relu": "leakyReLU", "elu": "ELU", "hard_sigmoid": "sigmoidHard"}[op.name]
    out.emit(node, "activation", node.inputs, **{kind: op.params()})


@OPS.emits(ops.PRelu, when=lambda node, op: node.rank == 4 and has_constant_weights(node))
def prelu(out: Network, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "activation", node.inputs[:1], PReLU={"alpha": out.weights(node, 1)})


@OPS.emits(ops.Binary, _BINARY)
@OPS.emits(ops.Binary, _FLOAT_BINARY, when=is_float)
def binary(out: Network, node: Node, op: ops.Binary) -> None:
    a, b = node.inputs
    plain = {"add": "add", "mul": "multiply"}.get(op.name) if a.shape == b.shape else None
    out.emit(node, plain or (_BINARY | _FLOAT_BINARY)[op.name], node.inputs)


@OPS.emits(ops.Where)
def where(out: Network, node: Node, op: ops.Where) -> None:
    out.emit(node, "whereBroadcastable", node.inputs)


@OPS.emits(ops.Cast, when=lambda node, op: op.to != "bool")
def cast(out: Network, node: Node, op: ops.Cast) -> None:
    if is_float(node, op):
        size = out.step(node, "unary", node.inputs, type="ABS", alpha=1.0, scale=1.0)
        parts = [out.step(node, "floor", [size]), out.step(node, "sign", node.inputs)]
        out.emit(node, "multiply", parts)
    else:
        out.emit(node, "activation", node.inputs, linear={"alpha": 1.0})


@OPS.emits(ops.Clip, when=lambda node, op: op.low < op.high)
def clip(out: Network, node: Node, op: ops.Clip) -> None:
    out.emit(node, "clip", node.inputs, minVal=op.low, maxVal=op.high)


# Apple doesn't say where an even window is centred, and takes a k of 0 to mean 1.
@OPS.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2 and op.bias > 0)
def lrn(out: Network, node: Node, op: ops.Lrn) -> None:
    out.emit(node, "lrn", node.inputs, alpha=op.alpha, beta=op.beta, localSize=op.size, k=op.bias)


@OPS.emits(
    ops.Reduce,
    ("reduce_mean", "reduce_max"),
    when=lambda node, op: node.rank == 4 and op.axes == (2, 3),
)
def global_pool(out: Network, node: Node, op: ops.Reduce) -> None:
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
def reduce(out: Network, node: Node, op: ops.Reduce) -> None:
    out.emit(node, f"reduce{op.function.title()}", node.inputs, axes=op.axes, keepDims=True)
