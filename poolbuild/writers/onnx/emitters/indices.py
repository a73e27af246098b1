"""The positions of a pool's maxima, and unpooling.

ONNX counts a position on through the channels and the batch, and OpenCV only within its plane. The
remainder by the plane's size is the same in both, so everything starts from that.
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.pooling import plane_offsets
from poolbuild.ir.sizes import count, fixed, fixed_shape, is_flexible
from poolbuild.writers.onnx.builder import OnnxBuilder, Source, ints
from poolbuild.writers.onnx.emitters.layers import geometry
from poolbuild.writers.onnx.emitters.table import OPS


def _plane_size(out: OnnxBuilder, node: Node, x: Node) -> Source:
    if not is_flexible(x.shape[2:]):
        return ints([count(x.shape[2:])]).reshape(())
    return out.step(node, "ReduceProd", out.step(node, "Shape", x, start=2), keepdims=0)


def _plane_starts(out: OnnxBuilder, node: Node, x: Node, plane: Source) -> Source:
    if not is_flexible(x.shape):
        return plane_offsets(fixed_shape(x.shape), fixed(count(x.shape[2:])))
    starts = out.step(node, "Range", ints([0]).reshape(()), out.step(node, "Size", x), plane)
    planes, ones = out.step(node, "Shape", x, end=2), ints([1] * (x.rank - 2))
    return out.step(
        node, "Reshape", starts, out.step(node, "Concat", planes, ones, axis=0), allowzero=1
    )


def _unpools_by_plane(reader: Node, indices: Node) -> bool:
    """Whether it puts values back into planes of the size that the indices' pool took."""
    if not (isinstance(reader.op, ops.Unpool) and reader.op.across_planes):
        return False
    is_from_pool = isinstance(indices.op, ops.Pick) and isinstance(
        indices.inputs[0].op, ops.MaxWithIndices
    )
    return is_from_pool and indices.inputs[0].inputs[0].shape == reader.shape


@OPS.emits(ops.MaxWithIndices)
def max_with_indices(out: OnnxBuilder, node: Node, op: ops.MaxWithIndices) -> None:
    (x,), indices = node.inputs, out.picks.get((node, 1))
    out.emit_tuple(node, "MaxPool", x, **geometry(op.windows))
    if indices is None or count(x.shape[:2]) == 1:
        return
    counted = out.nodes[-1]["output"][1] = out.fresh(f"{out.tensors.pop(indices)}_counted")
    plane = _plane_size(out, node, x)
    within = out.within_planes[indices] = out.step(node, "Mod", counted, plane)
    if not out.is_read_only_by(indices, lambda reader: _unpools_by_plane(reader, indices)):
        out.emit(indices, "Add", within, _plane_starts(out, node, x, plane))


# Runtimes read MaxUnpool's indices differently once it has an output shape. A scatter is plain.
@OPS.emits(ops.Unpool, when=lambda node, op: not any(w.has_empty_windows for w in op.windows or ()))
def unpool(out: OnnxBuilder, node: Node, op: ops.Unpool) -> None:
    x, indices = node.inputs
    within = out.within_planes.get(indices) if _unpools_by_plane(node, indices) else None
    rows = 1 if op.across_planes and not within else fixed(count(node.shape[:2]))
    zeros = out.step(node, "ConstantOfShape", ints((rows, fixed(count(node.shape)) // rows)))
    values, places = (
        out.step(node, "Reshape", y, ints((rows, -1))) for y in (x, within or indices)
    )
    placed = out.step(node, "ScatterElements", zeros, places, values, axis=1)
    out.emit(node, "Reshape", placed, ints(node.shape))
