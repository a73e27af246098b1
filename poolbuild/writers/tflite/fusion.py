"""Folding a ReLU or a clip into the op before it."""

from __future__ import annotations

import math

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, Node
from poolbuild.writers.tflite.arithmetic import FUSING
from poolbuild.writers.tflite.schema import ACTIVATIONS

_TAKES_ONE = {*FUSING, "conv", "conv_transpose", "linear", "max_pool", "average_pool"}


def _activation(node: Node) -> int | None:
    if isinstance(node.op, ops.Clip):
        return ACTIVATIONS.get((node.op.low, node.op.high))
    return ACTIVATIONS[0, math.inf] if node.op.name == "relu" else None


def fuse_activations(graph: Graph) -> tuple[Graph, dict[Node, int]]:
    """The graph without them, and the activation that each remaining node now applies."""
    fused: dict[Node, int] = {}

    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node.op, ops.Reshape) and isinstance(node.inputs[0].op, ops.Reshape):
            # The activation between them is gone.
            return compose.reshape(node.inputs[0].inputs[0], node.shape)
        activation = _activation(node)
        if activation is None:
            return None
        x, unchanged = node.inputs[0], original.inputs[0]
        # Layers of one or three axes run as 2-D ones, between reshapes.
        if isinstance(unchanged.op, ops.Reshape) and graph.uses[unchanged] == 1:
            x, unchanged = x.inputs[0], unchanged.inputs[0]
        if unchanged.op.name not in _TAKES_ONE or graph.uses[unchanged] > 1:
            return None
        activated = x.with_inputs(x.inputs)
        is_same = x.shape == node.shape
        activated.tensor, activated.axes = (node.tensor, node.axes) if is_same else (None, None)
        fused[activated] = activation
        return compose.reshape(activated, node.shape)

    return graph.rewritten(rule), fused
