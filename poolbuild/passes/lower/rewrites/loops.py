"""Recurrent layers as loops, and loops for targets that lack some or all of what they do."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, loops, ops
from poolbuild.ir.cells import Cell, recur
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply, carried
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.sizes import Shape, Size, largest
from poolbuild.passes.lower.capabilities import Capabilities

_STINT = 32


def recurrence_forward(node: Node, op: ops.Recurrent, target: Capabilities) -> Node | None:
    """For a target whose op runs only forward."""
    x, *others = node.inputs
    forward = apply(replace(op, is_reversed=False), compose.flipped(x, 0), *others)
    if not op.is_reversed or not target.is_native(forward):
        return None
    hidden, *last = compose.picks(forward)
    return apply(ops.Tuple(), compose.flipped(hidden, 0), *last)


def recurrence_as_loop(node: Node, op: ops.Recurrent, target: Capabilities) -> Node:
    x, weights, recurrence, bias, recurrent_bias, *initial = node.inputs
    cell = Cell(op.kind, weights, recurrence, bias, recurrent_bias, op.linear_before_reset)
    return apply(ops.Tuple(), *recur(cell, x, initial, is_reversed=op.is_reversed))


def with_rows_in_states(node: Node, op: ops.Loop, target: Capabilities) -> Node | None:
    """Each turn writes its row into a state that has room for them all."""
    parts = op.parts(node.inputs)
    if not parts.rows:
        return None
    turns = op.shapes[-1][0]
    results = _collecting(parts, turns, op.shapes[: op.states])
    if not target.is_native(results[0].inputs[0].with_origin(node.origin)):
        return None
    keeps_shapes = all(x.shape == y.shape for x, y in zip(parts.initial, parts.states, strict=True))
    is_long = largest(turns) > 4 * _STINT and keeps_shapes
    return apply(ops.Tuple(), *(_in_stints(parts, turns) if is_long else results))


def _collecting(
    parts: LoopParts[Node], room: Size, last_shapes: Sequence[Shape] = ()
) -> list[Node]:
    empty = [compose.filled((room, *row.shape), 0, row.dtype) for row in parts.rows]
    _, stacks = loops.carried_like(empty)
    place = compose.reshape(parts.turn, (1,))
    written = [
        apply(ops.Scatter(), stack, place, compose.stack([row]))
        for stack, row in zip(stacks, parts.rows, strict=True)
    ]
    return loops.loop(
        parts._replace(
            initial=[*parts.initial, *empty],
            states=[*parts.states, *stacks],
            updated=[*parts.updated, *written],
            rows=(),
        ),
        [*(last_shapes or (x.shape for x in parts.initial)), *(x.shape for x in empty)],
    )


def _in_stints(parts: LoopParts[Node], turns: Size) -> list[Node]:
    """Runtimes copy a state at every turn. So an inner loop fills a short one, many times over."""
    stint, states = loops.carried_like(parts.initial)
    first, kept = stint * _STINT, len(states)
    inner = parts._replace(
        limit=compose.binary("min", parts.limit - first, _STINT),
        initial=[first, *states],
        turn=carried((), "int64"),
        # The body's own count of turns goes on from one stint to the next.
        states=[parts.turn, *parts.states],
        updated=[parts.turn + 1, *parts.updated],
    )
    _, *filled = _collecting(inner, _STINT)
    stints = -(-turns // _STINT)
    outer = LoopParts(
        compose.size_scalar(stints),
        loops.TRUE,
        parts.initial,
        stint,
        states,
        loops.TRUE,
        filled[:kept],
        filled[kept:],
    )
    results = _collecting(outer, stints)
    joined = (compose.reshape(x, (stints * _STINT, *x.shape[2:])) for x in results[kept:])
    return results[:kept] + [compose.narrow(x, 0, 0, turns) for x in joined]


def written_out(node: Node, op: ops.Loop, target: Capabilities) -> Node:
    parts = op.parts(node.inputs)
    if not loops.is_counted(parts, limits.LONGEST_UNROLLED_LOOP):
        raise UnsupportedError(
            f"a loop, other than of a fixed number of turns up to {limits.LONGEST_UNROLLED_LOOP}",
            "use fewer steps, or choose another target",
        )
    steps = loops.steps_of_a_turn(parts)
    states, collected = list(parts.initial), []
    for turn in range(int(parts.limit.value)):
        copies = dict(zip(parts.carried, [compose.size_scalar(turn), *states], strict=True))
        for step in steps:
            copies[step] = _again(step, [copies.get(x, x) for x in step.inputs])
        states = [copies.get(x, x) for x in parts.updated]
        collected.append([copies.get(x, x) for x in parts.rows])
    return apply(ops.Tuple(), *states, *map(compose.stack, zip(*collected, strict=True)))


def _again(step: Node, inputs: list[Node]) -> Node:
    if isinstance(step.op, ops.Gather) and inputs[1].is_constant and inputs[1].shape == (1,):
        return compose.narrow(inputs[0], step.op.axis, int(inputs[1].value[0]), 1)
    copy = apply(step.op, *inputs)
    return (
        compose.precise(copy, *inputs, cause=step.origin.precise) if step.origin.precise else copy
    )
