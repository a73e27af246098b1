"""Merging the reshapes that other passes leave next to each other.

Before: y = reshape(reshape(x, a), b)
After:  y = reshape(x, b), or just x if it has that shape
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node


def merge_reshapes(graph: Graph) -> Graph:
    return graph.rewritten(
        lambda node, _: merged_reshape(node) if isinstance(node.op, ops.Reshape) else None
    )


def merged_reshape(node: Node) -> Node | None:
    (x,) = node.inputs
    if isinstance(x.op, ops.Reshape):
        return compose.reshape(x.inputs[0], node.shape)
    return x if x.shape == node.shape else None
