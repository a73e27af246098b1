"""Ops whose attributes change with a flexible input, given their sizes at run time."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node, apply
from poolbuild.ir.run_time_sizes import size_vector
from poolbuild.ir.sizes import cases, fixed_shape, is_flexible
from poolbuild.passes.capabilities import Capabilities
from poolbuild.passes.rewrites.registry import rewrites


@rewrites(ops.Slice)
def slice_to_run_time_stops(node: Node, op: ops.Slice, target: Capabilities) -> Node | None:
    if not is_flexible(op.sizes) or set(op.steps) != {1}:
        return None
    (x,) = node.inputs
    ends = (
        start + size if start != 0 else size
        for start, size in zip(op.starts, op.sizes, strict=True)
    )
    stops = size_vector(ends, x)
    return apply(ops.DynamicSlice(node.shape, fixed_shape(op.starts)), x, stops)


@rewrites(ops.Resize)
def resize_to_run_time_sizes(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    form = op.common_form(x.shape) if is_flexible(node.shape[2:]) else None
    if form in (None, "repeat"):
        return None
    assert form
    return apply(ops.DynamicResize(node.shape, form), x, size_vector(node.shape, x))


@rewrites(ops.Resize)
def nearest_as_repeat_and_crop(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    """A feature pyramid grows a map back to the size that it had before a stride, odd or even."""
    (x,) = node.inputs
    if op.mode != "nearest" or not is_flexible(node.shape[2:]) or op.whole_factors(x.shape):
        return None
    factors = [1] * x.rank
    for axis in op.changed_axes(x.shape):
        pairs = set(cases(x.shape[axis], node.shape[axis]))
        factors[axis] = max(-(-output // size) for size, output in pairs)
        for size, output in pairs:
            if (op.taps(axis, size, output)[0][:, 0] != np.arange(output) // factors[axis]).any():
                return None
    grown = tuple(size * factor for size, factor in zip(x.shape, factors, strict=True))
    repeated = apply(ops.Resize("nearest", grown, (None,) * x.rank, "asymmetric"), x)
    return compose.crop(repeated, (0,) * x.rank, node.shape)
