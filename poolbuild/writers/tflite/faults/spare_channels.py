"""Keeping the spare channels of LiteRT's GPU from spoiling a sum over channels.

The GPU stores channels in groups of four, and computes on the spare ones of the last group too.
A division, a logarithm or a root can make them infinite. A sum gives them weights of zero, and
infinity times zero is NaN. A gather of every channel sets them to zero again.

Before: y = conv(log(x))
After:  y = conv(gather(log(x)))
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import causes, compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, Origin
from poolbuild.ir.sizes import Size, fixed


def clear_spare_channels(graph: Graph) -> Graph:
    if not any(map(_spoils, graph.nodes)):
        return graph
    spoilt: set[Node] = set()

    def cleared(original: Node, inputs: tuple[Node, ...]) -> Node:
        is_on_the_cpu = causes.keeps_from_gpus(original.origin.precise)
        if inputs and inputs[0] in spoilt and not is_on_the_cpu and _mixes_channels(original):
            x = inputs[0]
            every_channel = compose.take(x, np.arange(fixed(x.shape[-1])), x.rank - 1)
            inputs = (
                claimed(every_channel, Origin(original.layer, precise=original.origin.precise)),
                *inputs[1:],
            )
        node = original.with_inputs(inputs)
        inherits = any(x in spoilt and _keeps_spare_channels(node, x) for x in inputs)
        if _spoils(node) or (inherits and _has_spare_channels(node)):
            spoilt.add(node)
        return node

    return graph.rebuilt(cleared)


def _channels(x: Node) -> Size:
    return x.shape[-1] if x.rank > 1 else 1


def _has_spare_channels(x: Node) -> bool:
    channels = _channels(x)
    return x.kind == "float" and isinstance(channels, int) and channels % 4 != 0


def _spoils(node: Node) -> bool:
    if node.op.name == "div":
        # A constant does no harm, nor does one channel that is spread over them all.
        divisor = node.inputs[1]
        is_harmless = divisor.is_constant or (divisor.shape[-1:] == (1,) and _channels(node) != 1)
        return _has_spare_channels(node) and not is_harmless
    return node.op.name in ("log", "pow", "sqrt") and _has_spare_channels(node)


def _keeps_spare_channels(node: Node, x: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Transpose):
        return op.perm[-1] == x.rank - 1
    if isinstance(op, ops.Reshape | ops.DynamicReshape | ops.Elementwise):
        return _channels(node) == _channels(x)
    # By now a sum over channels reads a cleared tensor. Other ops may pass them on.
    return True


def _mixes_channels(node: Node) -> bool:
    op, x = node.op.core, node.inputs[0]
    if isinstance(op, ops.Reduce):
        return op.function not in ("max", "min") and x.rank > 1 and x.rank - 1 in op.axes
    return isinstance(op, ops.Conv | ops.ConvTranspose | ops.Linear | ops.MatMul)
