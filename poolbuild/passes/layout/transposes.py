"""Moving transposes to the edges of the graph, where most of them cancel.

A transpose is not made where it is written. It stays pending on its tensor, passes through every
op that can work in any layout, and is made only where an op needs its axes in one order.

Before: y = transpose(relu(transpose(x, to NCHW)), to NHWC)
After:  y = relu(x)
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from poolbuild.ir import compose, ops
from poolbuild.ir.axes import Permutation, channels_last_order, inverse, permuted
from poolbuild.ir.graph import Graph, between_layers, claimed
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Symbolic, count, largest
from poolbuild.passes.layout.regrouping import regrouping
from poolbuild.passes.layout.reshapes import merge_reshapes


def cancel_transposes(graph: Graph) -> Graph:
    def transposes(candidate: Graph) -> int:
        return sum(isinstance(node.op, ops.Transpose) for node in candidate.nodes)

    if not transposes(graph):
        return graph
    moved = _Mover(lambda node: False, through_reshapes=False).run(graph)
    return moved if transposes(moved) < transposes(graph) else graph


def to_channels_last(graph: Graph, needs_it: Callable[[Node], bool]) -> Graph:
    """Wrap the nodes for which `needs_it` holds in ChannelsLast, with few transposes between.

    Other ops follow into the new layout, so lower those that take any afterwards.
    """
    return _Mover(needs_it, through_reshapes=True).run(graph)


class _Held(NamedTuple):
    """A tensor, as `stored` transposed by `pending`."""

    stored: Node
    pending: Permutation

    @property
    def is_permuted(self) -> bool:
        return self.pending != tuple(range(len(self.pending)))


def _moves_only_unit_axes(x: Node, perm: Permutation) -> bool:
    """Such a transpose is a reshape, which is free unless its shape must be computed."""
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return moved == sorted(moved) and sum(isinstance(size, Symbolic) for size in x.shape) < 2


class _Mover:
    """Rebuilds a graph, and tracks the order in which each tensor's axes are stored."""

    def __init__(self, needs_last: Callable[[Node], bool], *, through_reshapes: bool) -> None:
        self._needs_last = needs_last
        self._through_reshapes = through_reshapes
        self._held: dict[Node, _Held] = {}
        self._made: dict[tuple[Node, Permutation], Node] = {}

    def run(self, graph: Graph) -> Graph:
        for node in graph.nodes:
            self._held[node] = self._moved(node)
        outputs = [port._replace(node=self._as_written(port.node)) for port in graph.outputs]
        counts = {s: self._as_written(x) for s, x in graph.counts.items() if x in self._held}
        return merge_reshapes(Graph(graph.inputs, outputs, counts))

    def _moved(self, node: Node) -> _Held:
        plain = tuple(range(node.rank))
        if not node.inputs:
            return _Held(node, plain)
        first, *rest = node.inputs
        if isinstance(node.op, ops.Transpose):
            stored, pending = self._held[first]
            return _Held(stored, permuted(pending, node.op.perm))
        if self._needs_last(node):
            order = channels_last_order(node.rank)
            inputs = (self._in_order(first, order), *map(self._as_written, rest))
            return self._standing_for(
                node, apply(ops.ChannelsLast(node.op), *inputs), inverse(order)
            )
        follow = self._regrouped if isinstance(node.op, ops.Reshape) else self._following
        return follow(node) or _Held(
            node.with_inputs(tuple(map(self._as_written, node.inputs))), plain
        )

    def _regrouped(self, node: Node) -> _Held | None:
        (x,) = node.inputs
        if not (self._through_reshapes and self._held[x].is_permuted):
            return None
        orders = regrouping(x.shape, node.shape, self._held[x].pending)
        if orders is None:
            return None
        shape = permuted(node.shape, orders.after)
        moved = apply(ops.Reshape(shape), self._in_order(x, orders.before))
        return self._standing_for(node, moved, inverse(orders.after))

    def _following(self, node: Node) -> _Held | None:
        """The node in the layout of its largest permuted input, if it can work there."""
        data = node.inputs[:1] if isinstance(node.op, ops.Gather) else node.inputs
        turned = [x for x in data if x.rank == node.rank and self._held[x].is_permuted]
        if not turned:
            return None
        pending = self._held[max(turned, key=lambda x: largest(count(x.shape)))].pending
        op = node.op.in_layout(pending, [x.type for x in node.inputs])
        if op is None:
            return None
        inputs = [
            self._in_order(x, inverse(pending)) if x.rank else self._as_written(x) for x in data
        ]
        moved = apply(op, *inputs, *map(self._as_written, node.inputs[len(data) :]))
        return self._standing_for(node, moved, pending)

    def _standing_for(self, node: Node, moved: Node, pending: Permutation) -> _Held:
        axes = permuted(pending, node.origin.axes) if node.origin.axes else pending
        return _Held(claimed(moved, node.origin._replace(axes=axes)), pending)

    def _as_written(self, node: Node) -> Node:
        return self._in_order(node, tuple(range(node.rank)))

    def _in_order(self, node: Node, order: Permutation) -> Node:
        """`node`, given leading axes as broadcasting would, then transposed by `order`."""
        stored, pending = self._held[node]
        extra = len(order) - node.rank
        perm = permuted((*range(extra), *(axis + extra for axis in pending)), order)
        if perm == tuple(range(node.rank)):
            return stored
        if (stored, perm) not in self._made:
            x = compose.with_rank(stored, len(order))
            if _moves_only_unit_axes(x, perm):
                x = compose.reshape(x, permuted(x.shape, perm))
            else:
                x = compose.transpose(x, perm)
            self._made[stored, perm] = between_layers(x)
        return self._made[stored, perm]
