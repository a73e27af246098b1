"""Attention from products and a softmax."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.passes.lower.capabilities import Capabilities


def attention_as_products(node: Node, op: ops.Attention, target: Capabilities) -> Node:
    query, key, value, *mask = node.inputs
    query = query if op.scale == 1 else query * op.scale
    scores = apply(ops.MatMul(), query, compose.swap_last_axes(key))
    weights = apply(ops.Softmax(scores.rank - 1), scores + mask[0] if mask else scores)
    return apply(ops.MatMul(), weights, value)
