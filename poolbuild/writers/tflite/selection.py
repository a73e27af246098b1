"""Emitters of the ops that choose elements by their values, and of scatters."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import is_flexible, smallest
from poolbuild.writers.tflite import schema
from poolbuild.writers.tflite.subgraph import Subgraph
from poolbuild.writers.tflite.tables import LITERT, numbers_fit


@LITERT.emits(ops.TopK, when=lambda node, op: smallest(op.k) > 0)
def top_k(graph: Subgraph, node: Node, op: ops.TopK) -> None:
    """Of equal values it takes the first, as ONNX does."""
    graph.add_with_outputs("TOPK_V2", [graph[x] for x in node.inputs], graph.results(node))


@LITERT.emits(ops.NonZero)
def non_zero(graph: Subgraph, node: Node, op: ops.NonZero) -> None:
    wide, narrow = (graph.inner("found", (op.length, 1), dtype) for dtype in ("int64", "int32"))
    graph.add("WHERE", [graph[node.inputs[0]]], wide)
    graph.reshape(graph.cast(wide, "int64", narrow, "int32"), node.shape, graph.result(node))


def _writes_one_row(node: Node, op: ops.Scatter) -> bool:
    return op.mode == "update" and node.inputs[1].shape == (1,) and node.kind != "bool"


@LITERT.emits(ops.Scatter, when=_writes_one_row)
def update_row(graph: Subgraph, node: Node, op: ops.Scatter) -> None:
    x, index, row = (graph[source] for source in node.inputs)
    start = graph.inner("start", (node.rank,), "int32")
    first_axis = graph.literal([1] + [0] * (node.rank - 1))
    graph.add("MUL", (index, first_axis), start, schema.MulOptions())
    graph.add("DYNAMIC_UPDATE_SLICE", (x, row, start), graph.result(node))


@LITERT.emits(ops.Scatter, when=lambda node, op: op.mode == "add" and numbers_fit(node, op))
def add_rows(graph: Subgraph, node: Node, op: ops.Scatter) -> None:
    """SCATTER_ND adds the rows into zeros."""
    x, indices, rows = node.inputs
    column = (*indices.shape, 1)
    places = graph.reshape(graph[indices], column, graph.inner("places", column, "int32"))
    shape = graph.shape_of(x) if is_flexible(x.shape) else graph.literal(x.shape)
    sums = graph.add("SCATTER_ND", (places, graph[rows], shape), graph.like("sums", x.type))
    graph.add("ADD", (graph[x], sums), graph.result(node), schema.AddOptions())


@LITERT.emits(ops.SuppressInOrder)
def suppress(graph: Subgraph, node: Node, op: ops.SuppressInOrder) -> None:
    # It also drops a box whose overlap equals the threshold, so it is given the next float up.
    above = max(np.nextafter(np.float32(op.overlap), np.float32(2)), np.finfo("f").tiny)
    thresholds = graph.literal(float(above), "float32"), graph.literal(0.5, "float32")
    inputs = [*(graph[x] for x in node.inputs), graph.literal(op.limit), *thresholds]
    graph.add_with_outputs("NON_MAX_SUPPRESSION_V4", inputs, graph.results(node))
