"""Adding a pooling layer to the graph together with its record, whatever the source format."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import DType
from poolbuild.ir.windows import Window
from poolbuild.readers.assembly import Step
from poolbuild.readers.parsed_model import PoolRecord

Declared = dict[str, object]

_GEOMETRY = ("kernel", "strides", "dilations", "pads_begin", "pads_end", "overhang")


def record(
    step: Step,
    kind: str,
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    resolved: dict[str, object],
    declared: Declared,
) -> None:
    if outputs[0].is_constant:
        # It was folded, and no artifact holds it.
        return
    complete = {**{key: [] for key in _GEOMETRY}, "divisor": None, **resolved}
    step.assembly.pools.append(
        PoolRecord(step.layer, kind, tuple(inputs), tuple(outputs), complete, declared)
    )


def spatial_axes(x: Node) -> range:
    """The spatial axes of a channels-first tensor."""
    if x.rank < 3:
        raise mismatch(f"an input of {list(x.shape)} has no spatial axis")
    return range(2, x.rank)


def warn_of_empty_windows(step: Step, op: ops.Pool) -> None:
    if any(window.has_empty_windows for window in op.windows):
        value = "the lowest float" if op.kind == "max" else "0"
        step.warn(f"some of its windows hold no input cell; the artifact gives {value} there")
        step.distrust_runtime("some windows hold no input")


def add_pool(step: Step, x: Node, op: ops.Pool, declared: Declared) -> Node:
    pooled = apply(op, x)
    warn_of_empty_windows(step, op)
    record(step, op.kind, [x], [pooled], op.params(), declared)
    return pooled


def add_max_with_indices(
    step: Step,
    x: Node,
    indices: ops.MaxIndices,
    declared: Declared,
    index_type: DType = "int64",
) -> list[Node]:
    op = ops.Pool("max", indices.windows)
    found = compose.cast(apply(indices, x), index_type)
    # Half precision holds whole numbers only up to 2048.
    results = [apply(op, x), compose.precise(found, x) if found.kind == "float" else found]
    warn_of_empty_windows(step, op)
    order = "column_major" if indices.column_major else "row_major"
    scope = "tensor" if indices.across_planes else "plane"
    record(step, "max", [x], results, {**op.params(), "indices": f"{order}, by {scope}"}, declared)
    return results


def add_global_pool(step: Step, x: Node, kind: PoolKind, declared: Declared, p: float = 2) -> Node:
    axes = spatial_axes(x)
    if kind == "lp":
        pooled = compose.lp_norm(x, p, axes)
    else:
        pooled = compose.reduce("max" if kind == "max" else "mean", x, axes)
    ones, zeros = [1] * len(axes), [0] * len(axes)
    geometry = zip(_GEOMETRY, (list(x.shape[2:]), ones, ones, zeros, zeros, zeros), strict=True)
    resolved = {**dict(geometry), "divisor": "input" if kind == "average" else None, "global": True}
    record(step, kind, [x], [pooled], {**resolved, "p": p} if kind == "lp" else resolved, declared)
    return pooled


def add_unpool(
    step: Step,
    x: Node,
    indices: Node,
    sizes: tuple[int, ...],
    declared: Declared,
    *,
    across_planes: bool,
) -> Node:
    """`indices` may be floats, as Caffe's masks are."""
    whole = indices.inputs[0] if isinstance(indices.op, ops.Cast) else indices
    if not isinstance(whole.op, ops.MaxIndices):
        whole = compose.cast(indices, "int64")
    op = ops.Unpool(sizes, across_planes, _windows_of(whole, sizes, across_planes))
    unpooled = apply(op, x, whole)
    given = whole if isinstance(whole.op, ops.MaxIndices) else indices
    resolved: dict[str, object] = {"sizes": sizes}
    if op.windows:
        resolved |= ops.Pool("max", op.windows).params()
    record(step, "unpool", [x, given], [unpooled], resolved, declared)
    return unpooled


def _windows_of(
    indices: Node, sizes: tuple[int, ...], across_planes: bool
) -> tuple[Window, ...] | None:
    found = indices.op
    if not isinstance(found, ops.MaxIndices) or found.column_major:
        return None
    same_plane = tuple(window.size for window in found.windows) == sizes
    return found.windows if same_plane and found.across_planes == across_planes else None


def add_roi_max_pool(
    step: Step, x: Node, regions: Node, op: ops.RoiMaxPool, declared: Declared
) -> Node:
    """Each row of `regions` is (image, x1, y1, x2, y2)."""
    if regions.shape[1:2] != (5,):
        raise mismatch(f"regions of {list(regions.shape)} don't have five numbers each")
    images, boxes = compose.split(compose.reshape(regions, regions.shape[:2]), 1, (1, 4))
    pooled = apply(op, x, boxes, compose.cast(compose.squeeze(images, [1]), "int64"))
    pooled = compose.precise(pooled, x, regions)
    record(step, "roi_max", [x, regions], [pooled], op.params(), declared)
    return pooled
