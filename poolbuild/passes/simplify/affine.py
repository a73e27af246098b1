"""Folding per-channel scales and shifts, batch norm among them, into the layer before.

Before: y = conv(x, weights, bias) * scale + shift
After:  y = conv(x, weights * scale, bias * scale + shift)
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.sizes import count, fixed
from poolbuild.ir.tensors import Array, view_of


class _Affine(NamedTuple):
    """input[position] * scale + shift, with a double-precision value per channel."""

    position: int
    scale: Array
    shift: Array


def fold_affine(graph: Graph) -> Graph:
    """Weights that branches share stay as they are, if folding would make copies of them."""
    folded = _folded(graph, set())
    shared = _scaled_differently(folded) if graph.has_control_flow else None
    return _folded(graph, shared) if shared else folded


def _scaled_differently(graph: Graph) -> set[Hashable]:
    forms: dict[Hashable, set[Hashable]] = {}
    for node in graph.nodes:
        if node.op.has("weighted") and _can_absorb(node):
            weights = node.inputs[1].weights
            forms.setdefault(view_of(weights.array), set()).add(weights.identity)
    return {view for view, found in forms.items() if len(found) > 1}


def _folded(graph: Graph, kept: set[Hashable]) -> Graph:
    def can_absorb(layer: Node) -> bool:
        return _can_absorb(layer) and not (kept and view_of(layer.inputs[1].weights.array) in kept)

    def rule(node: Node, original: Node) -> Node | None:
        with np.errstate(all="ignore"):
            affine = _as_affine(node)
            if affine is None:
                return None
            before = node.inputs[affine.position]
            is_only_user = graph.uses[original.inputs[affine.position]] == 1
            is_finite = np.isfinite(affine.scale + affine.shift).all()
            is_per_channel = isinstance(node.op, ops.Binary) or _channel_axis(before) == 1
            if is_only_user and is_finite and is_per_channel and can_absorb(before):
                precise = node.origin.precise or before.origin.precise
                origin = node.origin._replace(layer=before.layer, precise=precise)
                inputs = before.inputs[0], *_absorbed(before, affine)
                return Node(before.op, inputs, before.type, origin)
            if isinstance(node.op, ops.BatchNorm):
                vectors = compose.floats(affine.scale), compose.floats(affine.shift)
                return apply(ops.ScaleShift(), before, *vectors)
        return None

    return graph.rewritten(rule)


def _can_absorb(node: Node) -> bool:
    return node.op.has("absorbs_scales") and all(x.is_constant for x in node.inputs[1:])


def _channel_axis(layer: Node) -> int:
    return layer.rank - 1 if isinstance(layer.op, ops.Linear) else 1


def _as_affine(node: Node) -> _Affine | None:
    op = node.op
    if isinstance(op, ops.Binary):
        return _arithmetic_as_affine(node, op.function)
    if not isinstance(op, ops.BatchNorm | ops.ScaleShift):
        return None
    if not all(x.is_constant for x in node.inputs[1:]):
        return None
    scale, shift, *statistics = (x.value.astype(np.float64) for x in node.inputs[1:])
    if isinstance(op, ops.BatchNorm):
        mean, variance = statistics
        scale = scale / np.sqrt(variance + op.epsilon)
        shift = shift - mean * scale
    return _Affine(0, scale, shift)


def _arithmetic_as_affine(node: Node, function: str) -> _Affine | None:
    position = int(node.inputs[0].is_constant)
    x, other = node.inputs[position], node.inputs[1 - position]
    if not other.is_constant or x.shape != node.shape or not _can_absorb(x):
        return None
    sizes = (1,) * (x.rank - other.rank) + other.shape
    if count(sizes) != sizes[_channel_axis(x)]:
        return None
    ones = np.ones(fixed(x.shape[_channel_axis(x)]))
    value = ones * other.value.reshape(-1)
    if function == "add":
        return _Affine(position, ones, value)
    if function == "sub":
        return _Affine(1, -ones, value) if position else _Affine(0, ones, -value)
    if function == "mul" or (function == "div" and not position):
        return _Affine(position, value if function == "mul" else 1 / value, 0 * ones)
    return None


def _absorbed(layer: Node, affine: _Affine) -> tuple[Node, Node]:
    """The layer's new weights and bias. The weights stay a view, and are scaled when written."""
    weights = layer.inputs[1]
    old_bias = layer.inputs[2].value if len(layer.inputs) > 2 else 0
    bias = compose.floats(old_bias * affine.scale + affine.shift)
    if (affine.scale == 1).all():
        return weights, bias
    scale = affine.scale.reshape(-1, *[1] * (weights.rank - 1))
    if isinstance(layer.op, ops.ConvTranspose):
        by_group = affine.scale.reshape(layer.op.groups, -1, *[1] * (weights.rank - 2))
        scale = np.repeat(by_group, fixed(weights.shape[0]) // layer.op.groups, axis=0)
    return node_of(weights.weights.scaled(scale)), bias
