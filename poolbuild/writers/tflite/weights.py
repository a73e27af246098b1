"""A layer's weights, in the order of axes that its op takes and the precision that was chosen."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, Node
from poolbuild.writers.half import weights_out_of_range
from poolbuild.writers.tflite.subgraph import Subgraph


def narrowed_layers(graph: Graph, precision: str, notes: list[str]) -> dict[Node, str]:
    """The precision of each node whose weights aren't stored in fp32."""
    if precision == "fp32":
        return {}
    kept = weights_out_of_range(graph, notes)
    return {node: precision for node in graph.nodes if not node.precise and node not in kept}


def weights_of(graph: Subgraph, node: Node, position: int, order: tuple[int, ...] = ()) -> int:
    """The float tensor of the node's input at `position`, transposed by `order`."""
    source = node.inputs[position]
    precision = graph.precisions.get(node, "fp32") if source.is_constant else "fp32"
    if not order and (precision == "fp32" or source.kind != "float"):
        return graph[source]
    key = source, order, precision
    if key not in graph.stored:
        turned = compose.transpose(source, order) if order else source
        if source.is_constant:
            graph.stored[key] = _stored(graph, turned.weights, precision)
        else:
            result = graph.inner("kernel", turned.shape, "float32")
            graph.stored[key] = graph.add(
                "TRANSPOSE", [graph[source], graph.literal(order)], result
            )
    return graph.stored[key]


def _stored(graph: Subgraph, values: ops.Constant, precision: str) -> int:
    if precision == "fp32":
        return graph.constant(values, "float32")
    # The runtime widens these once, when it loads the model.
    narrow = graph.constant(values, "float16")
    wide = graph.inner("dequantized", values.array.shape, "float32")
    return graph.add("DEQUANTIZE", [narrow], wide, version=3)
