"""Giving each scalar input and output the shape [1]."""

from poolbuild.ir import compose
from poolbuild.ir.graph import Graph, between_layers
from poolbuild.ir.nodes import placeholder
from poolbuild.passes.lower.capabilities import Capabilities


def without_scalar_ports(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """Core ML's arrays have at least one axis."""
    scalars = [port for port in (*graph.inputs, *graph.outputs) if not port.node.rank]
    if not scalars:
        return graph
    notes += [
        f"{port.name!r} has the shape [1] in Core ML, which has no scalars" for port in scalars
    ]
    changes = {}
    for port in graph.inputs:
        if not port.node.rank:
            vector = placeholder((1,), port.node.dtype)
            changes[port.node] = port._replace(node=vector), compose.reshape(vector, ())
    graph = graph.with_inputs(changes)
    outputs = [
        port._replace(node=between_layers(compose.reshape(port.node, port.node.shape or (1,))))
        for port in graph.outputs
    ]
    return graph.with_ports(graph.inputs, outputs)
