"""Reading the body of a Loop or a Scan, whose states may change their sizes as it goes.

The body is read for the sizes that the states start with. If it gives other sizes back, it is read
again with those axes open. Each open size is then one more state of the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, loops
from poolbuild.ir.nodes import Node, carried
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.sizes import Shape, Size, replaced, smallest, symbols_in
from poolbuild.readers.common.parameters import LayerCall, size_in
from poolbuild.readers.common.varying_values import loosened, require_alike

# From the number of a turn and the states: whether to go on, the new states, and rows to collect.
Turn: TypeAlias = Callable[[Node, Sequence[Node]], list[Node]]


def read_loop(
    call: LayerCall, turn: Turn, limit: Node, starts: Node, initial: Sequence[Node]
) -> list[Node]:
    """The last states, and then the rows of all turns, stacked."""
    roll_back = call.step.assembly.checkpoint()
    turns = size_in(limit) if limit.is_known and loops.is_true(starts) else None
    # A list that grows can be followed only by writing the turns out.
    has_list = any(x.dtype == "tuple" for x in initial)
    most = limits.UNROLLED_STEPS if has_list else limits.SHORT_LOOP
    if (
        isinstance(turns, int)
        and 0 < turns <= most
        and (done := _written_out(turn, turns, initial))
    ):
        return done
    # For a state and an axis that changes its size: the least that it has been seen to be.
    open_axes: dict[tuple[int, int], int] = {}
    while True:
        roll_back()
        attempt = _Attempt(call, turn, initial, open_axes)
        if not (changes := attempt.changes()):
            return attempt.results(limit, starts, turns)
        open_axes |= changes


def _written_out(turn: Turn, turns: int, initial: Sequence[Node]) -> list[Node] | None:
    """None if it may end early, for a reason that is known only at run time."""
    states, collected = list(initial), []
    for number in range(turns):
        goes_on, *results = turn(compose.size_scalar(number), states)
        if not goes_on.is_constant and number < turns - 1:
            return None
        states = results[: len(initial)]
        collected.append(results[len(initial) :])
        if not loops.is_true(goes_on):
            break
    return states + [compose.stack(rows) for rows in zip(*collected, strict=True)]


class _Attempt:
    """One reading of the body."""

    def __init__(
        self,
        call: LayerCall,
        turn: Turn,
        initial: Sequence[Node],
        open_axes: dict[tuple[int, int], int],
    ) -> None:
        require_alike(initial, initial, "its turns")
        self._call, self._initial, self._open_axes = call, initial, open_axes
        self._outer_sizes = set(call.step.assembly.counts) | set(call.step.counts)
        self._number = carried((), "int64")
        self._sizes = [carried((), "int64") for _ in open_axes]
        shapes = [x.shape for x in initial]
        for ((state, axis), least), size in zip(open_axes.items(), self._sizes, strict=True):
            shapes[state] = replaced(shapes[state], axis, call.step.size_from_data(size, least))
        self._states = [carried(shape, x.dtype) for shape, x in zip(shapes, initial, strict=True)]
        assembly = call.step.assembly
        assembly.turns += (self._number,)
        try:
            self._goes_on, *results = turn(self._number, self._states)
        finally:
            assembly.turns = assembly.turns[:-1]
        self._updated, self._rows = results[: len(initial)], results[len(initial) :]

    def changes(self) -> dict[tuple[int, int], int]:
        """The axes to open, or to allow smaller sizes on, before the next attempt."""
        found = {}
        for state, (old, new) in enumerate(require_alike(self._states, self._updated, "its turns")):
            for axis, (before, after) in enumerate(zip(old.shape, new.shape, strict=True)):
                if (state, axis) not in self._open_axes and before != after:
                    found[state, axis] = min(smallest(before), smallest(after))
                elif max(smallest(after), 0) < smallest(before):
                    found[state, axis] = 0
        return found

    def results(self, limit: Node, starts: Node, turns: Size | None) -> list[Node]:
        """`turns` is the number of turns, if that is known and it starts."""
        for row in self._rows:
            sizes = symbols_in(row.shape)
            if row.dtype == "tuple" or any(
                s.is_from_data and s not in self._outer_sizes for s in sizes
            ):
                raise UnsupportedError(
                    "it collects rows whose size may change from turn to turn",
                    "export the model with a concatenation in the loop instead",
                )
        if turns is not None and smallest(turns) > 0 and loops.is_true(self._goes_on):
            return self._loop(limit, starts, [(turns, *row.shape) for row in self._rows])
        kept = len(self._states)
        self._collect_rows_in_states()
        results = self._loop(limit, starts, [])
        return results[:kept] + [compose.narrow(x, 0, 1, x.shape[0] - 1) for x in results[kept:]]

    def _collect_rows_in_states(self) -> None:
        """Each row is joined to a state that grows. That starts with one row, which is dropped."""
        for row in self._rows:
            size = carried((), "int64")
            state = carried((self._call.step.size_from_data(size, 1), *row.shape), row.dtype)
            self._open_axes = self._open_axes | {(len(self._states), 0): 1}
            self._initial = [*self._initial, compose.expand(row.operand(0), (1, *row.shape))]
            self._sizes.append(size)
            self._states.append(state)
            self._updated.append(compose.concat([state, compose.stack([row])], 0))
        self._rows = []

    def _loop(self, limit: Node, starts: Node, stacked: Sequence[Shape]) -> list[Node]:
        call, shapes = self._call, [x.shape for x in self._initial]
        last_sizes = [call.step.unknown_size(least) for least in self._open_axes.values()]
        for (state, axis), size in zip(self._open_axes, last_sizes, strict=True):
            shapes[state] = replaced(shapes[state], axis, size)

        def with_sizes(states: Sequence[Node], computed: Node) -> list[Node]:
            sizes = [compose.size_scalar(states[i].shape[axis]) for i, axis in self._open_axes]
            pairs = zip(states, shapes, strict=True)
            return [*sizes, *(loosened(call, x, shape, computed) for x, shape in pairs)]

        parts = LoopParts(
            limit,
            starts,
            with_sizes(self._initial, compose.reshape(compose.arange_at_run_time(1), ())),
            self._number,
            [*self._sizes, *self._states],
            self._goes_on,
            with_sizes(self._updated, self._number),
            self._rows,
        )
        results = loops.loop(parts, [*[()] * len(last_sizes), *shapes, *stacked])
        for size, count in zip(last_sizes, results, strict=False):
            call.step.define(size, count)
        return results[len(last_sizes) :]
