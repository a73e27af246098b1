"""Merging nodes that compute the same thing.

Before: a = relu(x); b = relu(x); y = a + b
After:  a = relu(x); y = a + a
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node

# Larger constants are merged only where they are one tensor of the source. Comparing them would
# read every weight.
_LARGEST_COMPARED = 8
# A tensor that is cut into thousands of parts must not have each compared with all the others.
_MOST_SIBLINGS = 32


def merge_common(graph: Graph) -> Graph:
    # Ops are slow to hash, so they are compared only among the nodes with the same inputs.
    by_inputs: dict[object, list[Node]] = {}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node = original.with_inputs(inputs)
        alike = by_inputs.setdefault(inputs or _contents(node), [])
        for other in alike:
            if not inputs or (other.op == node.op and other.origin.precise == node.origin.precise):
                return other
        if len(alike) < _MOST_SIBLINGS:
            alike.append(node)
        return node

    return graph.rebuilt(build)


def _contents(leaf: Node) -> object:
    """Equal for two leaves only if their values are."""
    if isinstance(leaf.op, ops.Sizes):
        return leaf.type, tuple(leaf.op.array.flat)
    if not isinstance(leaf.op, ops.Constant):
        return leaf
    is_compared = leaf.op.array.size <= _LARGEST_COMPARED and not leaf.quantized
    return (leaf.type, leaf.value.tobytes()) if is_compared else leaf.op
