"""Dropping steps that change nothing, and merging neighbours that one op can do."""

from __future__ import annotations

from dataclasses import replace

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.layout.reshapes import merged_reshape

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def drop_identities(graph: Graph) -> Graph:
    return graph.rewritten(_simpler)


def _simpler(node: Node, original: Node) -> Node | None:
    op, x = node.op, node.inputs[0] if node.inputs else node
    if isinstance(op, ops.Reshape):
        return merged_reshape(node)
    if isinstance(op, ops.Clip) and op.high >= -LOWEST:
        return x if op.low <= LOWEST else compose.unary("relu", x) if op.low == 0 else None
    if isinstance(op, ops.LeakyRelu) and op.alpha == 0:
        return compose.unary("relu", x)
    if isinstance(op, ops.Tile) and x.shape == node.shape:
        return x
    if isinstance(op, ops.Binary) and op.function in _NEUTRAL:
        sides = [node.inputs, node.inputs[::-1]] if op.function in ("add", "mul") else [node.inputs]
        for kept, other in sides:
            is_number = other.is_constant and count(other.shape) == 1
            if is_number and kept.shape == node.shape and other.value == _NEUTRAL[op.function]:
                return kept
    if isinstance(op, ops.Binary):
        return _without_expanding(node)
    if isinstance(op, ops.Conv) and isinstance(x.op, ops.Pad):
        return _conv_with_pad(node, op, x.op)
    return None


def _without_expanding(node: Node) -> Node | None:
    """Arithmetic broadcasts by itself what `expand_as` wrote out."""
    for position, x in enumerate(node.inputs):
        other = node.inputs[1 - position]
        if isinstance(x.op, ops.Tile) and other.shape == node.shape and not other.is_known:
            (source,) = x.inputs
            if all(1 in pair for pair in zip(source.shape, x.op.repeats, strict=True)):
                return apply(node.op, *((other, source) if position else (source, other)))
    return None


def _conv_with_pad(node: Node, op: ops.Conv, pad: ops.Pad) -> Node | None:
    if pad.mode != "constant" or pad.value != 0 or pad.padded_axes[0] < 2:
        return None
    windows = tuple(w.taking_in(*pair) for w, pair in zip(op.windows, pad.pairs[2:], strict=True))
    return apply(replace(op, windows=windows), node.inputs[0].inputs[0], *node.inputs[1:])
