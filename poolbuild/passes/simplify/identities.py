"""Dropping steps that change nothing, and merging neighbours that one op can do.

Before: y = reshape(reshape(x, a), b)
After:  y = reshape(x, b)
"""

from __future__ import annotations

import math

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph
from poolbuild.ir.intervals import Range
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ranges import ORDINARY, USUAL, Ranges
from poolbuild.ir.sizes import depends_on_data, may_be_empty
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.layout.reshapes import merged_reshape


def drop_identities(graph: Graph) -> Graph:
    ranges = Ranges(graph, USUAL)

    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node.op, ops.Clip) and max(-node.op.low, node.op.high) >= -LOWEST:
            return _without_idle_bounds(node, node.op, ranges[original.inputs[0]])
        is_only_user = isinstance(node.op, ops.Reshape) and graph.uses[original.inputs[0]] == 1
        return _simpler(node) or (_linear_on_all_axes(node) if is_only_user else None)

    return graph.rewritten(rule)


def _simpler(node: Node) -> Node | None:
    op, x = node.op, node.inputs[0] if node.inputs else node
    if isinstance(op, ops.Reshape):
        return merged_reshape(node)
    if isinstance(op, ops.LeakyRelu) and op.alpha == 0:
        return compose.unary("relu", x)
    if isinstance(op, ops.ScaleShift) and (node.inputs[1].value == 1).all():
        return None if node.inputs[2].value.any() else x
    if isinstance(op, ops.Tile) and x.shape == node.shape:
        return x
    if isinstance(op, ops.Binary) and (neutral := op.definition.neutral) is not None:
        sides = [node.inputs, node.inputs[::-1]] if op.has("commutes") else [node.inputs]
        for kept, other in sides:
            if kept.shape == node.shape and _is_all(other, neutral):
                return kept
    if isinstance(op, ops.Binary):
        return _without_expanding(node)
    if isinstance(op, ops.Conv) and isinstance(x.op, ops.Pad):
        return _conv_with_pad(node, op, x.op)
    return None


def _without_idle_bounds(node: Node, op: ops.Clip, given: Range) -> Node:
    """A bound at the largest float turns an infinity into a number, and does nothing else."""
    (x,) = node.inputs
    low = -math.inf if op.low <= LOWEST and given.low >= -ORDINARY else op.low
    high = math.inf if op.high >= -LOWEST and given.high <= ORDINARY else op.high
    if high == math.inf and low in (0, -math.inf):
        return x if low else compose.unary("relu", x)
    return compose.clip(x, low, high)


def _is_all(x: Node, value: float) -> bool:
    return x.is_constant and all((block == value).all() for block in x.weights.blocks())


def _linear_on_all_axes(reshape: Node) -> Node | None:
    """A Gemm takes rows, so exporters flatten its input and give its result the axes back."""
    (linear,) = reshape.inputs
    if not isinstance(linear.op, ops.Linear) or not isinstance(linear.inputs[0].op, ops.Reshape):
        return None
    (x,), rows = linear.inputs[0].inputs, linear.inputs[0]
    if x.rank < 3 or x.shape != (*reshape.shape[:-1], rows.shape[-1]):
        return None
    origin = linear.origin._replace(tensor=reshape.origin.tensor)
    return Node(linear.op, (x, *linear.inputs[1:]), reshape.type, origin)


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
    if may_be_empty(node.inputs[0].inputs[0].shape[2:]) or depends_on_data(pad.before + pad.after):
        return None
    windows = tuple(w.taking_in(*pair) for w, pair in zip(op.windows, pad.pairs[2:], strict=True))
    return apply(replace(op, windows=windows), node.inputs[0].inputs[0], *node.inputs[1:])
