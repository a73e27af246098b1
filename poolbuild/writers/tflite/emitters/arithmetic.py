"""Emitters of activations, arithmetic and reductions."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, is_flexible, largest, replaced
from poolbuild.writers.op_table import is_float, is_square
from poolbuild.writers.tflite.builder import DTYPES, TfliteBuilder
from poolbuild.writers.tflite.emitters.table import (
    LITERT,
    ONERT,
    both_emit,
    fits,
    floats_fit,
    numbers_fit,
)
from poolbuild.writers.tflite.passes.fusion import fused_activation

# The others are their own names in capitals.
_NAMES = {
    "and": "LOGICAL_AND",
    "max": "MAXIMUM",
    "min": "MINIMUM",
    "mod": "FLOOR_MOD",
    "remainder": "FLOOR_MOD",
    "not": "LOGICAL_NOT",
    "or": "LOGICAL_OR",
    "reduce_mean": "MEAN",
    "reduce_sum": "SUM",
    "sigmoid": "LOGISTIC",
    "where": "SELECT_V2",
}
_FUNCTIONS = ("abs", "cos", "exp", "floor", "log", "neg", "relu", "sigmoid", "sin", "sqrt", "tanh")
_COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal")
_CLIPS = {(-1.0, 1.0): "RELU_N1_TO_1", (0.0, 6.0): "RELU6"}
# Both runtimes keep one running sum, which drifts by 0.5% over a million cells. Beyond this many,
# the axes are reduced one at a time.
_LONGEST_SUM = 2**14
# The ops that can apply an activation to their result, and their options.
_FUSING = {
    "add": schema.AddOptions,
    "sub": schema.SubOptions,
    "mul": schema.MulOptions,
    "div": schema.DivOptions,
}


def _name(op: ops.Op) -> str:
    return _NAMES.get(op.name) or op.name.upper()


@LITERT.emits(ops.Binary, ("pow",), when=lambda node, op: fits(node, op) and is_square(node, op))
def square(out: TfliteBuilder, node: Node, op: ops.Binary) -> None:
    x = out[node.inputs[0]]
    out.add("MUL", (x, x), out.result(node), schema.MulOptions())


@both_emit(ops.Unary, _FUNCTIONS, when=floats_fit)
@both_emit(ops.Unary, ("not",), when=fits)
@LITERT.emits(ops.Unary, ("ceil", "hard_swish", "round"), when=floats_fit)
@both_emit(ops.Binary, _COMPARISONS, when=numbers_fit)
@both_emit(ops.Binary, ("max", "min", "pow"), when=floats_fit)
@LITERT.emits(ops.Binary, ("floor_div", "max", "min"), when=numbers_fit)
@LITERT.emits(ops.Binary, ("mod",), when=lambda node, op: fits(node, op) and node.dtype == "long")
@LITERT.emits(ops.Remainder, when=floats_fit)
@both_emit(ops.Binary, ("and", "or"), when=fits)
@LITERT.emits(ops.Where, when=lambda node, op: node.rank <= 4 and node.kind != "bool")
@ONERT.emits(ops.Where, when=lambda node, op: node.rank <= 4 and node.kind == "float")
@LITERT.emits(ops.Elu, when=lambda node, op: op.alpha == 1)
def without_options(out: TfliteBuilder, node: Node, op: ops.Op) -> None:
    out.emit(_name(op), node)


@LITERT.emits(ops.Binary, _FUSING, when=numbers_fit)
@ONERT.emits(ops.Binary, ("add", "sub", "mul"), when=numbers_fit)
@ONERT.emits(ops.Binary, ("div",), when=floats_fit)
def arithmetic(out: TfliteBuilder, node: Node, op: ops.Binary) -> None:
    options = _FUSING[op.name](fused_activation_function=fused_activation(node))
    out.emit(_name(op), node, options=options)


@LITERT.emits(ops.Unary, ("gelu", "gelu_tanh"), when=is_float)
def gelu(out: TfliteBuilder, node: Node, op: ops.Unary) -> None:
    out.emit("GELU", node, options=schema.GeluOptions(approximate=op.name == "gelu_tanh"))


# The GPU takes the larger of x and alpha * x, which is right for these slopes alone.
@LITERT.emits(ops.LeakyRelu, when=lambda node, op: fits(node, op) and 0 < op.alpha <= 1)
@ONERT.emits(ops.LeakyRelu, when=fits)
def leaky_relu(out: TfliteBuilder, node: Node, op: ops.LeakyRelu) -> None:
    out.emit("LEAKY_RELU", node, options=schema.LeakyReluOptions(alpha=op.alpha))


@LITERT.emits(ops.Clip, when=lambda node, op: node.rank <= 4 and (op.low, op.high) in _CLIPS)
@ONERT.emits(ops.Clip, when=lambda node, op: node.rank <= 4 and (op.low, op.high) == (0, 6))
def clip(out: TfliteBuilder, node: Node, op: ops.Clip) -> None:
    out.emit(_CLIPS[op.low, op.high], node)


@both_emit(ops.HardSigmoid, when=fits)
def hard_sigmoid(out: TfliteBuilder, node: Node, op: ops.HardSigmoid) -> None:
    """As relu6(6 * alpha * x + 6 * beta) / 6, where the clip is free and alpha is mostly 1/6."""

    def step(name: str, x: int, number: float, output: int, activation: int = 0) -> int:
        operand = out.literal([number] if node.rank else number, "float32")
        options = _FUSING[name](fused_activation_function=activation)
        return out.add(name.upper(), (x, operand), output, options)

    x = out[node.inputs[0]]
    if np.float32(op.alpha) != np.float32(1 / 6):
        x = step("mul", x, 6 * op.alpha, out.inner("scaled", node.shape, "float32"))
    clipped = out.inner("clipped", node.shape, "float32")
    step("add", x, 6 * op.beta, clipped, schema.ACTIVATIONS[0, 6])
    step("mul", clipped, 1 / 6, out.result(node))


@both_emit(ops.Cast, when=fits)
def cast(out: TfliteBuilder, node: Node, op: ops.Cast) -> None:
    (x,) = node.inputs
    out.cast(out[x], DTYPES[x.dtype], out.result(node), DTYPES[node.dtype])


# The GPU reads a vector as a batch of single values.
@LITERT.emits(ops.Softmax, when=lambda node, op: 0 < op.axis == node.rank - 1 <= 3)
@ONERT.emits(ops.Softmax, when=lambda node, op: op.axis == node.rank - 1 <= 3)
def softmax(out: TfliteBuilder, node: Node, op: ops.Softmax) -> None:
    out.emit("SOFTMAX", node, options=schema.SoftmaxOptions(beta=1))


@LITERT.emits(ops.Reduce, when=numbers_fit)
@ONERT.emits(ops.Reduce, when=lambda node, op: numbers_fit(node, op) and op.function != "min")
def reduce(out: TfliteBuilder, node: Node, op: ops.Reduce) -> None:
    (x,) = node.inputs
    source, shape, axes = out[x], x.shape, op.axes
    keep_axes = schema.ReducerOptions(keep_dims=True)
    adds_up = x.kind == "float" and not x.grid and op.function in ("sum", "mean")
    while adds_up and len(axes) > 1 and largest(count(shape[a] for a in axes)) > _LONGEST_SUM:
        shape = replaced(shape, axes[0], 1)
        part = out.inner("partial", shape, "float32")
        source = out.add(_name(op), (source, out.literal(axes[:1])), part, keep_axes)
        axes = axes[1:]
    out.add(_name(op), (source, out.literal(axes)), out.result(node), keep_axes)


@both_emit(ops.ArgReduce, when=numbers_fit)
def arg_reduce(out: TfliteBuilder, node: Node, op: ops.ArgReduce) -> None:
    # The op drops its axis, which ours keeps.
    found = out.inner("found", node.shape[: op.axis] + node.shape[op.axis + 1 :], "int32")
    inputs = out[node.inputs[0]], out.literal([op.axis])
    options = schema.ArgMaxOptions if op.function == "max" else schema.ArgMinOptions
    out.add(_name(op), inputs, found, options(output_type=schema.TENSOR_TYPES["int32"]))
    if is_flexible(node.shape):
        out.add("EXPAND_DIMS", (found, out.literal([op.axis])), out.result(node))
    else:
        out.reshape(found, node.shape, out.result(node))


@LITERT.emits(ops.CumSum, when=lambda node, op: fits(node, op) and not (op.exclusive or op.reverse))
def cumsum(out: TfliteBuilder, node: Node, op: ops.CumSum) -> None:
    out.emit("CUMSUM", node, out.literal(op.axis), options=schema.CumsumOptions())
