"""Ops that copy elements."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Shape, Symbolic, fixed_shape, ranging, with_open_sizes
from poolbuild.writers.coreml.forms import is_native_pad
from poolbuild.writers.mlpackage.builder import Argument, MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS, unchecked_indices
from poolbuild.writers.op_table import is_float, is_numeric
from poolbuild.writers.slicing import Bounds, slice_bounds

# Stands for a size that Core ML can't work out.
_UNKNOWN = ranging("unknown", 0, 1)


def _gather_defaults(out: MilBuilder) -> dict[str, Argument]:
    return {"batch_dims": 0 if out.ios >= 16 else None, **unchecked_indices(out)}


@OPS.emits(ops.Reshape)
def reshape(out: MilBuilder, node: Node, op: ops.Reshape) -> None:
    x = node.inputs[0]
    if not node.rank:
        out.emit(node, "squeeze", x=x, axes=list(range(x.rank)))
    elif not x.rank:
        out.emit(node, "expand_dims", x=x, axes=list(range(node.rank)))
    else:
        out.emit(node, "reshape", x=x, shape=with_open_sizes(op.shape))


@OPS.emits(ops.Transpose)
def transpose(out: MilBuilder, node: Node, op: ops.Transpose) -> None:
    out.emit(node, "transpose", x=node.inputs[0], perm=op.perm)


@OPS.emits(ops.Concat, when=is_numeric)
def concat(out: MilBuilder, node: Node, op: ops.Concat) -> None:
    out.emit(node, "concat", values=node.inputs, axis=op.axis, interleave=False)


def _is_plainly_one_cell(axis: Bounds) -> bool:
    """Whether Core ML sees that from the bounds alone."""
    begin, end, step = axis
    if end is None:
        return begin == (-1 if step > 0 else 0)
    return (begin < 0) == (end < 0) == (step < 0) and len(range(begin, end, step)) == 1


@OPS.emits(ops.Slice, when=slice_bounds)
def slice_(out: MilBuilder, node: Node, op: ops.Slice) -> None:
    (x,), bounds = node.inputs, slice_bounds(node, op) or []
    arguments: dict[str, Argument] = {
        "x": x,
        "begin": [axis.begin for axis in bounds],
        "end": [axis.end or 0 for axis in bounds],
        "stride": [axis.step for axis in bounds],
        "begin_mask": [False] * node.rank,
        "end_mask": [axis.end is None for axis in bounds],
        "squeeze_mask": [False] * node.rank,
    }
    inferred = tuple(
        a if isinstance(a, Symbolic) and not _is_plainly_one_cell(axis) else b
        for a, b, axis in zip(x.shape, node.shape, bounds, strict=True)
    )
    _slice_by_index(out, node, inferred, arguments)


def _slice_by_index(
    out: MilBuilder, node: Node, inferred: Shape, arguments: dict[str, Argument]
) -> None:
    """`inferred` is the shape that Core ML works out from the arguments."""
    if with_open_sizes(inferred) == with_open_sizes(node.shape):
        out.emit(node, "slice_by_index", **arguments)
        return
    # Core ML takes any other slice of a flexible axis to be flexible, until a size is stated.
    sliced = out.step(node, "slice_by_index", out.dtype(node), inferred, **arguments)
    out.emit(
        node, "slice_by_size", x=sliced, begin=[0] * node.rank, size=with_open_sizes(node.shape)
    )


@OPS.emits(ops.Gather, when=is_numeric)
def gather(out: MilBuilder, node: Node, op: ops.Gather) -> None:
    out.emit(
        node,
        "gather",
        x=node.inputs[0],
        indices=node.inputs[1],
        axis=op.axis,
        **_gather_defaults(out),
    )


@OPS.emits(ops.Pad, when=lambda node, op: is_float(node, op) and is_native_pad(node, op))
def pad(out: MilBuilder, node: Node, op: ops.Pad) -> None:
    out.emit(
        node,
        "pad",
        x=node.inputs[0],
        pad=[amount for pair in op.fixed_pairs for amount in pair],
        mode="replicate" if op.mode == "edge" else op.mode,
        constant_val=float(op.value),
    )


@OPS.emits(ops.Tile)
def tile(out: MilBuilder, node: Node, op: ops.Tile) -> None:
    out.emit(node, "tile", x=node.inputs[0], reps=fixed_shape(op.repeats))


@OPS.emits(ops.DepthToSpace, when=is_float)
def depth_to_space(out: MilBuilder, node: Node, op: ops.DepthToSpace) -> None:
    if op.mode == "DCR":
        out.emit(node, "depth_to_space", x=node.inputs[0], block_size=op.block)
    else:
        out.emit(node, "pixel_shuffle", x=node.inputs[0], upscale_factor=op.block)


@OPS.emits(ops.SizeOf)
def size_of(out: MilBuilder, node: Node, op: ops.SizeOf) -> None:
    (x,) = node.inputs
    shape = out.step(node, "shape", "int32", (x.rank,), x=out.tensors[x])
    out.emit(node, "gather", x=shape, indices=[op.axis], axis=0, **_gather_defaults(out))


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: MilBuilder, node: Node, op: ops.DynamicReshape) -> None:
    out.emit(node, "reshape", x=node.inputs[0], shape=node.inputs[1])


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: MilBuilder, node: Node, op: ops.DynamicSlice) -> None:
    x, starts, stops = node.inputs
    whole = [(a, 1) == (b, step) for a, b, step in zip(node.shape, x.shape, op.steps, strict=True)]
    arguments: dict[str, Argument] = {
        "x": x,
        "begin": starts,
        "end": stops,
        "stride": op.steps,
        "begin_mask": whole,
        "end_mask": whole,
        "squeeze_mask": [False] * node.rank,
    }
    inferred = tuple(n if kept else _UNKNOWN for n, kept in zip(x.shape, whole, strict=True))
    _slice_by_index(out, node, inferred, arguments)


@OPS.emits(ops.Arange)
def arange(out: MilBuilder, node: Node, op: ops.Arange) -> None:
    out.emit(node, "range_1d", start=0, end=node.inputs[0], step=1)
