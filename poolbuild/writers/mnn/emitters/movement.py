"""The ops that copy elements. MNN merges a run of them into one copy."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed_shape, with_open_sizes
from poolbuild.passes.quantize.roles import quantized_table
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder, Tensor
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.schema import Format
from poolbuild.writers.op_table import has_short_pads
from poolbuild.writers.slicing import as_vectors, end_mask, slice_bounds

_PAD_MODES = {"constant": 0, "reflect": 1, "edge": 3}
_BLOCK_ORDERS = {"DCR": 0, "CRD": 1}


@OPS.emits(ops.Reshape)
def reshape(out: MnnBuilder, node: Node, op: ops.Reshape) -> None:
    (x,) = node.inputs
    if node.rank:
        out.emit(
            node, "Reshape", schema.Reshape(dims=with_open_sizes(op.shape), dimType=Format.NCHW), x
        )
    else:
        # In a subgraph, MNN crashes on a Reshape to no axes.
        out.emit(node, "Squeeze", schema.SqueezeParam(squeezeDims=range(x.rank)), x)


@OPS.emits(ops.Transpose)
def transpose(out: MnnBuilder, node: Node, op: ops.Transpose) -> None:
    out.emit(node, "Permute", schema.Permute(dims=op.perm), *node.inputs)


@OPS.emits(ops.Concat)
def concat(out: MnnBuilder, node: Node, op: ops.Concat) -> None:
    out.emit(node, "Concat", schema.Axis(axis=op.axis), *node.inputs)


def is_native_slice(node: Node, op: ops.Slice) -> bool:
    """Going backward, StridedSlice gives wrong values or writes out of bounds."""
    return min(op.steps) > 0 and not op.may_step_over_nothing and bool(slice_bounds(node, op))


@OPS.emits(ops.Slice, when=is_native_slice)
def slice_(out: MnnBuilder, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    parameters = schema.StridedSliceParam(endMask=end_mask(bounds))
    out.emit(node, "StridedSlice", parameters, *node.inputs, *map(out.vector, as_vectors(bounds)))


@OPS.emits(ops.Gather, when=lambda node, op: not quantized_table(node))
def gather(out: MnnBuilder, node: Node, op: ops.Gather) -> None:
    x, indices = node.inputs
    out.emit(node, "GatherV2", None, out.table(node, x), indices, out.scalar(op.axis, "int"))


def is_native_pad(node: Node, op: ops.Pad) -> bool:
    return has_short_pads(node, op) if op.mode == "reflect" else op.mode in _PAD_MODES


@OPS.emits(ops.Pad, when=is_native_pad)
def pad(out: MnnBuilder, node: Node, op: ops.Pad) -> None:
    def amounts(*axes: int) -> Tensor:
        pairs = (pair if axis in axes else (0, 0) for axis, pair in enumerate(op.fixed_pairs))
        return out.vector([amount for pair in pairs for amount in pair])

    mode = schema.PadParam(mode=_PAD_MODES[op.mode])
    fill = [out.scalar(op.value, node.kind)] if op.mode == "constant" and op.value else []
    x: Node | Tensor = node.inputs[0]
    # Padding is right for three runs of axes at most: one axis, or the last two.
    axes = op.padded_axes
    while len(axes) > 1 and axes[0] < node.rank - 2:
        x = out.step(node, "Padding", mode, x, amounts(axes.pop(0)), *fill)
    out.emit(node, "Padding", mode, x, amounts(*axes), *fill)


@OPS.emits(ops.Tile)
def tile(out: MnnBuilder, node: Node, op: ops.Tile) -> None:
    out.emit(node, "Tile", None, *node.inputs, out.vector(fixed_shape(op.repeats)))


@OPS.emits(ops.DepthToSpace)
def depth_to_space(out: MnnBuilder, node: Node, op: ops.DepthToSpace) -> None:
    parameters = schema.DepthSpaceParam(blockSize=op.block, mode=_BLOCK_ORDERS[op.mode])
    out.emit(node, "DepthToSpace", parameters, *node.inputs)


@OPS.emits(ops.SizeOf)
def size_of(out: MnnBuilder, node: Node, op: ops.SizeOf) -> None:
    shape = out.step(node, "Shape", None, out.tensors[node.inputs[0]])
    out.emit(node, "GatherV2", None, shape, out.vector([op.axis]), out.scalar(0, "int"))


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: MnnBuilder, node: Node, op: ops.DynamicReshape) -> None:
    out.emit(node, "Reshape", schema.Reshape(dimType=Format.NCHW), *node.inputs)


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: MnnBuilder, node: Node, op: ops.DynamicSlice) -> None:
    out.emit(node, "StridedSlice", schema.StridedSliceParam(), *node.inputs, out.vector(op.steps))


@OPS.emits(ops.Arange)
def arange(out: MnnBuilder, node: Node, op: ops.Arange) -> None:
    parameters = schema.Range(Tidx=schema.DATA_TYPES["int32"])
    out.emit(node, "Range", parameters, out.scalar(0, "int"), *node.inputs, out.scalar(1, "int"))
