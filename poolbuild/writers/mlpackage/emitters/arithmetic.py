"""Activations, arithmetic, normalisations and reductions."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import broadcast
from poolbuild.writers.coreml.forms import is_native_clip, is_native_power
from poolbuild.writers.mlpackage.builder import CAST_NAMES, Argument, MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS
from poolbuild.writers.op_table import has_constant_weights, is_float

# No softplus: the Neural Engine's is reported to give 0 above about 10.4.
_FLOAT_UNARY = (
    "ceil",
    "cos",
    "erf",
    "exp",
    "floor",
    "relu",
    "sigmoid",
    "silu",
    "sin",
    "sqrt",
    "tanh",
)


_BINARY = {
    **{
        name: name
        for name in ("add", "sub", "mul", "equal", "greater", "greater_equal", "less", "less_equal")
    },
    "floor_div": "floor_div",
    "max": "maximum",
    "min": "minimum",
    "and": "logical_and",
    "or": "logical_or",
}


@OPS.emits(ops.Unary, _FLOAT_UNARY, when=is_float)
@OPS.emits(ops.Unary, ("abs", "sign", "not"))
def unary(out: MilBuilder, node: Node, op: ops.Unary) -> None:
    out.emit(node, "logical_not" if op.name == "not" else op.name, x=node.inputs[0])


@OPS.emits(ops.Unary, ("log",))
def log(out: MilBuilder, node: Node, op: ops.Unary) -> None:
    """With Apple's default epsilon, the log of 0 would be -103."""
    out.emit(node, "log", x=node.inputs[0], epsilon=0.0)


@OPS.emits(ops.Unary, ("gelu", "gelu_tanh"))
def gelu(out: MilBuilder, node: Node, op: ops.Unary) -> None:
    out.emit(
        node, "gelu", x=node.inputs[0], mode="EXACT" if op.name == "gelu" else "TANH_APPROXIMATION"
    )


@OPS.emits(ops.Binary, _BINARY)
@OPS.emits(ops.Binary, ("div",), when=is_float)
@OPS.emits(ops.Binary, ("pow",), when=is_native_power)
def binary(out: MilBuilder, node: Node, op: ops.Binary) -> None:
    op_type = {**_BINARY, "div": "real_div", "pow": "pow"}[op.name]
    out.emit(node, op_type, x=node.inputs[0], y=node.inputs[1])


def values_give_the_shape(node: Node, op: ops.Where) -> bool:
    """Apple's loader infers the result's shape without looking at the condition."""
    return broadcast(node.inputs[1].shape, node.inputs[2].shape) == node.shape


@OPS.emits(ops.Where, when=values_give_the_shape)
def where(out: MilBuilder, node: Node, op: ops.Where) -> None:
    out.emit(node, "select", cond=node.inputs[0], a=node.inputs[1], b=node.inputs[2])


@OPS.emits(ops.Cast)
def cast(out: MilBuilder, node: Node, op: ops.Cast) -> None:
    out.emit(node, "cast", x=node.inputs[0], dtype=CAST_NAMES[out.dtype(node)])


@OPS.emits(ops.Clip, when=is_native_clip)
def clip(out: MilBuilder, node: Node, op: ops.Clip) -> None:
    if (op.low, op.high) == (0, 6):
        out.emit(node, "relu6", x=node.inputs[0])
    else:
        out.emit(node, "clip", x=node.inputs[0], alpha=float(op.low), beta=float(op.high))


@OPS.emits(ops.LeakyRelu)
@OPS.emits(ops.Elu)
def with_alpha(out: MilBuilder, node: Node, op: ops.LeakyRelu | ops.Elu) -> None:
    out.emit(node, op.name, x=node.inputs[0], alpha=float(op.alpha))


@OPS.emits(ops.HardSigmoid)
def hard_sigmoid(out: MilBuilder, node: Node, op: ops.HardSigmoid) -> None:
    out.emit(node, "sigmoid_hard", x=node.inputs[0], alpha=float(op.alpha), beta=float(op.beta))


@OPS.emits(ops.PRelu, when=lambda node, op: node.rank == 4 and has_constant_weights(node))
def prelu(out: MilBuilder, node: Node, op: ops.PRelu) -> None:
    out.emit(node, "prelu", x=node.inputs[0], alpha=node.inputs[1])


@OPS.emits(ops.Softmax)
def softmax(out: MilBuilder, node: Node, op: ops.Softmax) -> None:
    out.emit(node, "softmax", x=node.inputs[0], axis=op.axis)


# Apple doesn't say where an even window is centred.
@OPS.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2)
def lrn(out: MilBuilder, node: Node, op: ops.Lrn) -> None:
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "k": float(op.bias)}
    out.emit(node, "local_response_norm", x=node.inputs[0], size=op.size, **numbers)


def _epsilon(out: MilBuilder, node: Node, op: ops.Standardize | ops.RmsNorm) -> float:
    """BERT's 1e-12 would round to 0 in half precision, and a constant row would give NaN."""
    smallest_positive = float(np.finfo(out.dtype(node)).smallest_subnormal)
    return max(op.epsilon, smallest_positive) if op.epsilon else 0.0


@OPS.emits(ops.Standardize, when=lambda node, op: node.rank == 4 and op.axes == (2, 3))
def instance_norm(out: MilBuilder, node: Node, op: ops.Standardize) -> None:
    out.emit(node, "instance_norm", x=node.inputs[0], epsilon=_epsilon(out, node, op))


@OPS.emits(ops.Standardize)
def layer_norm(out: MilBuilder, node: Node, op: ops.Standardize) -> None:
    out.emit(node, "layer_norm", x=node.inputs[0], axes=op.axes, epsilon=_epsilon(out, node, op))


@OPS.emits(ops.LayerNorm, when=lambda node, op: isinstance(op.norm, ops.Standardize))
def layer_norm_with_parameters(out: MilBuilder, node: Node, op: ops.LayerNorm) -> None:
    x, gamma, beta = node.inputs
    epsilon = _epsilon(out, node, op.norm)
    out.emit(node, "layer_norm", x=x, axes=op.norm.axes, gamma=gamma, beta=beta, epsilon=epsilon)


@OPS.emits(ops.Reduce)
def reduce(out: MilBuilder, node: Node, op: ops.Reduce) -> None:
    out.emit(node, op.name, x=node.inputs[0], axes=op.axes, keep_dims=True)


@OPS.emits(ops.ArgReduce)
def arg_reduce(out: MilBuilder, node: Node, op: ops.ArgReduce) -> None:
    dtype = "int32" if out.ios >= 17 else None
    out.emit(
        node,
        f"reduce_arg{op.function}",
        x=node.inputs[0],
        axis=op.axis,
        keep_dims=True,
        output_dtype=dtype,
    )


@OPS.emits(ops.CumSum)
def cumsum(out: MilBuilder, node: Node, op: ops.CumSum) -> None:
    out.emit(
        node, "cumsum", x=node.inputs[0], axis=op.axis, exclusive=op.exclusive, reverse=op.reverse
    )


@OPS.emits(ops.FakeQuantize, since=17)
def fake_quantize(out: MilBuilder, node: Node, op: ops.FakeQuantize) -> None:
    """Core ML runs on integers the ops that stand between a dequantize and a quantize."""
    grid = op.grid
    numbers: dict[str, Argument] = {
        "scale": float(grid.scale),
        "zero_point": out.integer("zero_point", grid.zero_point, grid.dtype),
    }
    levels = out.step(
        node,
        "quantize",
        grid.dtype,
        node.shape,
        input=node.inputs[0],
        output_dtype=grid.dtype,
        **numbers,
    )
    out.emit(node, "dequantize", input=levels, **numbers)
