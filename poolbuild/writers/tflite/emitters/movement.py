"""Emitters of the ops that copy elements."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import is_flexible, smallest
from poolbuild.passes.quantize.roles import quantized_table
from poolbuild.writers.slicing import as_vectors, end_mask, slice_bounds
from poolbuild.writers.tflite.builder import TfliteBuilder, affine
from poolbuild.writers.tflite.emitters.table import (
    LITERT,
    ONERT,
    both_emit,
    floats_fit,
    numbers_fit,
)
from poolbuild.writers.tflite.passes.kernel_weights import is_native_table
from poolbuild.writers.tflite.weights import weights_of


@both_emit(ops.Reshape)
def reshape(out: TfliteBuilder, node: Node, op: ops.Reshape) -> None:
    out.reshape(out[node.inputs[0]], node.shape, out.result(node))


@both_emit(ops.Transpose, when=lambda node, op: node.rank <= 5 and node.kind != "bool")
def transpose(out: TfliteBuilder, node: Node, op: ops.Transpose) -> None:
    out.emit("TRANSPOSE", node, out.literal(op.perm))


@both_emit(ops.Concat, when=numbers_fit)
def concat(out: TfliteBuilder, node: Node, op: ops.Concat) -> None:
    out.emit("CONCATENATION", node, options=schema.ConcatenationOptions(axis=op.axis))


def is_crop(node: Node, op: ops.Slice) -> bool:
    """LiteRT sizes a flexible tensor's SLICE only as it runs, which the GPU refuses."""
    is_fixed = not is_flexible(node.inputs[0].shape + op.starts + op.sizes)
    return floats_fit(node, op) and set(op.steps) == {1} and is_fixed


@both_emit(ops.Slice, when=is_crop)
def crop(out: TfliteBuilder, node: Node, op: ops.Slice) -> None:
    out.emit("SLICE", node, out.literal(op.starts), out.literal(op.sizes))


@both_emit(ops.Slice, when=lambda node, op: numbers_fit(node, op) and slice_bounds(node, op))
def strided_slice(out: TfliteBuilder, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    options = schema.StridedSliceOptions(end_mask=end_mask(bounds))
    out.emit("STRIDED_SLICE", node, *map(out.literal, as_vectors(bounds)), options=options)


@LITERT.emits(ops.Gather, when=lambda node, op: (x := quantized_table(node)) and is_native_table(x))
def embedding_lookup(out: TfliteBuilder, node: Node, op: ops.Gather) -> None:
    inputs = out[node.inputs[1]], weights_of(out, node, 0)
    out.add("EMBEDDING_LOOKUP", inputs, out.result(node))


@LITERT.emits(ops.Gather, when=lambda node, op: numbers_fit(node, op) and not quantized_table(node))
@ONERT.emits(ops.Gather, when=numbers_fit)
def gather(out: TfliteBuilder, node: Node, op: ops.Gather) -> None:
    inputs = weights_of(out, node, 0), out[node.inputs[1]]
    out.add("GATHER", inputs, out.result(node), schema.GatherOptions(axis=op.axis))


def is_plain_pad(node: Node, op: ops.Pad) -> bool:
    """With integers, the GPU gives zeros or crashes."""
    return floats_fit(node, op) and op.mode == "constant"


@both_emit(ops.Pad, when=is_plain_pad)
def pad(out: TfliteBuilder, node: Node, op: ops.Pad) -> None:
    if op.value == 0:
        out.emit("PAD", node, out.literal(op.pairs))
    elif node.grid:
        level = ops.Constant(node.grid.levels_of(np.array([op.value])).astype(node.grid.dtype))
        value = out.constant(
            level, node.grid.dtype, affine([node.grid.scale], [node.grid.zero_point])
        )
        out.emit("PADV2", node, out.literal(op.pairs), value)
    else:
        value = out.literal([op.value], "float32")
        out.emit("PADV2", node, out.literal(op.pairs), value)


def _reflects_once(node: Node, op: ops.Pad) -> bool:
    within = (
        max(p) < smallest(n) for p, n in zip(op.fixed_pairs, node.inputs[0].shape, strict=True)
    )
    return op.mode == "reflect" and floats_fit(node, op) and all(within)


@LITERT.emits(ops.Pad, when=_reflects_once)
def mirror_pad(out: TfliteBuilder, node: Node, op: ops.Pad) -> None:
    options = schema.MirrorPadOptions(mode=schema.REFLECT)
    out.emit("MIRROR_PAD", node, out.literal(op.pairs), options=options)


@LITERT.emits(ops.Tile, when=numbers_fit)
@ONERT.emits(ops.Tile, when=floats_fit)
def tile(out: TfliteBuilder, node: Node, op: ops.Tile) -> None:
    out.emit("TILE", node, out.literal(op.repeats))


@LITERT.emits(ops.SizeOf)
def size_of(out: TfliteBuilder, node: Node, op: ops.SizeOf) -> None:
    inputs = out.shape_of(node.inputs[0]), out.literal([op.axis])
    out.add("GATHER", inputs, out.result(node), schema.GatherOptions(axis=0))


@LITERT.emits(ops.DynamicReshape)
def dynamic_reshape(out: TfliteBuilder, node: Node, op: ops.DynamicReshape) -> None:
    out.emit("RESHAPE", node)


@LITERT.emits(ops.DynamicSlice, when=numbers_fit)
def dynamic_slice(out: TfliteBuilder, node: Node, op: ops.DynamicSlice) -> None:
    out.emit("STRIDED_SLICE", node, out.literal(op.steps), options=schema.StridedSliceOptions())


@LITERT.emits(ops.Arange)
def arange(out: TfliteBuilder, node: Node, op: ops.Arange) -> None:
    inputs = out.literal(0), out[node.inputs[0]], out.literal(1)
    out.add("RANGE", inputs, out.result(node))
