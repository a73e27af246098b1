"""Guarding the ops that a runtime gets wrong at some values, where the graph can give it those.

Before: y = relu(log(x))         in a runtime whose relu makes NaN of -inf
After:  y = max(log(x), 0)

A target lists its guards in its capabilities. They run on the lowered graph, so they also cover
the steps that rewrites bring in. `floats.py` has the cures that several targets share.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.intervals import INT32, Range
from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import CERTAIN, USUAL, Ranges, is_weighted_sum
from poolbuild.ir.sizes import is_flexible


class Facts:
    """What a guard may ask about the nodes of a lowered graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.floats = Ranges(graph, USUAL._replace(is_narrowed=True))
        self.integers = Ranges(graph, CERTAIN._replace(is_narrowed=True))

    def given(self, node: Node) -> Range:
        """The range of its first input."""
        return self.floats[node.inputs[0]]

    def can_tie(self, node: Node) -> bool:
        """Whether equal values in it are more than chance, as they are among weighted sums."""
        tying = set[Node]()
        for x in walk([node], is_weighted_sum):
            given = [y in tying for y in x.inputs if not y.is_constant]
            passes_on = any(given) if x.op.name == "concat" else all(given)
            if passes_on or x.kind != "float" or x.op.has("flattens"):
                tying.add(x)
        return node in tying

    def is_watched(self, node: Node) -> bool:
        """Whether an output or a comparison could show that it is NaN, or its last digits."""
        return node in self._watched

    def shows_infinity(self, node: Node) -> bool:
        """Whether anything could tell an infinity in it from the largest float."""
        return self.floats[node].has_infinity and node in self._measured

    @cached_property
    def has_open_sizes(self) -> bool:
        return any(is_flexible(node.shape) for node in self.graph.nodes)

    @cached_property
    def _comparisons(self) -> list[Node]:
        tests = (x for x in self.graph.nodes if x.op.has("compares") or x.op.name == "cast")
        return [x for x in tests if x.kind == "bool" and x.inputs[0].kind == "float"]

    @cached_property
    def _watched(self) -> set[Node]:
        return self._floats_behind(self._comparisons)

    @cached_property
    def _measured(self) -> set[Node]:
        def is_large(test: Node) -> bool:
            """A position is not, however long its axis can be."""
            return all(self.floats[x].magnitude > INT32.magnitude for x in test.inputs)

        return self._floats_behind(list(filter(is_large, self._comparisons)))

    def _floats_behind(self, tests: Sequence[Node]) -> set[Node]:
        ends = [*(port.node for port in self.graph.outputs), *(x for t in tests for x in t.inputs)]
        return set(walk(ends, lambda x: x.kind in ("int", "bool") or is_weighted_sum(x)))


class Guard(NamedTuple):
    """One fault of a runtime."""

    # The names of the ops that have it.
    ops: Collection[str]
    is_needed: Callable[[Node, Facts], object]
    # From the node, and what earlier guards made of it, to what is right at every value.
    cure: Callable[[Node, Node], Node]


def with_guards(graph: Graph, guards: Sequence[Guard]) -> Graph:
    facts, by_op = Facts(graph), dict[str, list[Guard]]()
    for guard in guards:
        for name in guard.ops:
            by_op.setdefault(name, []).append(guard)
    needed = {
        node: found
        for node in graph.nodes
        if (listed := by_op.get(node.op.name))
        and (found := [guard for guard in listed if guard.is_needed(node, facts)])
    }

    def rule(node: Node, original: Node) -> Node | None:
        if original not in needed:
            return None
        # Unclaimed, it gives up its tensor's name to the step that ends the cure.
        result = node = Node(node.op, node.inputs, node.type)
        for guard in needed[original]:
            result = guard.cure(node, result)
        return result

    return graph.rewritten(rule) if needed else graph
