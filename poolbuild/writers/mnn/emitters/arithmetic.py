"""Elementwise ops, reductions and products.

MNN's ROUND takes halves away from zero and its softplus stops at 87, so both are rewritten.
"""

from __future__ import annotations

from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import count
from poolbuild.ir.tensors import LOWEST
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder, Tensor
from poolbuild.writers.mnn.emitters.images import global_pool
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.faults.guards import WholeProduct
from poolbuild.writers.mnn.passes.fusion import RELU
from poolbuild.writers.mnn.passes.packing import is_scalar
from poolbuild.writers.mnn.schema import BINARY, DATA_TYPES, HELD_AS, REDUCTIONS, UNARY, Format
from poolbuild.writers.mnn.weights import float_vector
from poolbuild.writers.op_table import AnyNorm, is_float, is_on_last_axes, is_square, norm_of

# MNN's LESS gets the order of two negative floats wrong, so it is GREATER with the sides swapped.
_SAID_AS = {"and": "min", "or": "max", "less": "greater"}


def _data_type(node: Node) -> int:
    return DATA_TYPES[HELD_AS[node.kind]]


def function_of_two(name: str, kind: str, with_relu: bool | None = None) -> Table:
    return schema.BinaryOp(
        opType=BINARY[name], T=DATA_TYPES[HELD_AS[kind]], activationType=with_relu
    )


def cast_between(source: str, result: str) -> Table:
    return schema.CastParam(srcT=DATA_TYPES[source], dstT=DATA_TYPES[result])


@OPS.emits(ops.Unary, UNARY)
def unary(out: MnnBuilder, node: Node, op: ops.Unary) -> None:
    parameters = schema.UnaryOp(opType=UNARY[op.function], T=_data_type(node))
    out.emit(node, "UnaryOp", parameters, *node.inputs)


@OPS.emits(ops.Unary, ("not",))
def logical_not(out: MnnBuilder, node: Node, op: ops.Unary) -> None:
    out.emit(node, "BinaryOp", function_of_two("sub", "int"), out.scalar(1, "int"), *node.inputs)


@OPS.emits(ops.Unary, ("relu",), when=is_float)
@OPS.emits(ops.LeakyRelu)
def relu(out: MnnBuilder, node: Node, op: ops.Unary | ops.LeakyRelu) -> None:
    slope = op.alpha if isinstance(op, ops.LeakyRelu) else 0
    out.emit(node, "ReLU", schema.Relu(slope=slope), *node.inputs)


@OPS.emits(ops.Clip, when=lambda node, op: LOWEST <= op.low < op.high <= -LOWEST)
def clip(out: MnnBuilder, node: Node, op: ops.Clip) -> None:
    out.emit(node, "ReLU6", schema.Relu6(minValue=op.low, maxValue=op.high), *node.inputs)


@OPS.emits(ops.Binary, ("pow",), when=is_square)
def square(out: MnnBuilder, node: Node, op: ops.Binary) -> None:
    """MNN's power is slow, whatever the exponent."""
    x = node.inputs[0]
    out.emit(node, "BinaryOp", function_of_two("mul", "float"), x, x)


@OPS.emits(WholeProduct)
def whole_product(out: MnnBuilder, node: Node, op: WholeProduct) -> None:
    """A reduction multiplies integers as they are."""
    integers, first_axis = DATA_TYPES["int32"], schema.SqueezeParam(squeezeDims=[0])
    layers = []
    for x, other in (node.inputs, node.inputs[::-1]):
        full: Node | Tensor = x
        if x.shape != node.shape:
            zeros = out.step(node, "BinaryOp", function_of_two("sub", "int"), other, other)
            full = out.step(node, "BinaryOp", function_of_two("add", "int"), x, zeros)
        layers.append(out.step(node, "Unsqueeze", first_axis, full))
    both = out.step(node, "Concat", schema.Axis(axis=0), *layers)
    parameters = schema.ReductionParam(operation=REDUCTIONS["prod"], dim=[0], dType=integers)
    out.emit(node, "Reduction", parameters, both)


@OPS.emits(ops.Binary, ("equal",), when=is_float)
def equal(out: MnnBuilder, node: Node, op: ops.Binary) -> None:
    """MNN's EQUAL holds for two NaNs."""
    operands = [_operand(out, node, x) for x in node.inputs]
    tests = (
        out.step(node, "BinaryOp", function_of_two(name, "float"), *operands)
        for name in ("greater_equal", "less_equal")
    )
    out.emit(node, "BinaryOp", function_of_two("min", "int"), *tests)


@OPS.emits(ops.Binary)
def binary(out: MnnBuilder, node: Node, op: ops.Binary) -> None:
    function = _SAID_AS.get(op.function, op.function)
    with_relu = out.activation_of(node) == RELU
    sides = node.inputs[::-1] if op.function == "less" else node.inputs
    operands = [_operand(out, node, x) for x in sides]
    if not (with_relu and node.grid):
        parameters = function_of_two(function, node.inputs[0].kind, with_relu)
        out.emit(node, "BinaryOp", parameters, *operands)
        return
    # On integers, a fused ReLU clips at the level 0, whatever that stands for.
    total = out.step(node, "BinaryOp", function_of_two(function, "float"), *operands)
    out.borrowing.add(total.number)
    out.emit(node, "ReLU", schema.Relu(slope=0), total)


def _operand(out: MnnBuilder, node: Node, x: Node) -> Node | Tensor:
    if is_scalar(x) and out.layout_of(node) == Format.NC4HW4:
        # Without axes, it needs no layout and takes no part in choosing that of the result.
        return out.scalar(x.value.item(), x.kind)
    # BinaryOp broadcasts into the result's type, and would compare the bits of floats as integers.
    return broadcast_first(out, node, x) if (x.kind, node.kind) == ("float", "bool") else x


def broadcast_first(out: MnnBuilder, node: Node, x: Node) -> Node | Tensor:
    """An input of an elementwise node in the shape of its result, unless it is one number."""
    if x.shape == node.shape or count(x.shape) == 1:
        return x
    full = [other for other in node.inputs if other.shape == node.shape]
    result: Node | Tensor = x
    for other in full[:1] or [other for other in node.inputs if other.shape != x.shape]:
        result = out.step(node, "BroadcastTo", None, result, out.step(node, "Shape", None, other))
    return result


@OPS.emits(ops.Where)
def where(out: MnnBuilder, node: Node, op: ops.Where) -> None:
    # Select broadcasts its last input only when it has to broadcast the one before.
    out.emit(node, "Select", None, *node.inputs[:2], broadcast_first(out, node, node.inputs[2]))


@OPS.emits(ops.Cast)
def cast(out: MnnBuilder, node: Node, op: ops.Cast) -> None:
    (x,) = node.inputs
    if op.to == "bool":
        # MNN's own cast tests the bits, and so takes -0.0 for true.
        out.emit(node, "BinaryOp", function_of_two("not_equal", x.kind), x, out.scalar(0, x.kind))
    else:
        out.emit(node, "Cast", cast_between(HELD_AS[x.kind], HELD_AS[node.kind]), x)


@OPS.emits(ops.Reduce)
def reduce(out: MnnBuilder, node: Node, op: ops.Reduce) -> None:
    if out.layout_of(node) == Format.NC4HW4:
        global_pool(out, node, "average")
        return
    parameters = schema.ReductionParam(
        operation=REDUCTIONS[op.function], dim=op.axes, keepDims=True, dType=_data_type(node)
    )
    out.emit(node, "Reduction", parameters, *node.inputs)


@OPS.emits(ops.ArgReduce, when=is_float)
def arg_reduce(out: MnnBuilder, node: Node, op: ops.ArgReduce) -> None:
    op_type = "ArgMax" if op.function == "max" else "ArgMin"
    found = out.step(node, op_type, schema.ArgMax(topK=1, axis=op.axis), *node.inputs)
    out.emit(node, "Unsqueeze", schema.SqueezeParam(squeezeDims=[op.axis]), found)


@OPS.emits(ops.CumSum)
def cumsum(out: MnnBuilder, node: Node, op: ops.CumSum) -> None:
    parameters = schema.CumSum(exclusive=op.exclusive, reverse=op.reverse)
    out.emit(node, "CumSum", parameters, *node.inputs, out.scalar(op.axis, "int"))


@OPS.emits(ops.Softmax)
def softmax(out: MnnBuilder, node: Node, op: ops.Softmax) -> None:
    out.emit(node, "Softmax", schema.Axis(axis=op.axis), *node.inputs)


@OPS.emits(ops.Standardize, when=is_on_last_axes)
@OPS.emits(ops.RmsNorm, when=is_on_last_axes)
@OPS.emits(ops.LayerNorm, when=is_on_last_axes)
def layer_norm(out: MnnBuilder, node: Node, op: AnyNorm) -> None:
    x, *vectors = node.inputs
    norm = norm_of(op)
    parameters = schema.LayerNorm(
        axis=range(-len(norm.axes), 0),
        epsilon=norm.epsilon,
        useRMSNorm=isinstance(norm, ops.RmsNorm) or None,
        **dict(zip(("gamma", "beta"), map(float_vector, vectors), strict=False)),
    )
    out.emit(node, "LayerNorm", parameters, x)


@OPS.emits(ops.MatMul)
def matmul(out: MnnBuilder, node: Node, op: ops.MatMul) -> None:
    inputs = [
        _dequantized(out, node, x) if x.quantized else out.table(node, x) for x in node.inputs
    ]
    parameters = schema.MatMul(T=_data_type(node), transposeB=op.is_second_transposed or None)
    out.emit(node, "MatMul", parameters, *inputs)


def _dequantized(out: MnnBuilder, node: Node, x: Node) -> Tensor:
    """MNN works this out once, as it loads the model. The file holds only the levels."""
    assert x.quantized
    if not holds_as_levels(x.quantized):
        return out.table(node, x)
    values = out.step(node, "Cast", cast_between("int8", "float32"), out.stored(x, "int8"))
    return out.step(
        node, "BinaryOp", function_of_two("mul", "float"), values, constant(x.quantized.scale)
    )


def holds_as_levels(values: ops.Quantized) -> bool:
    sizes = zip(values.scale.shape, values.array.shape, strict=True)
    return values.is_symmetric and all(size in (1, full) for size, full in sizes)
