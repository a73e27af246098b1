"""Finding instance norms and group norms, which Core AI declares with their scales and shifts.

Before: y = scale_shift(reshape(standardize(reshape(x, [N, groups, -1])), x.shape))
After:  y = channel_norm(x, scale, shift)
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.base import Arrays, Types
from poolbuild.ir.tensors import Array, TensorType


class ChannelNorm(ops.Op):
    """Standardises each group of channels. Inputs: the tensor, a scale and a shift per channel."""

    groups: int
    epsilon: float

    def infer(self, inputs: Types) -> TensorType:
        return inputs[0]

    def evaluate(self, inputs: Arrays) -> Array:
        x, scale, shift = inputs
        normed = ops.Standardize((2,), self.epsilon).evaluate([x.reshape(len(x), self.groups, -1)])
        return ops.ScaleShift().evaluate([normed.reshape(x.shape), scale, shift])


def fuse_channel_norms(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node.op, ops.ScaleShift) and graph.uses[original.inputs[0]] == 1:
            x, scale, shift = node.inputs
            norm = x if isinstance(x.op, ChannelNorm) else _instance_norm(x)
            if norm and x.origin.precise == node.origin.precise:
                source, gain, offset = norm.inputs
                return apply(norm.op, source, gain * scale, offset * scale + shift)
        if isinstance(node.op, ops.Reshape) and graph.uses[original.inputs[0]] == 1:
            return _group_norm(node)
        # With three axes and no scale for each channel, it is more likely a layer norm.
        return _instance_norm(node) if node.rank > 3 else None

    return graph.rewritten(rule) if any(x.op.name == "standardize" for x in graph.nodes) else graph


def _unscaled(x: Node, groups: int, epsilon: float) -> Node:
    ones, zeros = (compose.expand(compose.floats(number), x.shape[1:2]) for number in (1, 0))
    return apply(ChannelNorm(groups, epsilon), x, ones, zeros)


def _instance_norm(node: Node) -> Node | None:
    op = node.op
    if not (isinstance(op, ops.Standardize) and op.axes == tuple(range(2, node.rank))):
        return None
    channels = node.shape[1]
    return _unscaled(node.inputs[0], channels, op.epsilon) if isinstance(channels, int) else None


def _group_norm(node: Node) -> Node | None:
    (normed,) = node.inputs
    norm = normed if isinstance(normed.op, ChannelNorm) else _instance_norm(normed)
    if not (norm and isinstance(norm.op, ChannelNorm) and norm.op.groups == normed.shape[1]):
        return None
    grouped, gain, offset = norm.inputs
    x = grouped.inputs[0] if isinstance(grouped.op, ops.Reshape) else grouped
    if x.shape != node.shape or x.rank < 3 or x.shape[0] != grouped.shape[0]:
        return None
    is_plain = (gain.value == 1).all() and not offset.value.any() and not normed.origin.precise
    divides = isinstance(x.shape[1], int) and x.shape[1] % norm.op.groups == 0
    return _unscaled(x, norm.op.groups, norm.op.epsilon) if is_plain and divides else None
