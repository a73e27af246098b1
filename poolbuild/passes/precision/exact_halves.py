"""Keeping in fp16 the weights that a source has in fp16, so that the artifact loses nothing.

Before: y = conv(x, halves * scale, bias)      a batch norm was folded, and fp16 would round it
After:  y = conv(x, halves) * scale + bias
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import causes, compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.tensors import Array


def has_half_weights(graph: Graph) -> bool:
    return any(_is_stored_in_half(node) and node.rank > 1 for node in graph.nodes)


def _is_stored_in_half(node: Node) -> bool:
    return node.is_constant and node.weights.array.dtype == np.float16


def _is_kept(node: Node) -> bool:
    """Steps that need fp32 for any other cause compute in it, however their weights are stored."""
    return node.origin.precise == causes.SETTING


def _is_exact(node: Node) -> bool:
    if node.quantized:
        return False
    if _is_stored_in_half(node) and node.weights.scale is None:
        return True
    with np.errstate(over="ignore"):
        return all(np.array_equal(x.astype(np.float16), x) for x in node.weights.blocks())


def exact_in_half(graph: Graph) -> frozenset[Node]:
    """The steps whose constants fp16 holds without a change."""
    floats = {
        node: _is_exact(node) for node in graph.nodes if node.is_constant and node.kind == "float"
    }
    read = ((node, [floats[x] for x in node.inputs if x in floats]) for node in graph.nodes)
    return frozenset(node for node, each in read if each and all(each) and not _is_kept(node))


def with_scales_apart(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if not (node.op.has("weighted") and node.op.has("absorbs_scales")) or _is_kept(node):
            return None
        x, weights, *bias = node.inputs
        if not _is_stored_in_half(weights) or not all(each.is_constant for each in bias):
            return None
        if all(map(_is_exact, node.inputs[1:])) or (scale := _by_output(node)) is None:
            return None
        y, factors = apply(node.op, x, constant(weights.weights.array)), compose.floats(scale)
        if isinstance(node.op, ops.Linear):
            y = y if (scale == 1).all() else y * factors
            return y + bias[0] if bias else y
        shift = bias[0] if bias else compose.floats(np.zeros_like(scale))
        return apply(ops.ScaleShift(), y, factors, shift)

    return graph.rewritten(rule)


def _by_output(layer: Node) -> Array | None:
    """The scale of a layer's weights for each of its channels, if it varies with nothing else."""
    weights = layer.inputs[1].weights
    scale = np.broadcast_to(
        np.float32(1) if weights.scale is None else weights.scale, weights.array.shape
    )
    if isinstance(layer.op, ops.ConvTranspose):
        by_group = scale.reshape(layer.op.groups, -1, *scale.shape[1:]).swapaxes(1, 2)
        scale = by_group.reshape(-1, *by_group.shape[2:])
    first = scale[(slice(None), *[slice(1)] * (scale.ndim - 1))]
    return first.reshape(-1) if (scale == first).all() else None
