"""Finding the pairs of nodes that MNN computes in one op."""

from __future__ import annotations

from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Node

RELU = ops.Unary("relu")
RELU6 = ops.Clip(0, 6)


class Fusions(NamedTuple):
    # The activation that each of these nodes applies to its own result.
    activations: dict[Node, Node]
    # For each product x * sigmoid(x), the x.
    silus: dict[Node, Node]
    # The nodes that need no op of their own.
    absorbed: set[Node]


def find_fusions(graph: Graph) -> Fusions:
    found = Fusions({}, {}, set())
    for node in graph.nodes:
        if node.op in (RELU, RELU6):
            (source,) = node.inputs
            if graph.uses[source] == 1 and source not in found.silus and _takes(source, node):
                found.activations[source] = node
                found.absorbed.add(node)
        elif node.op == ops.Binary("mul"):
            for x, gate in (node.inputs, node.inputs[::-1]):
                if (
                    gate.op == ops.Unary("sigmoid")
                    and gate.inputs == (x,)
                    and graph.uses[gate] == 1
                ):
                    found.silus[node] = x
                    found.absorbed.add(gate)
    return found


def _takes(source: Node, activation: Node) -> bool:
    if isinstance(source.op, ops.Conv | ops.ConvTranspose):
        return True
    # An activation turns off MNN's fast way of broadcasting.
    return (
        activation.op == RELU
        and source.op == ops.Binary("add")
        and all(x.type == (source.shape, "float") for x in source.inputs)
    )
