"""Branches and loops.

Their bodies are ordinary nodes of the graph, so every pass works on them as on any others. An `If`
has the results of both branches among its inputs, and a `Loop` those of its body. `ir/blocks.py`
works out from this which nodes run inside which.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from poolbuild.ir.ops.base import NONE, Op, Types
from poolbuild.ir.sizes import Shape
from poolbuild.ir.tensors import TensorType, tuple_of

Item = TypeVar("Item")


class Control(Op):
    """It gives a tuple, and is run by `ir/running.py` instead of being evaluated."""

    value_inputs = NONE

    # Those of its results. They can differ from its inputs' only in sizes that depend on the data.
    shapes: tuple[Shape, ...]

    @property
    def sizes_read(self) -> object:
        return ()

    def params(self) -> dict[str, object]:
        return {}

    def _typed_like(self, results: Types) -> TensorType:
        pairs = zip(self.shapes, results, strict=True)
        return tuple_of(*(TensorType(shape, like.dtype) for shape, like in pairs))


class If(Control):
    """Inputs: a boolean scalar, the results where it holds, and the results where it doesn't."""

    def branches(self, inputs: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
        return inputs[1 : 1 + len(self.shapes)], inputs[1 + len(self.shapes) :]

    def infer(self, inputs: Types) -> TensorType:
        return self._typed_like(self.branches(inputs)[0])


class Carried(Op):
    """A value that a loop hands to its body: the number of the turn, or a state."""


class LoopParts(NamedTuple, Generic[Item]):
    """The inputs of a `Loop`, in order."""

    # Computed before the loop: the most turns that it takes, whether it starts, and its states.
    limit: Item
    starts: Item
    initial: Sequence[Item]
    # The `Carried` nodes that the body reads. Turns count from 0.
    turn: Item
    states: Sequence[Item]
    # Computed by the body: whether to go on, the new states, and values to collect.
    goes_on: Item
    updated: Sequence[Item]
    rows: Sequence[Item] = ()

    @property
    def before(self) -> tuple[Item, ...]:
        return self.limit, self.starts, *self.initial

    @property
    def carried(self) -> tuple[Item, ...]:
        return self.turn, *self.states

    @property
    def body(self) -> tuple[Item, ...]:
        return self.goes_on, *self.updated, *self.rows


class Loop(Control):
    """Gives its last states, and then each of its rows, stacked along a new first axis.

    A loop that has rows takes all of its turns, and at least one.
    """

    states: int

    def parts(self, inputs: Sequence[Item]) -> LoopParts[Item]:
        limit, starts, *rest = inputs
        initial, (turn, *rest) = rest[: self.states], rest[self.states :]
        states, (goes_on, *rest) = rest[: self.states], rest[self.states :]
        updated, rows = rest[: self.states], rest[self.states :]
        return LoopParts(limit, starts, initial, turn, states, goes_on, updated, rows)

    def infer(self, inputs: Types) -> TensorType:
        return self._typed_like(self.parts(inputs).body[1:])
