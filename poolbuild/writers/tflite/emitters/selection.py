"""Emitters of the ops that choose elements by their values, and of scatters."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import is_flexible, smallest
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters.table import LITERT, numbers_fit


@LITERT.emits(ops.TopK, when=lambda node, op: smallest(op.k) > 0)
def top_k(out: TfliteBuilder, node: Node, op: ops.TopK) -> None:
    """Of equal values it takes the first, as ONNX does."""
    out.add_with_outputs("TOPK_V2", [out[x] for x in node.inputs], out.results(node))


@LITERT.emits(ops.NonZero)
def non_zero(out: TfliteBuilder, node: Node, op: ops.NonZero) -> None:
    wide, narrow = (out.inner("found", (op.length, 1), dtype) for dtype in ("int64", "int32"))
    out.add("WHERE", [out[node.inputs[0]]], wide)
    out.reshape(out.cast(wide, "int64", narrow, "int32"), node.shape, out.result(node))


def _writes_one_row(node: Node, op: ops.Scatter) -> bool:
    return op.mode == "update" and node.inputs[1].shape == (1,) and node.kind != "bool"


@LITERT.emits(ops.Scatter, when=_writes_one_row)
def update_row(out: TfliteBuilder, node: Node, op: ops.Scatter) -> None:
    _update(out, node, node.inputs[2], node.inputs[1], 0)


@LITERT.emits(ops.WriteSlice)
def write_slice(out: TfliteBuilder, node: Node, op: ops.WriteSlice) -> None:
    _update(out, node, node.inputs[1], node.inputs[2], op.axis)


def _update(out: TfliteBuilder, node: Node, part: Node, index: Node, axis: int) -> None:
    after = node.rank - 1 - axis
    if index.is_constant:
        start = out.literal([*[0] * axis, index.value.item(), *[0] * after])
    else:
        start = out.inner("start", (node.rank,), "int32")
        vector = (
            out[index]
            if index.rank
            else out.reshape(out[index], (1,), out.inner("index", (1,), "int32"))
        )
        out.add("PAD", (vector, out.literal([[axis, after]])), start)
    out.add("DYNAMIC_UPDATE_SLICE", (out[node.inputs[0]], out[part], start), out.result(node))


@LITERT.emits(ops.Scatter, when=lambda node, op: op.mode == "add" and numbers_fit(node, op))
def add_rows(out: TfliteBuilder, node: Node, op: ops.Scatter) -> None:
    """SCATTER_ND adds the rows into zeros."""
    x, indices, rows = node.inputs
    column = (*indices.shape, 1)
    places = out.reshape(out[indices], column, out.inner("places", column, "int32"))
    shape = out.shape_of(x) if is_flexible(x.shape) else out.literal(x.shape)
    sums = out.add("SCATTER_ND", (places, out[rows], shape), out.like("sums", x.type))
    out.add("ADD", (out[x], sums), out.result(node), schema.AddOptions())


@LITERT.emits(ops.SuppressInOrder)
def suppress(out: TfliteBuilder, node: Node, op: ops.SuppressInOrder) -> None:
    # It also drops a box whose overlap equals the threshold, so it is given the next float up.
    above = max(np.nextafter(np.float32(op.overlap), np.float32(2)), np.finfo("f").tiny)
    thresholds = out.literal(float(above), "float32"), out.literal(0.5, "float32")
    inputs = [*(out[x] for x in node.inputs), out.literal(op.limit), *thresholds]
    out.add_with_outputs("NON_MAX_SUPPRESSION_V4", inputs, out.results(node))
