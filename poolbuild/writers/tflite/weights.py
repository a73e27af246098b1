"""A layer's weights, in the order of axes that its op takes and the precision that was chosen.

Narrow weights pass through a DEQUANTIZE, so the arithmetic stays in fp32.
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.writers.tflite.subgraph import Subgraph


def weights_of(
    graph: Subgraph, node: Node, position: int, order: tuple[int, ...] = (), outputs_axis: int = 0
) -> int:
    """The node's input at `position`, transposed by `order`, which puts `outputs_axis` there."""
    source = node.inputs[position]
    is_table = source.is_constant and source.kind == "float" and source.rank > 1
    precision = graph.precision.of_weights(node) if is_table else "fp32"
    if not order and precision == "fp32":
        return graph[source]
    key = source, order, outputs_axis, precision
    if key not in graph.stored:
        turned = compose.transpose(source, order) if order else source
        if source.is_constant:
            graph.stored[key] = _stored(graph, turned.weights, precision, outputs_axis)
        else:
            inputs = graph[source], graph.literal(order)
            result = graph.inner("kernel", turned.shape, "float32")
            graph.stored[key] = graph.add("TRANSPOSE", inputs, result)
    return graph.stored[key]


def _stored(graph: Subgraph, values: ops.Constant, precision: str, outputs_axis: int) -> int:
    if precision == "fp32":
        return graph.constant(values, "float32")
    if precision == "fp16":
        narrow, version = graph.constant(values, "float16"), 3
    else:
        narrow, version = graph.constant(values, "int8", outputs_axis), 5
    wide = graph.inner("dequantized", values.array.shape, "float32")
    return graph.add("DEQUANTIZE", [narrow], wide, version=version)
