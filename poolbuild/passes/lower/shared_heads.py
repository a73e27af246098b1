"""Attention whose query heads share keys and values, without a copy of those for each head.

Before: y = attention(q [1, 9, S, D], repeat(k [1, 3, T, D]), repeat(v), mask [1, 1, S, T])
After:  y = attention(q as [1, 3, 3 * S, D], k, v, the mask's rows three times) as [1, 9, S, D]

In LiteRT each repeat would also cut XNNPACK's share of the model in two.
"""

from __future__ import annotations

from functools import cache

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, between_layers
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed
from poolbuild.passes.lower.capabilities import Capabilities


def with_shared_heads_as_rows(graph: Graph, target: Capabilities) -> Graph:
    """A target that has attention as one op keeps the form that its devices know."""

    @cache
    def for_each_head(mask: Node, times: int) -> Node:
        return between_layers(compose.concat([mask] * times, mask.rank - 2))

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node.op, ops.Attention) or node.rank != 4 or target.emits(node):
            return None
        query, _, _, *masks = node.inputs
        key, value = map(_before_repeating, node.inputs[1:3])
        if not (key and value) or key.shape[1] != value.shape[1]:
            return None
        (batch, heads, length, width), groups = query.shape, key.shape[1]
        if any(count(mask.shape[-3:-2]) != 1 for mask in masks):
            return None
        times = fixed(heads) // fixed(groups)
        masks = [x if count(x.shape[-2:-1]) == 1 else for_each_head(x, times) for x in masks]
        rows = compose.reshape(query, (batch, groups, times * length, width))
        return compose.reshape(apply(node.op, rows, key, value, *masks), node.shape)

    has_attention = any(isinstance(node.op, ops.Attention) for node in graph.nodes)
    return graph.rewritten(rule) if has_attention else graph


def _before_repeating(x: Node) -> Node | None:
    """The tensor of fewer heads, if `x` has each of those several times in a row."""
    tiled = x.inputs[0] if isinstance(x.op, ops.Reshape) else x
    if not isinstance(tiled.op, ops.Tile):
        return None
    (source,), (batch, _, length, width) = tiled.inputs, x.shape
    axes = [axis for axis, times in enumerate(tiled.op.repeats) if times != 1]
    if len(axes) != 1 or count(source.shape[axes[0] :]) != length * width:
        return None
    heads, times = x.shape[1], tiled.op.repeats[axes[0]]
    if not (isinstance(heads, int) and isinstance(times, int)) or times < 1 or heads % times:
        return None
    shape = batch, heads // times, length, width
    is_reshaped = isinstance(source.op, ops.Reshape) and source.inputs[0].shape == shape
    return source.inputs[0] if is_reshaped else compose.reshape(source, shape)
