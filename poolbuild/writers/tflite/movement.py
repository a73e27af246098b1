"""Emitters of the ops that copy elements."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Node
from poolbuild.ir.sizes import fixed, fixed_shape
from poolbuild.writers.tflite import schema
from poolbuild.writers.tflite.subgraph import DTYPES, Subgraph
from poolbuild.writers.tflite.tables import LITERT, ONERT, both_emit, floats_fit, numbers_fit
from poolbuild.writers.tflite.weights import weights_of


@both_emit(ops.Reshape)
def reshape(graph: Subgraph, node: Node, op: ops.Reshape) -> None:
    graph.reshape(graph[node.inputs[0]], node.shape, graph.result(node))


@both_emit(ops.Transpose, when=lambda node, op: node.rank <= 5 and node.kind != "bool")
def transpose(graph: Subgraph, node: Node, op: ops.Transpose) -> None:
    graph.emit("TRANSPOSE", node, graph.literal(op.perm), version=4 if node.rank > 4 else 1)


@both_emit(ops.Concat, when=numbers_fit)
def concat(graph: Subgraph, node: Node, op: ops.Concat) -> None:
    graph.emit("CONCATENATION", node, options=schema.ConcatenationOptions(axis=op.axis))


@both_emit(ops.Slice, when=lambda node, op: floats_fit(node, op) and set(op.steps) == {1})
def crop(graph: Subgraph, node: Node, op: ops.Slice) -> None:
    graph.emit("SLICE", node, graph.literal(op.starts), graph.literal(op.sizes))


@both_emit(ops.Slice, when=numbers_fit)
def strided_slice(graph: Subgraph, node: Node, op: ops.Slice) -> None:
    lasts = fixed_shape(op.lasts)
    ends = [last + (1 if step > 0 else -1) for last, step in zip(lasts, op.steps, strict=True)]
    # An end of -1 would count from the back, so a mask says "to the edge" there.
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    bounds = map(graph.literal, (op.starts, ends, op.steps))
    graph.emit(
        "STRIDED_SLICE", node, *bounds, options=schema.StridedSliceOptions(end_mask=end_mask)
    )


@both_emit(ops.Gather, when=numbers_fit)
def gather(graph: Subgraph, node: Node, op: ops.Gather) -> None:
    inputs = weights_of(graph, node, 0), graph[node.inputs[1]]
    graph.add("GATHER", inputs, graph.result(node), schema.GatherOptions(axis=op.axis))


@LITERT.emits(ops.Pad, when=lambda node, op: numbers_fit(node, op) and op.mode == "constant")
@ONERT.emits(ops.Pad, when=lambda node, op: floats_fit(node, op) and op.mode == "constant")
def pad(graph: Subgraph, node: Node, op: ops.Pad) -> None:
    if op.value == 0:
        graph.emit("PAD", node, graph.literal(op.pairs))
    else:
        value = graph.literal([op.value], DTYPES[node.kind])
        graph.emit("PADV2", node, graph.literal(op.pairs), value)


def _reflects_once(node: Node, op: ops.Pad) -> bool:
    within = (max(p) < fixed(n) for p, n in zip(op.pairs, node.inputs[0].shape, strict=True))
    return op.mode == "reflect" and numbers_fit(node, op) and all(within)


@LITERT.emits(ops.Pad, when=_reflects_once)
def mirror_pad(graph: Subgraph, node: Node, op: ops.Pad) -> None:
    options = schema.MirrorPadOptions(mode=schema.REFLECT)
    graph.emit("MIRROR_PAD", node, graph.literal(op.pairs), options=options)


@LITERT.emits(ops.Tile, when=numbers_fit)
@ONERT.emits(ops.Tile, when=floats_fit)
def tile(graph: Subgraph, node: Node, op: ops.Tile) -> None:
    graph.emit("TILE", node, graph.literal(op.repeats))
