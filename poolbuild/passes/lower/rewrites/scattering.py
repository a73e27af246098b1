"""Scatters for targets that can only add rows, or write one row."""

from __future__ import annotations

from poolbuild.ir import compose, loops, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.sizes import count, fixed_shape, may_be_empty
from poolbuild.passes.lower.capabilities import Capabilities


def of_booleans(node: Node, op: ops.Scatter, target: Capabilities) -> Node | None:
    if node.kind != "bool":
        return None
    x, indices, rows = node.inputs
    numbers = apply(op, compose.cast(x, "float32"), indices, compose.cast(rows, "float32"))
    return compose.cast(numbers, "bool")


def with_a_spare_update(node: Node, op: ops.Scatter, target: Capabilities) -> Node | None:
    """For a target that fails with no updates at all. One more goes to a row that is cut off."""
    x, indices, rows = node.inputs
    if not may_be_empty(indices.shape):
        return None
    spare = compose.expand(x.operand(0), (1, *x.shape[1:]))
    places = compose.concat(
        [indices, compose.cast(compose.size_vector(x.shape[:1]), indices.dtype)], 0
    )
    longer = apply(op, compose.concat([x, spare], 0), places, compose.concat([rows, spare], 0))
    return compose.narrow(longer, 0, 0, x.shape[0]) if target.is_native(longer) else None


def as_gather(node: Node, op: ops.Scatter, target: Capabilities) -> Node | None:
    """Work out which update, if any, ends up in each row. That takes only a scatter that adds."""
    if op.mode != "update":
        return None
    x, indices, rows = node.inputs
    height, updates = x.shape[0], indices.shape[0]
    own = compose.arange_at_run_time(height)
    # A stable sort leaves the last update of each row at the end of its run.
    ranked = compose.top_k(compose.stack([indices]), updates)
    places, order = (compose.reshape(each, (updates,)) for each in ranked)
    following = compose.narrow(
        compose.concat([places, compose.size_vector([-1])], 0), 0, 1, updates
    )
    steps = (order + height - places) * compose.cast(
        compose.binary("greater", places, following), "int64"
    )
    sources = apply(ops.Scatter("add"), own, places, steps)
    if not target.is_native(sources):
        return None
    return compose.take(compose.concat([x, rows], 0), sources, 0)


def among_zeros(node: Node, op: ops.Scatter, target: Capabilities) -> Node | None:
    """Single floats that are put among zeros are an unpooling, which needs no scatter."""
    x, indices, rows = node.inputs
    is_zeros = x.is_constant and x.kind == "float" and not x.value.any()
    if op.mode != "update" or not is_zeros or count(x.shape[1:]) != 1:
        return None
    values, places = (compose.reshape(each, (1, 1, -1)) for each in (rows, indices))
    unpooling = ops.Unpool(fixed_shape(x.shape[:1]), across_planes=False)
    return compose.reshape(apply(unpooling, values, places), node.shape)


def row_by_row(node: Node, op: ops.Scatter, target: Capabilities) -> Node | None:
    if op.mode == "update":
        return None
    x, indices, rows = node.inputs
    turn, (state,) = loops.carried_like([x])
    place = compose.take(indices, compose.reshape(turn, (1,)), 0)
    pair = compose.take(state, place, 0), compose.take(rows, compose.reshape(turn, (1,)), 0)
    updated = apply(ops.Scatter(), state, place, compose.binary(op.mode, *pair))
    turns = compose.size_scalar(indices.shape[0])
    return loops.loop(LoopParts(turns, loops.TRUE, [x], turn, [state], loops.TRUE, [updated]))[0]


def slice_by_scatter(node: Node, op: ops.WriteSlice, target: Capabilities) -> Node:
    """Before: y = write_slice(x, part, start)
    After:  y = scatter(x, start + arange(len(part)), part), with the axis first
    """
    x, part = (compose.move_axis(each, op.axis, 0) for each in node.inputs[:2])
    rows = compose.arange_at_run_time(part.shape[0]) + node.inputs[2]
    return compose.move_axis(apply(ops.Scatter(), x, rows, part), 0, op.axis)
