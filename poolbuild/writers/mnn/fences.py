"""Finding the copies that MNN must not merge with a change of layout.

MNN merges a run of copies into one, and takes shortcuts if that copy packs or unpacks a tensor. It
tells the transpose between NCHW and NHWC from the others by sizes alone, and it assumes that a part
which starts within a plane stays in that plane. Either can give wrong values. An op that computes
something is a fence: no copy merges across it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Node
from poolbuild.ir.sizes import Shape, smallest
from poolbuild.passes.layout import Order
from poolbuild.passes.nhwc_ports import TO_NCHW, TO_NHWC


class Fences(NamedTuple):
    before: set[Node]
    after: set[Node]


class _Direction(NamedTuple):
    neighbours: Callable[[Node], Sequence[Node]]
    # The shape of the tensor between a node and a neighbour.
    shared: Callable[[Node, Node], Shape]
    # The transpose that MNN is right to take for a change of layout.
    understood: Order
    has_offset: Callable[[Node], bool]


def find_fences(graph: Graph, packed: set[Node]) -> Fences:
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for source in node.inputs:
            users[source].append(node)
    reading = _Direction(
        lambda node: node.inputs, lambda _, source: source.shape, TO_NHWC, _reads_from_an_offset
    )
    writing = _Direction(
        users.__getitem__, lambda node, _: node.shape, TO_NCHW, _writes_at_an_offset
    )
    return Fences(
        _fenced(graph.nodes, packed, reading), _fenced(reversed(graph.nodes), packed, writing)
    )


def _fenced(nodes: Iterable[Node], packed: set[Node], direction: _Direction) -> set[Node]:
    """Follow the runs of copies that lead away from packed nodes."""
    fenced = set()
    # For each node of a run, the shapes of the packed tensors at its ends.
    reached: dict[Node, set[Shape]] = {}
    # These are past the transpose that MNN understands, which a second one would disguise.
    turned: set[Node] = set()
    for node in nodes:
        if node in packed or not node.op.moves_data or node.kind != "float":
            continue
        near = direction.neighbours(node)
        ends = {direction.shared(node, x) for x in near if x in packed}
        ends.update(*(reached.get(x, ()) for x in near))
        if not ends:
            continue
        is_turned = not turned.isdisjoint(near)
        if not isinstance(node.op, ops.Transpose):
            is_unsafe = direction.has_offset(node) and ends != {direction.shared(node, near[0])}
        elif node.op.perm == direction.understood and packed.issuperset(near):
            is_unsafe, is_turned = False, True
        else:
            is_unsafe = is_turned or not _keeps_rows(node, node.op)
        if is_unsafe:
            fenced.add(node)
            continue
        reached[node] = ends
        if is_turned:
            turned.add(node)
    return fenced


def _reads_from_an_offset(node: Node) -> bool:
    return isinstance(node.op, ops.Slice | ops.DynamicSlice) and set(node.op.starts) != {0}


def _writes_at_an_offset(node: Node) -> bool:
    return isinstance(node.op, ops.Concat | ops.Pad | ops.Tile)


def _keeps_rows(node: Node, op: ops.Transpose) -> bool:
    return op.perm[-1] == node.rank - 1 and smallest(node.shape[-1]) > 1
