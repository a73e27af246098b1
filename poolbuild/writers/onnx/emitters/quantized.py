"""Quantised layers, in the forms that onnxruntime's quantiser writes and its optimiser fuses."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.grids import Grid
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array, view_of
from poolbuild.passes.quantize.roles import (
    bias_levels,
    bias_steps,
    grid_of,
    is_weighted,
    quantized_table,
)
from poolbuild.writers.onnx.builder import ELEMENT_CODES, OPSET_OF_BLOCKS, OnnxBuilder, Source
from poolbuild.writers.onnx.emitters.table import OPS


def scale_and_zero(out: OnnxBuilder, grid: Grid, user: Node) -> list[str]:
    numbers = np.array(grid.scale, np.float32), np.array(grid.zero_point, grid.dtype)
    return [out.exact(number, user) for number in numbers]


@OPS.emits(ops.FakeQuantize)
def fake_quantize(out: OnnxBuilder, node: Node, op: ops.FakeQuantize) -> None:
    """onnxruntime has integer kernels on x86 only for uint8 data."""
    grid = scale_and_zero(out, op.grid.held_as("uint8"), node)
    out.emit(node, "DequantizeLinear", out.step(node, "QuantizeLinear", *node.inputs, *grid), *grid)


def layer_inputs(out: OnnxBuilder, node: Node) -> list[Source]:
    """Those of a convolution or a Gemm. Where its input is on a grid, its bias is integers too."""
    x, weights, *bias = node.inputs
    grid = grid_of(x)
    if not (grid and bias and is_weighted(node) and has_channel_scales(node)):
        return list(node.inputs)
    if (levels := bias_levels(node, grid)) is None:
        return list(node.inputs)
    steps = bias_steps(node, grid)
    steps = steps[0] if weights.quantized and weights.quantized.scale.size == 1 else steps
    stored = [out.exact(np.asarray(each), node) for each in (levels, steps)]
    return [x, weights, out.constant_step("DequantizeLinear", stored, axis=0)]


def has_channel_scales(layer: Node) -> bool:
    weights = layer.inputs[1].quantized
    axis = int(isinstance(layer.op, ops.ConvTranspose))
    return weights is not None and weights.varies_only_along(axis) and bool(weights.scale.all())


def _is_dynamic(node: Node, op: ops.Op) -> bool:
    weights = node.inputs[1].quantized
    return weights is not None and weights.is_dynamic and has_channel_scales(node)


def _dynamic_levels(out: OnnxBuilder, node: Node) -> list[str]:
    """The input's levels, scale and zero point, which layers with one input share."""
    x = node.inputs[0]
    if x not in out.dynamic_levels:
        levels = out.step(node, "DynamicQuantizeLinear", x)
        out.nodes[-1]["output"] += [out.fresh(f"{levels}_scale"), out.fresh(f"{levels}_zero")]
        out.dynamic_levels[x] = out.nodes[-1]["output"]
    return out.dynamic_levels[x]


def _emit_with_bias(out: OnnxBuilder, node: Node, op_type: str, *inputs: Source) -> None:
    if len(node.inputs) < 3:
        out.emit(node, op_type, *inputs)
    else:
        out.emit(node, "Add", out.step(node, op_type, *inputs), node.inputs[2])


def _per_output(values: Array, weights: ops.Quantized) -> Array:
    return values.reshape(() if weights.scale.size == 1 else -1)


@OPS.emits(ops.Linear, when=_is_dynamic)
def dynamic_linear(out: OnnxBuilder, node: Node, op: ops.Linear) -> None:
    weights = node.inputs[1].quantized
    assert weights
    if weights.scale.size > 1:
        weights = weights.per_channel(0)
    if view_of(weights.array) in out.tables:
        matrix = out.constant_step("Transpose", [out.levels(weights, node)])
    else:
        matrix = out.levels(weights.transposed((1, 0)), node)
    levels, scale, zero = _dynamic_levels(out, node)
    zero_points = _per_output(weights.zero_point, weights)
    sums = out.step(node, "MatMulInteger", levels, matrix, zero, zero_points)
    floats = out.step(node, "Cast", sums, to=ELEMENT_CODES["float32"])
    scales = out.step(node, "Mul", scale, out.exact(_per_output(weights.scale, weights), node))
    _emit_with_bias(out, node, "Mul", floats, scales)


@OPS.emits(ops.Linear, when=lambda node, op: (w := node.inputs[1].quantized) and w.bits == 4)
def linear_in_blocks(out: OnnxBuilder, node: Node, op: ops.Linear) -> None:
    """onnxruntime keeps the weights in 4 bits only for a MatMul."""
    _emit_with_bias(out, node, "MatMul", node.inputs[0], compose.transpose(node.inputs[1], (1, 0)))


@OPS.emits(ops.Gather, when=lambda node, op: quantized_table(node))
def lookup(out: OnnxBuilder, node: Node, op: ops.Gather) -> None:
    """Only the rows that are looked up become floats."""
    table, ids = quantized_table(node), node.inputs[1]
    assert table
    levels = out.step(node, "Gather", out.levels(table, node), ids)
    if table.scale.size == 1:
        numbers = (out.exact(x.reshape(()), node) for x in (table.scale, table.zero_point))
        out.emit(node, "DequantizeLinear", levels, *numbers)
        return
    table, has_blocks = table.per_channel(0), table.scale.shape[1] > 1
    stored = [table.scale, table.zero_point] if table.zero_point.any() else [table.scale]
    rows = (out.exact(x if has_blocks else x.reshape(-1), node) for x in stored)
    attributes = {"axis": 1, "block_size": table.block_shape[1]} if has_blocks else {"axis": 0}
    if has_blocks:
        out.opsets.add(OPSET_OF_BLOCKS)
    found = [out.step(node, "Gather", each, ids) for each in rows]
    out.emit(node, "DequantizeLinear", levels, *found, **attributes)
