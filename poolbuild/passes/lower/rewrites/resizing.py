"""Resizes that a target can't say, from its other resizes or from gathers."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.resampling import resampled
from poolbuild.ir.sizes import is_flexible
from poolbuild.passes.lower.capabilities import Capabilities


def to_run_time_sizes(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    form = op.common_form(x.shape) if is_flexible(node.shape[2:]) else None
    if form is None:
        return None
    resized = apply(ops.DynamicResize(node.shape, form), x, compose.size_vector(node.shape[2:]))
    return resized if target.is_native(resized) else None


def row_as_image(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    if node.rank != 3:
        return None
    (x,) = node.inputs
    flat = replace(op, sizes=(*op.sizes, 1), scales=(*op.scales, None))
    resized = apply(flat, compose.reshape(x, (*x.shape, 1)))
    native = resized if target.is_native(resized) else to_run_time_sizes(resized, flat, target)
    return native and compose.reshape(native, node.shape)


def as_weighted_gathers(node: Node, op: ops.Resize, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis in op.changed_axes(x.shape):
        x = resampled(x, op, axis)
    return x
