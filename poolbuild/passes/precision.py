"""The keep-fp32 setting."""

from __future__ import annotations

from collections.abc import Collection

from poolbuild.ir.graph import Graph, Layer, Node


def keep_in_fp32(graph: Graph, layers: Collection[Layer]) -> Graph:
    """Writers neither halve nor quantise a node that is marked precise."""

    def rule(node: Node, original: Node) -> Node | None:
        if node.layer not in layers:
            return None
        marked = node.with_inputs(node.inputs)
        marked.precise = True
        return marked

    return graph.rewritten(rule) if layers else graph
