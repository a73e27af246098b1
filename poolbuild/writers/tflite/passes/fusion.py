"""Folding a ReLU or a clip into the op before it."""

import math

from poolbuild.encoding.tflite_schema import ACTIVATIONS, NO_ACTIVATION
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, Origin
from poolbuild.passes.layout.reshapes import merged_reshape

# A transposed convolution takes one only from version 4, and GPU back ends stop at 3.
_TAKES_ONE = {"add", "sub", "mul", "div", "conv", "linear", "max_pool", "average_pool"}


def fused_activation(node: Node) -> int:
    """The schema's code for the activation that the node applies to its result."""
    op = node.op
    return ACTIVATIONS[op.low, op.high] if isinstance(op, ops.Clipped) else NO_ACTIVATION


def fuse_activations(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node.op, ops.Reshape):
            # The activation between two reshapes may be gone.
            return merged_reshape(node)
        bounds = _bounds_of(node.op)
        if bounds not in ACTIVATIONS:
            return None
        x, unchanged = node.inputs[0], original.inputs[0]
        # Layers of one or three axes run as 2-D ones, between reshapes.
        if isinstance(x.op, ops.Reshape) and x.op == unchanged.op and graph.uses[unchanged] == 1:
            x, unchanged = x.inputs[0], unchanged.inputs[0]
        if unchanged.op.name not in _TAKES_ONE or graph.uses[unchanged] > 1:
            return None
        source = node.origin if x.shape == node.shape else Origin()
        origin = x.origin._replace(tensor=source.tensor, axes=source.axes)
        fused = Node(ops.Clipped(x.op, *bounds), x.inputs, x.type, origin)
        return compose.reshape(fused, node.shape)

    return graph.rewritten(rule)


def _bounds_of(op: ops.Op) -> tuple[float, float]:
    if isinstance(op, ops.Clip):
        return op.low, op.high
    return 0 if op.name == "relu" else -math.inf, math.inf
