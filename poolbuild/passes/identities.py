"""Dropping steps that change nothing, and merging neighbours that one op can do."""

from __future__ import annotations

from dataclasses import replace

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, Node, apply
from poolbuild.ir.sizes import count, is_flexible
from poolbuild.ir.tensors import LOWEST

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def drop_identities(graph: Graph) -> Graph:
    return graph.rewritten(_simpler)


def merge_reshapes(graph: Graph) -> Graph:
    """The part of `drop_identities` that makes no op that a target might lack."""
    return graph.rewritten(
        lambda node, _: (
            _reshaped(node.inputs[0], node) if isinstance(node.op, ops.Reshape) else None
        )
    )


def moves_only_unit_axes(x: Node, perm: tuple[int, ...]) -> bool:
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return moved == sorted(moved) and not is_flexible(x.shape)


def _reshaped(x: Node, like: Node) -> Node | None:
    if isinstance(x.op, ops.Reshape):
        return compose.reshape(x.inputs[0], like.shape)
    return x if x.shape == like.shape else None


def _simpler(node: Node, original: Node) -> Node | None:
    op, x = node.op, node.inputs[0] if node.inputs else node
    if isinstance(op, ops.Reshape):
        return _reshaped(x, node)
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
        if isinstance(x.op, ops.Tile) and other.shape == node.shape and not other.is_constant:
            (source,) = x.inputs
            if all(1 in pair for pair in zip(source.shape, x.op.repeats, strict=True)):
                return apply(node.op, *((other, source) if position else (source, other)))
    return None


def _conv_with_pad(node: Node, op: ops.Conv, pad: ops.Pad) -> Node | None:
    if pad.mode != "constant" or pad.value != 0 or pad.padded_axes[0] < 2:
        return None
    windows = tuple(w.taking_in(*pair) for w, pair in zip(op.windows, pad.pairs[2:], strict=True))
    return apply(replace(op, windows=windows), node.inputs[0].inputs[0], *node.inputs[1:])
