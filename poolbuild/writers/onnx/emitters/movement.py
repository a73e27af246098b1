"""Ops that copy or resample."""

from __future__ import annotations

from typing import Any

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed_shape, is_flexible, smallest, with_open_sizes
from poolbuild.passes.quantize.roles import quantized_table
from poolbuild.writers.onnx.builder import OnnxBuilder, ints
from poolbuild.writers.onnx.emitters.elementwise import Broadcast, as_row, is_computed_vector
from poolbuild.writers.onnx.emitters.table import OPS
from poolbuild.writers.op_table import has_short_pads, is_float, is_numeric
from poolbuild.writers.slicing import slice_bounds


@OPS.emits(ops.Reshape)
def reshape(out: OnnxBuilder, node: Node, op: ops.Reshape) -> None:
    out.emit(node, "Reshape", *node.inputs, ints(with_open_sizes(op.shape)))


def is_native_slice(node: Node, op: ops.Slice) -> bool:
    """OpenCV gets a slice that runs backwards wrong."""
    return min(op.steps) > 0 and bool(slice_bounds(node, op))


@OPS.emits(ops.Slice, when=is_native_slice)
def slice_(out: OnnxBuilder, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    starts, steps = ints(axis.begin for axis in bounds), ints(axis.step for axis in bounds)
    ends = ints(np.iinfo(np.int64).max if axis.end is None else axis.end for axis in bounds)
    out.emit(node, "Slice", *node.inputs, starts, ends, ints(range(node.rank)), steps)


def _is_native_pad(node: Node, op: ops.Pad) -> bool:
    return is_numeric(node, op) and (op.mode in ("constant", "edge") or has_short_pads(node, op))


@OPS.emits(ops.Pad, when=_is_native_pad)
def pad(out: OnnxBuilder, node: Node, op: ops.Pad) -> None:
    value, pads = np.array(op.value, node.dtype), ints(op.before + op.after)
    if node.kind != "int" or op.mode != "constant" or not value:
        out.emit(node, "Pad", *node.inputs, pads, value, mode=op.mode)
        return
    # OpenCV reads an integer's bits as a float's, which agree only for 0.
    broadcast = Broadcast(out, node)
    if is_computed_vector(node.inputs[0]):
        pads = ints((0, *op.before, 0, *op.after))
    shifted = out.step(node, "Sub", *broadcast.operands, value)
    broadcast.emit("Add", out.step(node, "Pad", shifted, pads), value)


@OPS.emits(ops.Concat)
def concat(out: OnnxBuilder, node: Node, op: ops.Concat) -> None:
    """OpenCV has the parts write straight into the result, which a model's input doesn't do."""
    computed = [x for x in node.inputs if not x.is_constant]
    is_lone_input = len(computed) == 1 and not computed[0].inputs
    parts = (
        out.step(node, "Identity", x) if is_lone_input and x in computed else x for x in node.inputs
    )
    out.emit(node, "Concat", *parts, axis=op.axis)


@OPS.emits(ops.Gather, when=lambda node, op: not quantized_table(node))
def gather(out: OnnxBuilder, node: Node, op: ops.Gather) -> None:
    """In OpenCV computed indices are a column, and give the result one axis too many."""
    x, indices = node.inputs
    if indices.is_constant or out.is_read_only_by(node, lambda y: isinstance(y.op, ops.Reshape)):
        out.emit(node, "Gather", x, indices, axis=op.axis)
    else:
        found = out.step(node, "Gather", x, as_row(out, node, indices), axis=op.axis)
        out.emit(node, "Squeeze", found, ints([op.axis]))


@OPS.emits(ops.Tile)
def tile(out: OnnxBuilder, node: Node, op: ops.Tile) -> None:
    """OpenCV leaves a tiled vector unwritten."""
    if node.rank > 1:
        out.emit(node, "Tile", *node.inputs, ints(op.repeats))
    else:
        row = out.step(node, "Tile", as_row(out, node, node.inputs[0]), ints((1, *op.repeats)))
        out.emit(node, "Reshape", row, ints([-1]))


@OPS.emits(ops.DepthToSpace, when=is_float)
def depth_to_space(out: OnnxBuilder, node: Node, op: ops.DepthToSpace) -> None:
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
def resize(out: OnnxBuilder, node: Node, op: ops.Resize) -> None:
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
def size_of(out: OnnxBuilder, node: Node, op: ops.SizeOf) -> None:
    out.emit(node, "Shape", *node.inputs, start=op.axis, end=op.axis + 1)


@OPS.emits(ops.DynamicReshape)
def dynamic_reshape(out: OnnxBuilder, node: Node, op: ops.DynamicReshape) -> None:
    # Without `allowzero`, a size that turns out to be 0 would copy the input's.
    is_literal = sum(smallest(size) == 0 for size in node.shape) > 1
    out.emit(node, "Reshape", *node.inputs, **({"allowzero": 1} if is_literal else {}))


@OPS.emits(ops.DynamicSlice)
def dynamic_slice(out: OnnxBuilder, node: Node, op: ops.DynamicSlice) -> None:
    out.emit(node, "Slice", *node.inputs, ints(range(node.rank)), ints(op.steps))


@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: OnnxBuilder, node: Node, op: ops.DynamicResize) -> None:
    x, sizes = node.inputs
    out.emit(node, "Resize", x, None, None, sizes, axes=[2, 3], **_sampling(op.form))


@OPS.emits(ops.Arange)
def arange(out: OnnxBuilder, node: Node, op: ops.Arange) -> None:
    out.emit(node, "Range", np.array(0, np.int64), *node.inputs, np.array(1, np.int64))
