"""Bringing attention into the form that Core AI declares."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count


def with_four_axes_for_attention(graph: Graph) -> Graph:
    """The fused kernel takes [batch, heads, tokens, length], as Apple's converter gives it."""

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node.op, ops.Attention) or node.rank == 4:
            return None
        query, key, value, *mask = node.inputs
        batch = node.shape[:-3]
        mask = [compose.with_rank(x, node.rank) for x in mask]
        # A mask that is the same for all of the batch stays one.
        mask = [
            x if count(x.shape[:-3]) == 1 else compose.expand(x, batch + x.shape[-3:]) for x in mask
        ]
        inputs = (
            compose.reshape(x, (count(x.shape[:-3]), *x.shape[-3:]))
            for x in (query, key, value, *mask)
        )
        return compose.reshape(apply(node.op, *inputs), node.shape)

    return graph.rewritten(rule)
