"""Ops that copy elements."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Shape, fixed_shape, may_be_empty, with_open_sizes
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters.table import FAR, OPS
from poolbuild.writers.aimodel.mlir import Value
from poolbuild.writers.op_table import has_short_pads
from poolbuild.writers.slicing import slice_bounds

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


def reshaped(out: MlirBuilder, x: Value, shape: Shape) -> Value:
    """At most one size may be flexible."""
    return _reshaped_to(out, x, out.literal(with_open_sizes(shape)), shape)


def _reshaped_to(out: MlirBuilder, x: Value, sizes: Value, shape: Shape) -> Value:
    if may_be_empty(x.shape):
        # The runtime won't work out a size of -1 for a tensor that has no elements.
        axes, magnitudes = out.literal([0]), out.step("abs", sizes.shape, sizes)
        total, known = (
            out.step("reduce_product", (1,), v, axes) for v in (out.sizes(x), magnitudes)
        )
        left = out.binary("divide", total, out.binary("maximum", known, 1))
        sizes = out.broadcast("where", "int32", out.binary("equal", sizes, -1), left, sizes)
    return out.step("reshape", shape, x, sizes)


@OPS.emits(ops.Reshape)
def reshape(out: MlirBuilder, node: Node, op: ops.Reshape) -> None:
    out.finish(node, reshaped(out, out[node.inputs[0]], node.shape))


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: MlirBuilder, node: Node, op: ops.DynamicReshape) -> None:
    out.finish(node, _reshaped_to(out, out[node.inputs[0]], out[node.inputs[1]], node.shape))


@OPS.emits(ops.Transpose)
def transpose(out: MlirBuilder, node: Node, op: ops.Transpose) -> None:
    out.emit(node, "transpose", node.inputs[0], out.literal(op.perm, "uint32"))


@OPS.emits(ops.Concat)
def concat(out: MlirBuilder, node: Node, op: ops.Concat) -> None:
    out.emit(node, "concat", out.literal(op.axis), *node.inputs)


@OPS.emits(
    ops.Slice, when=lambda node, op: node.shape == node.inputs[0].shape and min(op.steps) < 0
)
def reverse(out: MlirBuilder, node: Node, op: ops.Slice) -> None:
    """Apple's compiler drops a slice that keeps the shape, even one that steps backwards."""
    axes = [axis for axis, step in enumerate(op.steps) if step < 0]
    out.emit(node, "reverse", node.inputs[0], out.literal(axes))


@OPS.emits(ops.Slice, when=slice_bounds)
def slice_(out: MlirBuilder, node: Node, op: ops.Slice) -> None:
    axes = (
        (begin, (FAR if step > 0 else -FAR) if end is None else end, step)
        for begin, end, step in slice_bounds(node, op) or ()
    )
    out.emit(node, "slice", node.inputs[0], *map(out.literal, zip(*axes, strict=True)))


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: MlirBuilder, node: Node, op: ops.DynamicSlice) -> None:
    out.emit(node, "slice", *node.inputs, out.literal(op.steps))


@OPS.emits(ops.Gather, when=lambda node, op: op.axis == 0)
def gather(out: MlirBuilder, node: Node, op: ops.Gather) -> None:
    x, indices = node.inputs
    out.emit(node, "gather_nd", x, as_column(out, indices))


def as_column(out: MlirBuilder, indices: Node) -> Value:
    return out.step("expand_dims", (*indices.shape, 1), indices, out.literal([1]))


@OPS.emits(ops.Pad, when=lambda node, op: op.mode == "constant" or has_short_pads(node, op))
def pad(out: MlirBuilder, node: Node, op: ops.Pad) -> None:
    x = out[node.inputs[0]]
    amounts = out.literal([amount for pair in op.fixed_pairs for amount in pair], "uint32")
    mode = f"padding_mode = #coreai.padding_mode<{_PAD_MODES[op.mode]}>"
    out.emit(node, "pad", x, amounts, out.literal(op.value, x.dtype), properties=mode)


@OPS.emits(ops.Tile)
def tile(out: MlirBuilder, node: Node, op: ops.Tile) -> None:
    out.emit(node, "tile", node.inputs[0], out.literal(fixed_shape(op.repeats), "uint32"))


@OPS.emits(ops.SizeOf)
def size_of(out: MlirBuilder, node: Node, op: ops.SizeOf) -> None:
    out.finish(node, out.sizes(out.tensors[node.inputs[0]], op.axis, op.axis + 1))


@OPS.emits(ops.Arange)
def arange(out: MlirBuilder, node: Node, op: ops.Arange) -> None:
    out.emit(node, "range", out.literal(0), node.inputs[0], out.literal(1))
