"""Copying and resampling ops from gathers, concatenations and transposes."""

from __future__ import annotations

import functools
import operator
from dataclasses import replace

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node, apply
from poolbuild.ir.ops.movement import Movement
from poolbuild.ir.sizes import fixed, fixed_shape, replaced
from poolbuild.ir.tensors import check_size
from poolbuild.passes.capabilities import Capabilities
from poolbuild.passes.rewrites.registry import rewrites, unrolled


@rewrites(Movement)
def booleans_as_floats(node: Node, op: Movement, target: Capabilities) -> Node | None:
    if node.kind != "bool":
        return None
    inputs = (compose.cast(x, "float") if x.kind == "bool" else x for x in node.inputs)
    return compose.cast(apply(op, *inputs), "bool")


@rewrites(ops.Pad)
def pad_axis_by_axis(node: Node, op: ops.Pad, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis in op.padded_axes:
        pair = op.pairs[axis]
        if op.mode == "constant":
            shapes = [fixed_shape(replaced(x.shape, axis, size)) for size in pair]
            before, after = (compose.expand(x.operand(op.value), shape) for shape in shapes)
            x = compose.concat([before, x, after], axis)
        else:
            check_size((node.shape[axis],), limits.COMPUTED_ELEMENTS)
            x = compose.take(x, np.pad(np.arange(fixed(x.shape[axis])), pair, op.mode), axis)
    return x


@rewrites(ops.Tile)
def tile_as_gather(node: Node, op: ops.Tile, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis, times in enumerate(op.repeats):
        if times != 1:
            check_size((node.shape[axis],), limits.COMPUTED_ELEMENTS)
            x = compose.take(x, np.tile(np.arange(fixed(x.shape[axis])), times), axis)
    return x


@rewrites(ops.Slice)
def strided_slice_as_gather(node: Node, op: ops.Slice, target: Capabilities) -> Node | None:
    if set(op.steps) == {1}:
        return None
    (x,) = node.inputs
    for axis, (start, size, step) in enumerate(zip(op.starts, op.sizes, op.steps, strict=True)):
        if step == 1:
            x = compose.narrow(x, axis, start, size)
        else:
            x = compose.take(x, fixed(start) + np.arange(fixed(size)) * step, axis)
    return x


@rewrites(ops.Gather)
def gather_on_first_axis(node: Node, op: ops.Gather, target: Capabilities) -> Node | None:
    if op.axis == 0:
        return None
    x, indices = node.inputs
    return compose.move_axis(
        apply(ops.Gather(0), compose.move_axis(x, op.axis, 0), indices), 0, op.axis
    )


@rewrites(ops.DepthToSpace)
def depth_to_space_as_transposes(node: Node, op: ops.DepthToSpace, target: Capabilities) -> Node:
    (x,) = node.inputs
    (n, _, h, w), b, depth = x.shape, op.block, node.shape[1]
    if op.mode == "DCR":
        x = compose.move_axis(compose.reshape(x, (n, b * b, depth, h * w)), 2, 1)
    blocks = compose.reshape(x, (n * depth, b, b, h, w))
    return compose.reshape(compose.transpose(blocks, (0, 3, 1, 4, 2)), node.shape)


@rewrites(ops.Resize)
def resize_row_as_image(node: Node, op: ops.Resize, target: Capabilities) -> Node | None:
    if node.rank != 3:
        return None
    (x,) = node.inputs
    flat = replace(op, sizes=(*op.sizes, 1), scales=(*op.scales, None))
    resized = apply(flat, compose.reshape(x, (*x.shape, 1)))
    return compose.reshape(resized, node.shape) if target.is_native(resized) else None


@rewrites(ops.Resize)
def resize_as_weighted_gathers(node: Node, op: ops.Resize, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis in op.changed_axes(x.shape):
        cells, weights = op.taps(axis, fixed(x.shape[axis]), fixed(op.sizes[axis]))
        along_axis = [-1 if other == axis else 1 for other in range(x.rank)]
        terms = []
        for tap in unrolled(cells.shape[1]):
            if weights[:, tap].any():
                taken = compose.take(x, cells[:, tap], axis)
                is_copy = (weights[:, tap] == 1).all()
                terms.append(taken if is_copy else taken * weights[:, tap].reshape(along_axis))
        x = functools.reduce(operator.add, terms)
    return x
