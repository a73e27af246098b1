"""Sorting a graph's nodes into blocks: the main one, and one for each branch and loop body.

A node runs in the outermost block that is sure to need it. So what only a branch needs runs only
when that branch is taken, and what doesn't change from turn to turn runs once, before its loop.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Sources, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.control import LoopParts
from poolbuild.ir.sizes import depends_on_data


class Block(NamedTuple):
    """The nodes that run together: the main graph, one branch, or one loop body."""

    # What it computes, in order. Constants are among them, and inputs are not.
    nodes: list[Node]
    results: Sequence[Node]
    # What it, or a block inside it, reads from the blocks around it, other than constants.
    captured: list[Node]
    # The two branches of each If among its nodes, and the body of each Loop.
    inner: dict[Node, tuple[Block, ...]]

    @property
    def steps(self) -> list[Node]:
        """The nodes that become ops."""
        return [node for node in self.nodes if node.inputs]


def main_block(graph: Graph) -> Block:
    results, fed = [port.node for port in graph.outputs], {port.node for port in graph.inputs}
    if not graph.has_control_flow:
        return Block([node for node in graph.nodes if node not in fed], results, [], {})
    return block_of(results, fed, graph.sources)


def block_of(results: Sequence[Node], known: Container[Node], sources: Sources) -> Block:
    """The block that computes `results` from the `known` nodes."""
    order = walk(results, known.__contains__, sources)
    return _Scheduler(order, known, sources).block(results, known.__contains__)


def _is_written_in(node: Node, loop: Node) -> bool:
    """A reader numbers a body's layers after their loop, and the loop after what it reads."""
    return bool(node.layer and loop.layer and node.layer.number > loop.layer.number)


def _can_fail(node: Node) -> bool:
    """On an index, a divisor or a size that the data gives."""
    return any(x.kind != "float" and not x.is_constant for x in node.inputs) or any(
        depends_on_data(x.shape) for x in node.inputs
    )


class _Scheduler:
    """Decides which block each node belongs to."""

    def __init__(self, order: list[Node], known: Container[Node], sources: Sources) -> None:
        self._places = {node: place for place, node in enumerate(order)}
        self._known, self._sources = known, sources
        # For each node, the carried values that it depends on, of loops that it is inside.
        self._carried: dict[Node, frozenset[Node]] = {}
        # For each If and Loop, what has to be computed before it.
        self._before: dict[Node, tuple[Node, ...]] = {}
        self._picks: dict[Node, list[Node]] = {}
        for node in order:
            if isinstance(node.op, ops.Pick):
                self._picks.setdefault(node.inputs[0], []).append(node)
            carried = frozenset([node] if isinstance(node.op, ops.Carried) else ())
            carried = carried.union(*(self._carried.get(x, ()) for x in sources(node)))
            if isinstance(node.op, ops.If):
                self._before[node] = node.inputs[:1]
            elif isinstance(node.op, ops.Loop):
                parts = node.op.parts(node.inputs)
                self._before[node] = (*parts.before, *self._unchanging(node, parts))
                carried = carried.difference(parts.carried)
            self._carried[node] = carried

    def _sure_to_need(self, node: Node) -> tuple[Node, ...]:
        return self._before.get(node) or self._sources(node)

    def _reads(self, node: Node) -> tuple[Node, ...]:
        """What the node itself reads, and not its blocks."""
        if isinstance(node.op, ops.Loop):
            return node.op.parts(node.inputs).before
        return self._sure_to_need(node)

    def _unchanging(self, loop: Node, parts: LoopParts[Node]) -> list[Node]:
        """A step of the body that can fail stays in it, unless the loop is sure to take a turn."""
        is_sure = all(x.is_constant and x.value > 0 for x in (parts.limit, parts.starts))
        needed, kept = walk(parts.body, self._known.__contains__, self._sure_to_need), set[Node]()
        for x in needed:
            if (
                not self._carried[x].isdisjoint(parts.carried)
                or not kept.isdisjoint(self._sure_to_need(x))
                or (not is_sure and _is_written_in(x, loop) and _can_fail(x))
            ):
                kept.add(x)
        return [x for x in needed if x.inputs and x not in kept]

    def block(
        self,
        results: Sequence[Node],
        is_outside: Callable[[Node], bool],
        given: Sequence[Node] = (),
    ) -> Block:
        """`given` are the block's own parameters."""
        own = set(walk(results, lambda x: x in given or is_outside(x), self._sure_to_need))
        # Only tensors pass between blocks, so a tuple is taken apart where it is made.
        own.update([pick for node in own for pick in self._picks.get(node, ())])
        nodes = sorted(own, key=self._places.__getitem__)

        def is_available(node: Node) -> bool:
            return node in own or node in given or is_outside(node)

        inner = {x: self._inside(x, is_available) for x in nodes if x in self._before}
        read = [*(x for node in nodes for x in self._reads(node)), *results]
        read += [x for blocks in inner.values() for block in blocks for x in block.captured]
        captured = (x for x in read if not (x in own or x in given or x.is_constant))
        return Block(nodes, results, list(dict.fromkeys(captured)), inner)

    def _inside(self, node: Node, is_outside: Callable[[Node], bool]) -> tuple[Block, ...]:
        if isinstance(node.op, ops.If):
            return tuple(self.block(each, is_outside) for each in node.op.branches(node.inputs))
        assert isinstance(node.op, ops.Loop)
        parts = node.op.parts(node.inputs)
        return (self.block(parts.body, is_outside, parts.carried),)
