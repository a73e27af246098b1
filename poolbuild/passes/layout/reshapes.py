"""Merging the reshapes that other passes leave next to each other, or make twice.

Before: y = reshape(reshape(x, a), b)
After:  y = reshape(x, b), or just x if it has that shape
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node


def merge_reshapes(graph: Graph) -> Graph:
    # XNNPACK reshapes in place only if nothing else reads the tensor. Otherwise it copies.
    views: dict[object, Node] = {}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node = original.with_inputs(inputs)
        if not isinstance(node.op, ops.Reshape):
            return node
        merged = merged_reshape(node)
        view = node if merged is None else claimed(merged, node.origin)
        if not isinstance(view.op, ops.Reshape):
            return view
        return views.setdefault((view.inputs, view.shape, view.origin), view)

    return graph.rebuilt(build)


def merged_reshape(node: Node) -> Node | None:
    (x,) = node.inputs
    if isinstance(x.op, ops.Reshape):
        return compose.reshape(x.inputs[0], node.shape)
    return x if x.shape == node.shape else None
