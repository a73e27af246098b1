"""Numbers that decide a size, and that other steps compute with too.

Apple's runtime can lose one of two such numbers before those steps run. It keeps what a range
gives, so they read a range of that one number instead.
"""

from __future__ import annotations

from typing import NamedTuple

from poolbuild import limits
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, depends_on_data, is_flexible, largest

# For each op, the inputs whose values give its result's shape.
_SHAPING = {
    ops.Arange: slice(None),
    ops.DynamicReshape: slice(1, None),
    ops.DynamicResize: slice(1, None),
    ops.DynamicSlice: slice(1, None),
}


class SharedSizes(NamedTuple):
    """Found once for a graph."""

    # The steps that work sizes out, and those that take them.
    shaping: frozenset[Node]
    # The single numbers among them that other steps read.
    shared: frozenset[Node]


def shared_sizes(graph: Graph) -> SharedSizes:
    takers = [x for x in graph.nodes if type(x.op) in _SHAPING and depends_on_data(x.shape)]
    sizes = [size for x in takers for size in x.inputs[_SHAPING[type(x.op)]]]
    # The runtime measures such an axis itself, to broadcast.
    sizes += [
        x
        for x in graph.nodes
        if isinstance(x.op, ops.SizeOf) and depends_on_data(x.inputs[0].shape)
    ]
    steps = walk(sizes, stop=lambda x: not _is_part_of_a_size(x))
    shaping = frozenset([*takers, *steps])
    shared = (x for x in steps if count(x.shape) == 1 and not shaping.issuperset(graph.users[x]))
    return SharedSizes(shaping, frozenset(shared))


def _is_part_of_a_size(x: Node) -> bool:
    most = {"int": limits.RANK, "float": 1}.get(x.kind, 0)
    return bool(x.inputs) and not is_flexible(x.shape) and 0 < largest(count(x.shape)) <= most
