"""Ops that choose elements by their values, and scatters."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed
from poolbuild.ir.tensors import Array
from poolbuild.writers.onnx.builder import ELEMENT_CODES, OPSET_OF_CACHES, OnnxBuilder, ints
from poolbuild.writers.onnx.emitters.table import OPS
from poolbuild.writers.op_table import is_numeric


def _as_vector(out: OnnxBuilder, node: Node, scalar: Node) -> Array | str:
    if scalar.is_constant:
        return scalar.value.reshape(1)
    return out.step(node, "Unsqueeze", scalar, ints([0]))


@OPS.emits(ops.TopK)
def top_k(out: OnnxBuilder, node: Node, op: ops.TopK) -> None:
    x, k = node.inputs
    out.emit_tuple(node, "TopK", x, _as_vector(out, node, k))


@OPS.emits(ops.NonZero)
def non_zero(out: OnnxBuilder, node: Node, op: ops.NonZero) -> None:
    out.emit(node, "Squeeze", out.step(node, "NonZero", *node.inputs), ints([0]))


@OPS.emits(ops.Scatter, when=is_numeric)
def scatter(out: OnnxBuilder, node: Node, op: ops.Scatter) -> None:
    x, indices, rows = node.inputs
    column = out.step(node, "Unsqueeze", indices, ints([1]))
    reduction = {} if op.mode == "update" else {"reduction": op.mode}
    out.emit(node, "ScatterND", x, column, rows, **reduction)


@OPS.emits(ops.WriteSlice, when=lambda node, op: op.axis > 0 and isinstance(node.shape[0], int))
def write_slice(out: OnnxBuilder, node: Node, op: ops.WriteSlice) -> None:
    """It takes a start for each item of the batch."""
    x, part, start = node.inputs
    wide = out.step(node, "Cast", start, to=ELEMENT_CODES["int64"])
    starts = out.step(node, "Expand", wide, ints([fixed(node.shape[0])]))
    out.opsets.add(OPSET_OF_CACHES)
    out.emit(node, "TensorScatter", x, part, starts, axis=op.axis)


@OPS.emits(ops.NonMaxSuppression)
def non_max_suppression(out: OnnxBuilder, node: Node, op: ops.NonMaxSuppression) -> None:
    numbers = (_as_vector(out, node, x) for x in node.inputs[2:])
    floor = [] if op.least_score is None else [np.array([op.least_score], np.float32)]
    rows = out.step(node, "NonMaxSuppression", *node.inputs[:2], *numbers, *floor)
    if pick := out.picks.get((node, 0)):
        out.emit(pick, "Identity", rows)
    if pick := out.picks.get((node, 1)):
        out.emit(pick, "Squeeze", out.step(node, "Shape", rows, end=1), ints([0]))
