"""Emitters of the ops that copy elements."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import is_flexible, smallest
from poolbuild.passes.quantize.roles import quantized_table
from poolbuild.writers.slicing import end_mask, slice_bounds
from poolbuild.writers.tflite import schema
from poolbuild.writers.tflite.quantized_forms import is_native_table
from poolbuild.writers.tflite.subgraph import DTYPES, Subgraph, affine
from poolbuild.writers.tflite.tables import LITERT, ONERT, both_emit, floats_fit, numbers_fit
from poolbuild.writers.tflite.weights import weights_of


@both_emit(ops.Reshape)
def reshape(graph: Subgraph, node: Node, op: ops.Reshape) -> None:
    graph.reshape(graph[node.inputs[0]], node.shape, graph.result(node))


@both_emit(ops.Transpose, when=lambda node, op: node.rank <= 5 and node.kind != "bool")
def transpose(graph: Subgraph, node: Node, op: ops.Transpose) -> None:
    graph.emit("TRANSPOSE", node, graph.literal(op.perm))


@both_emit(ops.Concat, when=numbers_fit)
def concat(graph: Subgraph, node: Node, op: ops.Concat) -> None:
    graph.emit("CONCATENATION", node, options=schema.ConcatenationOptions(axis=op.axis))


def _is_crop(node: Node, op: ops.Slice) -> bool:
    """LiteRT sizes a flexible tensor's SLICE only as it runs, which the GPU refuses."""
    is_fixed = not is_flexible(node.inputs[0].shape + op.starts + op.sizes)
    return floats_fit(node, op) and set(op.steps) == {1} and is_fixed


@both_emit(ops.Slice, when=_is_crop)
def crop(graph: Subgraph, node: Node, op: ops.Slice) -> None:
    graph.emit("SLICE", node, graph.literal(op.starts), graph.literal(op.sizes))


@both_emit(ops.Slice, when=lambda node, op: numbers_fit(node, op) and slice_bounds(node, op))
def strided_slice(graph: Subgraph, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    vectors = zip(*((bound.begin, bound.end or 0, bound.step) for bound in bounds), strict=True)
    options = schema.StridedSliceOptions(end_mask=end_mask(bounds))
    graph.emit("STRIDED_SLICE", node, *map(graph.literal, vectors), options=options)


@LITERT.emits(ops.Gather, when=lambda node, op: (x := quantized_table(node)) and is_native_table(x))
def embedding_lookup(graph: Subgraph, node: Node, op: ops.Gather) -> None:
    inputs = graph[node.inputs[1]], weights_of(graph, node, 0)
    graph.add("EMBEDDING_LOOKUP", inputs, graph.result(node))


@LITERT.emits(ops.Gather, when=lambda node, op: numbers_fit(node, op) and not quantized_table(node))
@ONERT.emits(ops.Gather, when=numbers_fit)
def gather(graph: Subgraph, node: Node, op: ops.Gather) -> None:
    inputs = weights_of(graph, node, 0), graph[node.inputs[1]]
    graph.add("GATHER", inputs, graph.result(node), schema.GatherOptions(axis=op.axis))


def _is_plain_pad(node: Node, op: ops.Pad) -> bool:
    """The GPU crashes on integers other than 0."""
    is_safe = node.kind == "float" or op.value == 0
    return numbers_fit(node, op) and op.mode == "constant" and is_safe


@LITERT.emits(ops.Pad, when=_is_plain_pad)
@ONERT.emits(ops.Pad, when=lambda node, op: floats_fit(node, op) and op.mode == "constant")
def pad(graph: Subgraph, node: Node, op: ops.Pad) -> None:
    if op.value == 0:
        graph.emit("PAD", node, graph.literal(op.pairs))
    elif node.grid:
        level = ops.Constant(node.grid.levels_of(np.array([op.value])).astype(node.grid.dtype))
        value = graph.constant(
            level, node.grid.dtype, affine([node.grid.scale], [node.grid.zero_point])
        )
        graph.emit("PADV2", node, graph.literal(op.pairs), value)
    else:
        value = graph.literal([op.value], DTYPES[node.dtype])
        graph.emit("PADV2", node, graph.literal(op.pairs), value)


def _reflects_once(node: Node, op: ops.Pad) -> bool:
    within = (
        max(p) < smallest(n) for p, n in zip(op.fixed_pairs, node.inputs[0].shape, strict=True)
    )
    return op.mode == "reflect" and numbers_fit(node, op) and all(within)


@LITERT.emits(ops.Pad, when=_reflects_once)
def mirror_pad(graph: Subgraph, node: Node, op: ops.Pad) -> None:
    options = schema.MirrorPadOptions(mode=schema.REFLECT)
    graph.emit("MIRROR_PAD", node, graph.literal(op.pairs), options=options)


@LITERT.emits(ops.Tile, when=numbers_fit)
@ONERT.emits(ops.Tile, when=floats_fit)
def tile(graph: Subgraph, node: Node, op: ops.Tile) -> None:
    graph.emit("TILE", node, graph.literal(op.repeats))


@LITERT.emits(ops.SizeOf)
def size_of(graph: Subgraph, node: Node, op: ops.SizeOf) -> None:
    inputs = graph.shape_of(node.inputs[0]), graph.literal([op.axis])
    graph.add("GATHER", inputs, graph.result(node), schema.GatherOptions(axis=0))


@LITERT.emits(ops.DynamicReshape)
def dynamic_reshape(graph: Subgraph, node: Node, op: ops.DynamicReshape) -> None:
    graph.emit("RESHAPE", node)


@LITERT.emits(ops.DynamicSlice, when=numbers_fit)
def dynamic_slice(graph: Subgraph, node: Node, op: ops.DynamicSlice) -> None:
    graph.emit("STRIDED_SLICE", node, graph.literal(op.steps), options=schema.StridedSliceOptions())


@LITERT.emits(ops.Arange)
def arange(graph: Subgraph, node: Node, op: ops.Arange) -> None:
    inputs = graph.literal(0), graph[node.inputs[0]], graph.literal(1)
    graph.add("RANGE", inputs, graph.result(node))
