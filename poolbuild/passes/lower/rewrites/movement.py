"""Ops that copy elements, from gathers, concatenations and transposes."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.movement import Movement, PadMode
from poolbuild.ir.sizes import Size, depends_on_data, is_flexible, largest, maximum, replaced
from poolbuild.passes.lower.capabilities import Capabilities

_LARGEST_SPARE_PAD = 64


def booleans_as_floats(node: Node, op: Movement, target: Capabilities) -> Node | None:
    if node.kind != "bool":
        return None
    inputs = (compose.cast(x, "float32") if x.kind == "bool" else x for x in node.inputs)
    return compose.cast(apply(op, *inputs), "bool")


def pad_by_the_most_then_crop(node: Node, op: ops.Pad, target: Capabilities) -> Node | None:
    """For amounts that follow a flexible size, as SAME padding's do."""
    if op.is_fixed or op.mode != "constant":
        return None
    most = [(largest(before), largest(after)) for before, after in op.pairs]
    if depends_on_data(op.before + op.after) and max(map(max, most)) > _LARGEST_SPARE_PAD:
        return None
    starts = tuple(largest(before) - before for before in op.before)
    return compose.crop(compose.pad(node.inputs[0], most, op.value), starts, node.shape)


def pad_axis_by_axis(node: Node, op: ops.Pad, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis in op.padded_axes:
        if op.mode == "constant":
            shapes = [replaced(x.shape, axis, size) for size in op.pairs[axis]]
            before, after = (compose.expand(x.operand(op.value), shape) for shape in shapes)
            x = compose.concat([before, x, after], axis)
        else:
            positions = compose.arange(node.shape[axis]) - op.before[axis]
            x = compose.take(x, _brought_inside(positions, x.shape[axis], op.mode), axis)
    return x


def _brought_inside(positions: Node, size: Size, mode: PadMode) -> Node:
    if mode == "edge":
        return compose.binary("min", compose.binary("max", positions, 0), size - 1)
    if mode == "wrap":
        return positions % size
    period = maximum(2 * size - 2, 1)
    within = positions % period
    return compose.binary("min", within, within.operand(period) - within)


def tile_as_gather(node: Node, op: ops.Tile, target: Capabilities) -> Node:
    (x,) = node.inputs
    for axis, times in enumerate(op.repeats):
        if times != 1:
            positions, size = compose.arange(node.shape[axis]), x.shape[axis]
            x = compose.take(x, positions * 0 if size == 1 else positions % maximum(size, 1), axis)
    return x


def slice_to_run_time_bounds(node: Node, op: ops.Slice, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    if not is_flexible(x.shape + op.starts + op.sizes) or min(op.steps) < 1:
        return None
    if op.may_step_over_nothing:
        return None
    return compose.slice_at_run_time(x, op)


def strided_slice_as_gather(node: Node, op: ops.Slice, target: Capabilities) -> Node | None:
    if set(op.steps) == {1}:
        return None
    (x,) = node.inputs
    for axis, (start, size, step) in enumerate(zip(op.starts, op.sizes, op.steps, strict=True)):
        if step == 1:
            x = compose.narrow(x, axis, start, size)
        else:
            x = compose.take(x, compose.arange(size) * step + start, axis)
    return x


def gather_on_first_axis(node: Node, op: ops.Gather, target: Capabilities) -> Node | None:
    if op.axis == 0:
        return None
    x, indices = node.inputs
    return compose.move_axis(
        apply(ops.Gather(0), compose.move_axis(x, op.axis, 0), indices), 0, op.axis
    )


def depth_to_space_as_transposes(node: Node, op: ops.DepthToSpace, target: Capabilities) -> Node:
    (x,) = node.inputs
    (n, _, h, w), b, depth = x.shape, op.block, node.shape[1]
    if op.mode == "DCR":
        x = compose.move_axis(compose.reshape(x, (n, b * b, depth, h * w)), 2, 1)
    blocks = compose.reshape(x, (n * depth, b, b, h, w))
    return compose.reshape(compose.transpose(blocks, (0, 3, 1, 4, 2)), node.shape)
