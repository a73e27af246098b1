"""Ops that copy or resample."""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed_shape, is_flexible, smallest, with_open_sizes
from poolbuild.writers.base import is_float, is_number
from poolbuild.writers.onnx.builder import GraphBuilder, ints
from poolbuild.writers.onnx.emitters.table import OPS
from poolbuild.writers.slicing import slice_bounds


@OPS.emits(ops.Reshape)
def reshape(out: GraphBuilder, node: Node, op: ops.Reshape) -> None:
    out.emit(node, "Reshape", *node.inputs, ints(with_open_sizes(op.shape)))


def _is_native_slice(node: Node, op: ops.Slice) -> bool:
    """OpenCV gets a slice that runs backwards wrong."""
    return min(op.steps) > 0 and bool(slice_bounds(node, op))


@OPS.emits(ops.Slice, when=_is_native_slice)
def slice_(out: GraphBuilder, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    starts, steps = ints(axis.begin for axis in bounds), ints(axis.step for axis in bounds)
    edges = np.where(steps > 0, np.iinfo(np.int64).max, np.iinfo(np.int64).min)
    ends = ints(
        edge if axis.end is None else axis.end for axis, edge in zip(bounds, edges, strict=True)
    )
    out.emit(node, "Slice", *node.inputs, starts, ends, ints(range(node.rank)), steps)


def _is_native_pad(node: Node, op: ops.Pad) -> bool:
    sizes = node.inputs[0].shape
    is_short = all(max(op.fixed_pairs[axis]) < smallest(sizes[axis]) for axis in op.padded_axes)
    return is_number(node, op) and (op.mode in ("constant", "edge") or is_short)


@OPS.emits(ops.Pad, when=_is_native_pad)
def pad(out: GraphBuilder, node: Node, op: ops.Pad) -> None:
    value = np.array(op.value, node.dtype)
    out.emit(node, "Pad", *node.inputs, ints(op.before + op.after), value, mode=op.mode)


@OPS.emits(ops.Tile)
def tile(out: GraphBuilder, node: Node, op: ops.Tile) -> None:
    out.emit(node, "Tile", *node.inputs, ints(op.repeats))


@OPS.emits(ops.DepthToSpace, when=is_float)
def depth_to_space(out: GraphBuilder, node: Node, op: ops.DepthToSpace) -> None:
    out.emit(node, "DepthToSpace", *node.inputs, blocksize=op.block, mode=op.mode)


def _sampling(form: str | None) -> dict[str, Any]:
    if form == "repeat":
        return {
            "mode": "nearest",
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
    return {"mode": "linear", "coordinate_transformation_mode": form}


def _is_native_resize(node: Node, op: ops.Resize) -> bool:
    shape = node.inputs[0].shape
    return bool(
        op.common_form(shape) and (op.whole_factors(shape) or not is_flexible(node.shape[2:]))
    )


@OPS.emits(ops.Resize, when=_is_native_resize)
def resize(out: GraphBuilder, node: Node, op: ops.Resize) -> None:
    (x,) = node.inputs
    sampling = _sampling(op.common_form(x.shape))
    if factors := op.whole_factors(x.shape):
        out.emit(node, "Resize", x, None, np.array(factors, np.float32), **sampling)
    elif is_flexible(node.shape):
        sizes = ints(fixed_shape(node.shape[2:]))
        out.emit(node, "Resize", x, None, None, sizes, axes=[2, 3], **sampling)
    else:
        # OpenCV doesn't know `axes`.
        out.emit(node, "Resize", x, None, None, ints(node.shape), **sampling)


@OPS.emits(ops.SizeOf)
def size_of(out: GraphBuilder, node: Node, op: ops.SizeOf) -> None:
    out.emit(node, "Shape", *node.inputs, start=op.axis, end=op.axis + 1)


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: GraphBuilder, node: Node, op: ops.DynamicReshape) -> None:
    # Without `allowzero`, a size that turns out to be 0 would copy the input's.
    is_literal = sum(smallest(size) == 0 for size in node.shape) > 1
    out.emit(node, "Reshape", *node.inputs, **({"allowzero": 1} if is_literal else {}))


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: GraphBuilder, node: Node, op: ops.DynamicSlice) -> None:
    out.emit(node, "Slice", *node.inputs, ints(range(node.rank)), ints(op.steps))


@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: GraphBuilder, node: Node, op: ops.DynamicResize) -> None:
    x, sizes = node.inputs
    out.emit(node, "Resize", x, None, None, sizes, axes=[2, 3], **_sampling(op.form))


@OPS.emits(ops.Arange)
def arange(out: GraphBuilder, node: Node, op: ops.Arange) -> None:
    out.emit(node, "Range", np.array(0, np.int64), *node.inputs, np.array(1, np.int64))


@OPS.emits(ops.Pick)
def pick(out: GraphBuilder, node: Node, op: ops.Pick) -> None:
    """It needs no op: `emit_tuple` has given its name to an output of the op before."""
