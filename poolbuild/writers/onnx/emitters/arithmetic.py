"""Activations, normalisations and reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.base import along_channels
from poolbuild.ir.ranges import usual_range
from poolbuild.ir.sizes import fixed, is_flexible, may_be_empty
from poolbuild.writers.onnx.builder import OnnxBuilder, Source, ints
from poolbuild.writers.onnx.emitters.table import OPS, op_type
from poolbuild.writers.op_table import has_constant_weights, is_float, is_on_last_axes

_FLOAT_UNARY = "ceil cos erf exp floor hard_swish relu round sigmoid sin softplus sqrt tanh"


@OPS.emits(ops.Unary, _FLOAT_UNARY.split(), when=is_float)
@OPS.emits(ops.Unary, ("abs", "neg", "not", "sign"))
def without_attributes(out: OnnxBuilder, node: Node, op: ops.Op) -> None:
    out.emit(node, op_type(op), *node.inputs)


@OPS.emits(ops.Unary, ("log",), when=is_float)
def log(out: OnnxBuilder, node: Node, op: ops.Unary) -> None:
    """OpenCV takes the log of an exponential plus anything for a softplus."""
    (x,) = node.inputs
    looks_like_softplus = x.op.name == "add" and any(term.op.name == "exp" for term in x.inputs)
    out.emit(node, "Log", out.step(node, "Identity", x) if looks_like_softplus else x)


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
def with_float_attributes(out: OnnxBuilder, node: Node, op: Any) -> None:
    out.emit(node, op_type(op), *node.inputs, **{k: float(v) for k, v in op.params().items()})


@OPS.emits(ops.HardSigmoid)
def hard_sigmoid(out: OnnxBuilder, node: Node, op: ops.HardSigmoid) -> None:
    """With its default beta spelt out, OpenCV takes any gate that it feeds for a hard swish."""
    beta = {} if op.beta == 0.5 else {"beta": float(op.beta)}
    out.emit(node, "HardSigmoid", *node.inputs, alpha=float(op.alpha), **beta)


@OPS.emits(ops.Softmax)
@OPS.emits(ops.Transpose)
def with_own_attributes(out: OnnxBuilder, node: Node, op: ops.Op) -> None:
    out.emit(node, op_type(op), *node.inputs, **op.params())


@OPS.emits(ops.Clip)
def clip(out: OnnxBuilder, node: Node, op: ops.Clip) -> None:
    out.emit(node, "Clip", *node.inputs, *(np.array(v, np.float32) for v in (op.low, op.high)))


@OPS.emits(ops.PRelu, when=lambda node, op: has_constant_weights(node))
def prelu(out: OnnxBuilder, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "PRelu", node.inputs[0], along_channels(node.inputs[1].value, node.rank))


@OPS.emits(ops.ScaleShift, when=lambda node, op: node.rank > 2)
def scale_shift(out: OnnxBuilder, node: Node, op: ops.ScaleShift) -> None:
    zeros = np.zeros(fixed(node.shape[1]), np.float32)
    out.emit(node, "BatchNormalization", *node.inputs, zeros, zeros + 1, epsilon=0.0)


@OPS.emits(
    ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2 and min(op.alpha, op.beta) > 0
)
def lrn(out: OnnxBuilder, node: Node, op: ops.Lrn) -> None:
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.bias)}
    out.emit(node, "LRN", *node.inputs, size=op.size, **numbers)


def _is_instance_norm(node: Node, op: ops.Standardize) -> bool:
    return op.axes == tuple(range(2, node.rank)) and not is_flexible(node.shape[1:2])


@OPS.emits(ops.Standardize, when=_is_instance_norm)
def instance_norm(out: OnnxBuilder, node: Node, op: ops.Standardize) -> None:
    zeros = np.zeros(fixed(node.shape[1]), np.float32)
    out.emit(
        node, "InstanceNormalization", *node.inputs, zeros + 1, zeros, epsilon=float(op.epsilon)
    )


def _is_layer_norm(node: Node, op: ops.LayerNorm) -> bool:
    return isinstance(op.norm, ops.Standardize) and is_on_last_axes(node, op)


@OPS.emits(ops.LayerNorm, when=_is_layer_norm)
def layer_norm(out: OnnxBuilder, node: Node, op: ops.LayerNorm) -> None:
    axis, epsilon = op.norm.axes[0], float(op.norm.epsilon)
    out.emit(node, "LayerNormalization", *node.inputs, axis=axis, epsilon=epsilon)


def is_global(node: Node, op: ops.Reduce) -> bool:
    """OpenCV refuses a global pool of three spatial axes, and takes the reduction."""
    if not is_float(node, op) or node.rank > 4 or op.axes != tuple(range(2, node.rank)):
        return False
    if may_be_empty(node.shape[1:]):
        return False
    # onnxruntime's max pool gives the lowest float for -inf.
    return op.function != "max" or usual_range(node.inputs[0]).low > -np.inf


@OPS.emits(ops.Reduce, ("reduce_mean", "reduce_max"), when=is_global)
def global_pool(out: OnnxBuilder, node: Node, op: ops.Reduce) -> None:
    out.emit(node, "GlobalMaxPool" if op.function == "max" else "GlobalAveragePool", *node.inputs)


@OPS.emits(ops.Reduce)
def reduce(out: OnnxBuilder, node: Node, op: ops.Reduce) -> None:
    """OpenCV reads the wrong cells for three axes or more, so they go two at a time."""
    x: Source = node.inputs[0]
    axes = op.axes
    while len(axes) > 2:
        x, axes = out.step(node, op_type(op), x, ints(axes[-2:]), keepdims=1), axes[:-2]
    out.emit(node, op_type(op), x, ints(axes), keepdims=1)


@OPS.emits(ops.ArgReduce)
def arg_reduce(out: OnnxBuilder, node: Node, op: ops.ArgReduce) -> None:
    out.emit(node, op_type(op), *node.inputs, axis=op.axis, keepdims=1)


@OPS.emits(ops.CumSum)
def cumsum(out: OnnxBuilder, node: Node, op: ops.CumSum) -> None:
    axis = np.array(op.axis, np.int64)
    out.emit(node, "CumSum", *node.inputs, axis, exclusive=op.exclusive, reverse=op.reverse)
