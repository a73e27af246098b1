"""Shorthand for building loops, shared by readers and rewrites."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, apply, carried, constant
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.sizes import Shape, Size

# From the states and one row of each sequence, the new states and the rows to collect.
ScanStep: TypeAlias = Callable[[Sequence[Node], Sequence[Node]], tuple[list[Node], list[Node]]]

TRUE = constant(np.array(True))


def is_true(flag: Node) -> bool:
    return flag.is_constant and bool(flag.value)


def is_short(turns: Size) -> bool:
    """Whether a loop of this many turns is better written out."""
    return isinstance(turns, int) and turns <= limits.SHORT_LOOP


def is_counted(parts: LoopParts[Node], most: int) -> bool:
    """Whether it always takes one number of turns, which is no more than `most`."""
    is_fixed = parts.limit.is_constant and is_true(parts.starts) and is_true(parts.goes_on)
    return is_fixed and bool(parts.limit.value <= most)


def steps_of_a_turn(parts: LoopParts[Node]) -> list[Node]:
    changing, steps = set(parts.carried), []
    for step in walk(parts.body):
        if not changing.isdisjoint(step.inputs):
            changing.add(step)
            steps.append(step)
    return steps


def carried_like(initial: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The turn and the states of a new loop."""
    return carried((), "int64"), [carried(x.shape, x.dtype) for x in initial]


def loop(parts: LoopParts[Node], shapes: Sequence[Shape] | None = None) -> list[Node]:
    """The loop's results. Without `shapes`, it has no rows and its states keep their shapes."""
    op = ops.Loop(tuple(shapes or (x.shape for x in parts.initial)), len(parts.initial))
    return compose.picks(apply(op, *parts.before, *parts.carried, *parts.body))


def scan(
    step: ScanStep, initial: Sequence[Node], sequences: Sequence[Node]
) -> tuple[list[Node], list[Node]]:
    """Step along the first axis of `sequences`. Gives the last states, and the rows stacked."""
    turns = sequences[0].shape[0]
    if isinstance(turns, int) and is_short(turns):
        states, collected = list(initial), []
        for index in range(turns):
            given = [compose.squeeze(compose.narrow(x, 0, index, 1), [0]) for x in sequences]
            states, rows = step(states, given)
            collected.append(rows)
        return states, [compose.stack(each) for each in zip(*collected, strict=True)]
    turn, states = carried_like(initial)
    updated, rows = step(states, [compose.take(x, turn, 0) for x in sequences])
    parts = LoopParts(compose.size_scalar(turns), TRUE, initial, turn, states, TRUE, updated, rows)
    results = loop(parts, [*(x.shape for x in initial), *((turns, *x.shape) for x in rows)])
    return results[: len(initial)], results[len(initial) :]
