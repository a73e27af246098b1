"""Ops whose attributes change with a flexible input, given their sizes at run time."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Node, apply
from poolbuild.ir.sizes import fixed_shape, is_flexible
from poolbuild.passes.capabilities import Capabilities
from poolbuild.passes.flexible import size_vector
from poolbuild.passes.rewrites.registry import rewrites


@rewrites(ops.Slice)
def slice_to_run_time_stops(node: Node, op: ops.Slice, target: Capabilities) -> Node | None:
    if not is_flexible(op.sizes) or set(op.steps) != {1}:
        return None
    (x,) = node.inputs
    stops = size_vector((last + 1 for last in op.lasts), x)
    return apply(ops.DynamicSlice(node.shape, fixed_shape(op.starts)), x, stops)


@rewrites(ops.Resize)
def resize_to_run_time_sizes(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    form = op.common_form(x.shape) if is_flexible(node.shape[2:]) else None
    if form in (None, "repeat"):
        return None
    assert form
    return apply(ops.DynamicResize(node.shape, form), x, size_vector(node.shape, x))
