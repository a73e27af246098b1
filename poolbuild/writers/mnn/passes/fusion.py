"""Finding the pairs of nodes that MNN computes in one op."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node

RELU = ops.Unary("relu")
RELU6 = ops.Clip(0, 6)


def fused_activations(graph: Graph) -> dict[Node, Node]:
    """For each node that can apply the activation after it to its own result, that activation."""
    return {
        node.inputs[0]: node
        for node in graph.nodes
        if node.op in (RELU, RELU6)
        and graph.uses[node.inputs[0]] == 1
        and _takes(node.inputs[0], node)
    }


def kernel_applies(layer: Node, activation: Node) -> bool:
    """An integer kernel takes a ReLU6 for a ReLU."""
    return activation.op == RELU or not layer.grid


def _takes(source: Node, activation: Node) -> bool:
    if isinstance(source.op, ops.Conv | ops.ConvTranspose):
        return kernel_applies(source, activation)
    # An activation turns off MNN's fast way of broadcasting.
    return (
        activation.op == RELU
        and source.op == ops.Binary("add")
        and all((x.shape, x.kind) == (source.shape, "float") for x in source.inputs)
    )
