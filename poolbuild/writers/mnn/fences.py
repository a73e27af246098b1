"""Finding the transposes that MNN must not merge with a change of layout.

MNN merges a run of copies into one. If that copy packs or unpacks a tensor and is a transpose, MNN
judges by its sizes alone whether it is the one between NCHW and NHWC, and a coincidence of sizes
gives wrong values. An op that computes something is a fence: no copy merges across it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Node
from poolbuild.ir.sizes import smallest
from poolbuild.passes.layout import Order
from poolbuild.passes.nhwc_ports import TO_NCHW, TO_NHWC


class Fences(NamedTuple):
    before: set[Node]
    after: set[Node]


def find_fences(graph: Graph, packed: set[Node]) -> Fences:
    users: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for source in node.inputs:
            users[source].append(node)
    return Fences(
        _fenced(graph.nodes, lambda node: node.inputs, packed, TO_NHWC),
        _fenced(reversed(graph.nodes), users.__getitem__, packed, TO_NCHW),
    )


def _fenced(
    nodes: Iterable[Node],
    neighbours: Callable[[Node], Sequence[Node]],
    packed: set[Node],
    understood: Order,
) -> set[Node]:
    """Follow the runs of copies that lead away from packed nodes, in one direction."""
    fenced = set()
    reached = set(packed)
    # These are past the transpose that MNN understands, which a second one would disguise.
    turned: set[Node] = set()
    for node in nodes:
        near = neighbours(node)
        is_copy = node.op.moves_data and node.kind == "float"
        if node in packed or not is_copy or reached.isdisjoint(near):
            continue
        is_turned = not turned.isdisjoint(near)
        if isinstance(node.op, ops.Transpose):
            if node.op.perm == understood and packed.issuperset(near):
                is_turned = True
            elif is_turned or not _keeps_rows(node, node.op):
                fenced.add(node)
                continue
        reached.add(node)
        if is_turned:
            turned.add(node)
    return fenced


def _keeps_rows(node: Node, op: ops.Transpose) -> bool:
    return op.perm[-1] == node.rank - 1 and smallest(node.shape[-1]) > 1
