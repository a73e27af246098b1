"""The values that each tensor of a graph can hold, worked out without running it.

Each op gives its own bounds. Only what is asked about is worked out.
"""

from __future__ import annotations

import copy
import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from poolbuild.ir import intervals, ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.intervals import INT32, Range, exactly, joined, positions, range_of_type
from poolbuild.ir.nodes import Node
from poolbuild.ir.reals import Real
from poolbuild.ir.sizes import Symbolic, count, depends_on_data, largest, may_be_empty, smallest
from poolbuild.ir.tensors import LOWEST, TensorType

# Floats beyond this are masks and the like. No trained layer gives one.
ORDINARY = 2.0**24
# A longer table of floats is taken for weights, and isn't read.
_LONGEST_READ_TABLE = 1 << 16
# Each loop inside another has its body worked out several times over.
_DEEPEST_LOOP = 3


class Outlook(NamedTuple):
    """What is taken for granted about the values that no bound limits."""

    # The size of a weighted sum, and of what arithmetic makes of it with floats that are no larger.
    floats: float
    # The size of an input's elements, where its port's type allows more.
    inputs: float = math.inf
    # The most turns that a loop takes.
    turns: int = 2**30
    # Whether "int64" stands for 32 bits, as it does in a lowered graph of most targets.
    is_narrowed: bool = False


CERTAIN, USUAL = Outlook(-LOWEST), Outlook(ORDINARY)


def is_weighted_sum(node: Node) -> bool:
    """Runtimes regroup these sums, so what an infinity or a NaN in one gives is theirs to say."""
    return node.op.has("weighted")


def usual_range(node: Node) -> Range:
    """Without its graph, which would limit the inputs and the states of loops."""
    return Ranges(Graph([], []), USUAL)[node]


class Ranges:
    """`ranges[node]` is the node's range. A float that overflows is at the largest float."""

    def __init__(self, graph: Graph, outlook: Outlook) -> None:
        self._graph, self._outlook = graph, outlook
        self._unknown = Range(-outlook.floats, outlook.floats)
        self._known: MutableMapping[Node, Range] = {}
        # The floats that follow from a weighted sum.
        self._assumed: set[Node] = set()
        self._depth = 0
        for port in graph.inputs:
            given = range_of_type(port.dtype).clipped(*self._limits(port.node)[:2])
            self._known[port.node] = given.clipped(-outlook.inputs, outlook.inputs)

    def assume(self, node: Node, values: Range) -> None:
        """Before anything that follows from the node is asked about."""
        self._known[node] = values

    def __getitem__(self, node: Node) -> Range:
        if node not in self._known:
            for step in walk([node], self._known.__contains__, _operands):
                self._known[step] = self._held(step, self.unwrapped(step))
        return self._known[node]

    def unwrapped(self, node: Node) -> Range:
        """Before an integer that leaves its type wraps around."""
        op, given = node.op.core, [self[x] for x in _operands(node)]
        found = self._of_step(node, op, given) if given else self._of_leaf(node, op)
        if found is None:
            found = self._unknown if node.kind == "float" else self._limits(node)
        return (
            found.clipped(node.op.low, node.op.high) if isinstance(node.op, ops.Clipped) else found
        )

    def _limits(self, node: Node) -> Range:
        is_narrow = self._outlook.is_narrowed and node.dtype == "int64"
        return INT32 if is_narrow else range_of_type(node.dtype)

    def _held(self, node: Node, found: Range) -> Range:
        """What its type leaves of a range, and for a float what the outlook does."""
        if node.kind != "float":
            limits = self._limits(node)
            return found if found.is_within(limits) else limits
        operands = _operands(node)
        if (
            is_weighted_sum(node)
            or found is self._unknown
            or not self._assumed.isdisjoint(operands)
        ):
            self._assumed.add(node)
        if found.magnitude <= self._outlook.floats:
            return found
        stays_usual = node.op.name != "exp" and all(
            self[x].magnitude <= self._outlook.floats for x in operands
        )
        size = self._outlook.floats if node in self._assumed and stays_usual else -LOWEST
        low, high = (x if math.isinf(x) else min(max(x, -size), size) for x in found[:2])
        return Range(low, high, found.has_nan)

    def _by_its_form(self, node: Node) -> Range | None:
        """Where the operands have something in common that their ranges don't show."""
        a, b, name = node.inputs[0], node.inputs[-1], node.op.name
        if name == "mul" and a is b:
            return intervals.squared(self[a])
        if is_below_its_max(node):
            return intervals.subtracted(self[a], self[b]).clipped(-math.inf, 0)
        if name == "sub" and b.op.name == "mul":
            for quotient, divisor in (b.inputs, b.inputs[::-1]):
                is_whole = node.kind == "int" and quotient.op.name in ("div", "floor_div")
                if is_whole and quotient.inputs == (a, divisor):
                    is_truncated = quotient.op.name == "div"
                    return intervals.remainder(self[a], self[divisor], has_sign_of_a=is_truncated)
        if isinstance(node.op, ops.Reduce) and name == "reduce_sum" and a.op.name == "exp":
            is_softmax = is_below_its_max(a.inputs[0], node.op.axes)
            total = node.op.bounds([self[a]], [a.type])
            return total.clipped(1, math.inf) if is_softmax and not may_be_empty(a.shape) else total
        if name == "cast" and node.kind == "int" and self[a].magnitude >= -LOWEST:
            size = min(self._outlook.inputs, 2**64)
            return self[a]._replace(has_nan=False).clipped(-int(size), int(size))
        return None

    def _of_step(self, node: Node, op: ops.Op, given: Sequence[Range]) -> Range | None:
        found = self._by_its_form(node) or op.bounds(given, [x.type for x in node.inputs])
        is_layer = node.kind == "float" and not isinstance(op, ops.Elementwise | ops.Pool)
        return found or (intervals.scaled_at_will(joined(given)) if is_layer else None)

    def _of_leaf(self, node: Node, op: ops.Op) -> Range | None:
        """For a node whose range doesn't follow from those of its inputs."""
        if isinstance(op, ops.Constant):
            return None if node.quantized else _of_array(node.value)
        if isinstance(op, ops.Input):
            return self._limits(node)
        if isinstance(op, ops.Sizes):
            return joined(self._of_size(element) for element in op.array.flat)
        if isinstance(op, ops.SizeOf):
            return self._of_size(node.inputs[0].shape[op.axis])
        if isinstance(op, ops.Arange):
            most = self._outlook.inputs if depends_on_data([op.length]) else math.inf
            return positions(op.length).clipped(0, most)
        if op.has("gives_positions") or isinstance(op, ops.Random):
            return op.bounds([], [x.type for x in node.inputs])
        if isinstance(op, ops.FakeQuantize | ops.Dequantize):
            return Range(op.grid.low, op.grid.high)
        if isinstance(op, ops.Carried) and node in self._loops:
            return self._of_loop(self._loops[node])[node]
        return self._of_part(node.inputs[0], op.index) if isinstance(op, ops.Pick) else None

    def _of_size(self, element: Any) -> Range:
        if isinstance(element, Real):
            operands = [self._of_size(operand) for operand in element.operands]
            return element.op.bounds(operands, [TensorType((), "float32")]) or self._unknown
        if not isinstance(element, Symbolic):
            return exactly(element)
        found = Range(smallest(element), largest(element))
        # No tensor has more elements than 32 bits count, whatever its bounds allow.
        return found.clipped(*INT32[:2])

    def _of_part(self, maker: Node, index: int) -> Range | None:
        if isinstance(maker.op, ops.Loop):
            return self._of_loop(maker)[maker.op.parts(maker.inputs).body[1 + index]]
        if isinstance(maker.op, ops.TopK):
            return positions(maker.inputs[0].shape[1])
        if isinstance(maker.op, ops.NonMaxSuppression | ops.SuppressInOrder):
            return positions(count(maker.inputs[1].shape) + 1)
        return None

    @cached_property
    def _loops(self) -> dict[Node, Node]:
        """For each carried value, its loop."""
        loops = ((x, x.op) for x in self._graph.nodes if isinstance(x.op, ops.Loop))
        return {leaf: x for x, op in loops for leaf in op.parts(x.inputs).carried}

    def _of_loop(self, loop: Node) -> Mapping[Node, Range]:
        """The ranges of its carried values, and of the results that follow each body's result."""
        assert isinstance(loop.op, ops.Loop)
        parts = loop.op.parts(loop.inputs)
        turns = int(min(max(self[parts.limit].high, 1), self._outlook.turns))
        initial = [self[x] for x in parts.initial]

        def after(states: Sequence[Range]) -> list[Range]:
            if self._depth == _DEEPEST_LOOP:
                return [self._limits(x) for x in parts.body[1:]]
            inner = copy.copy(self)
            given = dict(zip(parts.carried, [Range(0, turns - 1), *states], strict=True))
            inner._known, inner._depth = ChainMap(given, self._known), self._depth + 1
            return [inner[x] for x in parts.body[1:]]

        if parts.turn not in self._known:
            # A state that moves by the same step at every turn is a counter.
            once = list(map(_both, initial, after(initial)))
            twice = list(map(_both, once, after(once)))
            states = [_extended(*pair, turns) for pair in zip(once, twice, strict=True)]
            for _ in range(len(states) + 1):
                allowed = map(_extended, once, twice, [turns + 1] * len(states))
                reached = zip(parts.states, states, after(states), allowed, strict=False)
                settled = [
                    now if new.is_within(most) else self._limits(x) for x, now, new, most in reached
                ]
                if settled == states:
                    break
                states = settled
            held = map(self._held, parts.states, states)
            self._known.update(zip(parts.carried, [Range(0, turns - 1), *held], strict=True))
        carried = {x: self._known[x] for x in parts.carried}
        last = {x: self[x] for x in parts.body[1:]}
        for x, first in zip(parts.updated, initial, strict=True):
            last[x] = _both(last[x], first)
        return last | {x: _both(found, last.get(x, found)) for x, found in carried.items()}


def _operands(node: Node) -> tuple[Node, ...]:
    """The inputs that the node's range follows from."""
    op = node.op.core
    if isinstance(op, ops.FakeQuantize | ops.Dequantize):
        return ()
    if isinstance(op, ops.Pick):
        (maker,) = node.inputs
        if isinstance(maker.op, ops.If):
            return tuple(branch[op.index] for branch in maker.op.branches(maker.inputs))
        has_values = isinstance(maker.op, ops.TopK | ops.MaxWithIndices) and not op.index
        return maker.inputs[:1] if has_values else ()
    if isinstance(op, ops.Gather) and (table := node.inputs[0]).is_constant:
        is_weights = table.kind == "float" and table.weights.array.size > _LONGEST_READ_TABLE
        return () if is_weights else (table,)
    if op.has("weighted") or op.has("gives_positions") or node.dtype == "tuple":
        return ()
    return node.inputs[op.value_inputs]


def is_below_its_max(node: Node, axes: tuple[int, ...] | None = None) -> bool:
    if node.op.name != "sub":
        return False
    x, peak = node.inputs
    if not isinstance(peak.op, ops.Reduce) or peak.inputs != (x,):
        return False
    return peak.op.function == "max" and axes in (None, peak.op.axes)


def _of_array(values: Any) -> Range:
    if not values.size:
        return exactly(0)
    low, high = values.min().item(), values.max().item()
    if not math.isnan(low):
        return Range(low, high)
    return _of_array(values[~np.isnan(values)]).with_nan(True)


def _both(a: Range, b: Range) -> Range:
    return joined([a, b])


def _extended(first: Range, second: Range, turns: int) -> Range:
    """As far as it gets in so many turns, if each moves it as from the first to the second."""
    low, high = (
        y if x == y else x + (y - x) * max(turns - 1, 1)
        for x, y in zip(first[:2], second[:2], strict=True)
    )
    return Range(low, high, second.has_nan)
