"""The ops that choose elements by their values, and scatters."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import smallest
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters.arithmetic import function_of_two
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.schema import Format


# It sorts with std::partial_sort, which leaves equal values in any order.
@OPS.emits(ops.TopK, when=lambda node, op: not op.is_stable and smallest(op.k) > 0)
def top_k(out: MnnBuilder, node: Node, op: ops.TopK) -> None:
    out.parts[node] = out.step_with_outputs(node, "TopKV2", None, node.inputs, 2)


@OPS.emits(ops.NonZero)
def non_zero(out: MnnBuilder, node: Node, op: ops.NonZero) -> None:
    # Without parameters, Where has its old form, which pads its result.
    column = out.step(node, "Where", schema.Extra(), *node.inputs)
    out.emit(node, "Reshape", schema.Reshape(dims=[-1], dimType=Format.NCHW), column)


def _is_native_scatter(node: Node, op: ops.Scatter) -> bool:
    """It combines rows as floats, whatever their type, and has no maximum or minimum."""
    return op.mode == "update" or (node.kind == "float" and op.mode in ("add", "mul"))


@OPS.emits(ops.Scatter, when=_is_native_scatter)
def scatter(out: MnnBuilder, node: Node, op: ops.Scatter) -> None:
    x, indices, rows = node.inputs
    combining = None if op.mode == "update" else function_of_two(op.mode, node.kind)
    shape = out.step(node, "Shape", None, x)
    column = out.step(node, "Reshape", schema.Reshape(dims=[-1, 1], dimType=Format.NCHW), indices)
    out.emit(node, "ScatterNd", combining, column, rows, shape, x)


@OPS.emits(ops.SuppressInOrder)
def suppress(out: MnnBuilder, node: Node, op: ops.SuppressInOrder) -> None:
    """Its result is as long as the boxes that it keeps, so it is padded to the limit."""
    numbers = out.scalar(op.limit, "int"), out.scalar(op.overlap, "float"), out.scalar(0.5, "float")
    kept = out.step(node, "NonMaxSuppressionV2", None, *node.inputs, *numbers)
    zeros = out.step(node, "Tile", None, out.vector([0]), out.vector([op.limit]))
    bounds = (out.vector([bound]) for bound in (0, op.limit, 1))
    joined = out.step(node, "Concat", schema.Axis(axis=0), kept, zeros)
    padded = out.step(node, "StridedSlice", schema.StridedSliceParam(), joined, *bounds)
    length = out.step(node, "Shape", None, kept)
    out.parts[node] = (
        padded,
        out.step(node, "Squeeze", schema.SqueezeParam(squeezeDims=[0]), length),
    )
