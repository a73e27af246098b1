"""Attention from products and a softmax."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import largest
from poolbuild.passes.lower.capabilities import Capabilities

# With fewer queries, centring the values would take much of the time.
_MANY_KEYS, _MANY_QUERIES = 96, 64


def attention_as_products(node: Node, op: ops.Attention, target: Capabilities) -> Node:
    query, key, value, *mask = node.inputs
    query = query if op.scale == 1 else query * op.scale
    scores = apply(ops.MatMul(), query, compose.swap_last_axes(key))
    weights = apply(ops.Softmax(scores.rank - 1), scores + mask[0] if mask else scores)
    if not (target.is_halved_by_apps and _has_long_sums(query, value)):
        return apply(ops.MatMul(), weights, value)
    # A running sum in half precision drifts with its size, so it is kept near zero.
    mean = compose.reduce("mean", value, [value.rank - 2])
    return apply(ops.MatMul(), weights, value - mean) + mean


def _has_long_sums(query: Node, value: Node) -> bool:
    """The values must be a layer's. The unused part of a cache can hold anything."""
    is_long = largest(value.shape[-2]) >= _MANY_KEYS and largest(query.shape[-2]) >= _MANY_QUERIES
    while value.op.has("rearranges") or isinstance(value.op, ops.Slice):
        value = value.inputs[0]
    return is_long and value.op.has("weighted")
