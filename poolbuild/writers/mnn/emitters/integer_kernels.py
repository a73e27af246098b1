"""The steps that MNN runs on 8-bit integers, and those that read quantised tables.

An MNN file doesn't name its integer kernels. It gives tensors grids, and the CPU runs an op
on integers if all its inputs have one. It also lends a tensor's grid to neighbours that have none,
which could clip them. So every other tensor is marked as floats.
"""

from __future__ import annotations

from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir import ops
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed, fixed_shape
from poolbuild.ir.tensors import EXACT_IN_FLOAT, view_of
from poolbuild.passes.quantize.roles import is_weighted, keeps_grid, quantized_table
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters.arithmetic import cast_between, function_of_two, holds_as_levels
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.faults.shapes import loses_its_last_pixel
from poolbuild.writers.mnn.schema import DATA_TYPES, UNARY
from poolbuild.writers.mnn.weights import coded_levels
from poolbuild.writers.names import wish_of

# Each is one copy. MNN writes the others as several, or fills them with a float.
# A max pool is left out: on x86, MNN's compares levels as if they had the other sign.
_COPIES = (ops.Reshape, ops.DynamicReshape, ops.Transpose, ops.Slice)


def result_grid(node: Node, wanted: Grid | None) -> Grid | None:
    """See `passes.quantize.kernels.Kernels`."""
    op, given = node.op, node.inputs[0].grid
    if keeps_grid(node):
        return given if isinstance(op, _COPIES) else None
    if isinstance(op, ops.Conv) and is_weighted(node):
        if op.groups == 1 and loses_its_last_pixel(node):
            return None
        weights = node.inputs[1].quantized
        fits = weights and weights.varies_only_along(0) and (weights.scale > 0).all()
        # Its depthwise kernel ignores the weights' zero points.
        return wanted if weights and fits and (op.groups == 1 or weights.is_symmetric) else None
    if op.name in ("add", "sub", "mul", "concat"):
        return None if any(x.is_constant for x in node.inputs) else wanted
    return wanted if op.name in ("relu", "clip") and wanted == given else None


def holds_weights(node: Node, weights: ops.Quantized) -> bool:
    if isinstance(node.op, ops.Gather):
        return quantized_table(node) is not None
    return holds_as_levels(weights) if isinstance(node.op, ops.MatMul) else is_weighted(node)


def tensor_grids(out: MnnBuilder) -> list[Table] | None:
    if not out.grids:
        return None
    floats = schema.TensorQuantInfo(type=DATA_TYPES["float32"])
    described = []
    for number in (x for x in range(len(out.names)) if x not in out.borrowing):
        grid = out.grids.get(number)
        info = grid and schema.TensorQuantInfo(
            scale=grid.scale, zero=grid.zero_point, min=-128, max=127, type=DATA_TYPES["int8"]
        )
        described.append(schema.TensorDescribe(index=number, quantInfo=info or floats))
    return described


def _clip_to(grid: Grid) -> Table:
    """No back end runs this op on integers, so it also ends a stretch of them."""
    return schema.Relu6(minValue=grid.low, maxValue=grid.high)


@OPS.emits(ops.FakeQuantize)
def quantize(out: MnnBuilder, node: Node, op: ops.FakeQuantize) -> None:
    """MNN rounds its result when an integer kernel reads it."""
    out.emit(node, "ReLU6", _clip_to(op.grid), *node.inputs)


@OPS.emits(ops.AsFloats)
def dequantize(out: MnnBuilder, node: Node, op: ops.AsFloats) -> None:
    (x,) = node.inputs
    assert x.grid
    if isinstance(x.op, ops.Conv | ops.Binary):
        out.emit(node, "ReLU6", _clip_to(x.grid), x)
        return
    # No integer kernel may have run since the floats were clipped, so they are rounded here.
    steps = out.step(node, "ReLU6", _clip_to(x.grid), x)
    for function, number in (("div", x.grid.scale), ("add", 0.5)):
        operand = out.scalar(number, "float")
        steps = out.step(node, "BinaryOp", function_of_two(function, "float"), steps, operand)
    steps = out.step(node, "UnaryOp", schema.UnaryOp(opType=UNARY["floor"]), steps)
    scale = out.scalar(x.grid.scale, "float")
    out.emit(node, "BinaryOp", function_of_two("mul", "float"), steps, scale)


def _is_plain_levels(node: Node, op: ops.Gather) -> bool:
    table = quantized_table(node)
    return table is not None and table.is_symmetric and bool((table.scale == 1).all())


@OPS.emits(ops.Gather, when=_is_plain_levels)
def gather_levels(out: MnnBuilder, node: Node, op: ops.Gather) -> None:
    table, ids = node.inputs
    (rows, width), kernel = fixed_shape(table.shape), out.kernels.get(view_of(table.weights.array))
    # MNN multiplies integers as floats, in which only the odd part of the width takes digits.
    if kernel and rows * (width // (width & -width)) <= EXACT_IN_FLOAT:
        _gather_from_a_kernel(out, node, kernel)
        return
    levels = out.step(node, "GatherV2", None, out.stored(table, "int8"), ids, out.scalar(0, "int"))
    out.emit(node, "Cast", cast_between("int8", "float32"), levels)


def _gather_from_a_kernel(out: MnnBuilder, node: Node, kernel: ops.Quantized) -> None:
    """A table that is tied to a layer is read from its bytes, where a level is 128 more."""
    (table, ids), data = node.inputs, coded_levels(kernel.signed())
    blob = schema.Blob(
        dims=[data.size], dataFormat=schema.Format.NCHW, dataType=DATA_TYPES["uint8"], uint8s=data
    )
    whole = out.add("Const", blob, [], wish_of(table))
    width = fixed(table.shape[1])
    column = out.step(node, "Unsqueeze", schema.SqueezeParam(squeezeDims=[1]), ids)
    starts = out.step(
        node, "BinaryOp", function_of_two("mul", "int"), column, out.scalar(width, "int")
    )
    # One by one, as MNN would cut off the header anew at every change of size.
    offsets = out.vector(range(data.size - kernel.array.size, data.size)[:width])
    places = out.step(node, "BinaryOp", function_of_two("add", "int"), starts, offsets)
    found = out.step(node, "GatherV2", None, whole, places, out.scalar(0, "int"))
    raised = out.step(node, "Cast", cast_between("uint8", "float32"), found)
    out.emit(node, "BinaryOp", function_of_two("sub", "float"), raised, out.scalar(128, "float"))
