"""A layer's weights, in the order of axes that its op takes and the precision that was chosen.

Narrow weights pass through a DEQUANTIZE, so the arithmetic stays in fp32.
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array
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


def kernel_rows_of(graph: Subgraph, node: Node, rows: range) -> int:
    """Some output channels of a layer's constant weights, as a CONV_2D takes them."""
    source, precision = node.inputs[1], graph.precision.of_weights(node)

    def part(values: Array) -> Array:
        values = values if len(values) == 1 else values[rows.start : rows.stop]
        return values[:, None, None] if values.ndim == 2 else values.transpose(0, 2, 3, 1)

    key = source, rows, 0, precision
    if key not in graph.stored:
        array, scale = source.weights.array, source.weights.scale
        kernel = ops.Constant(part(array), None if scale is None else part(scale))
        graph.stored[key] = _stored(graph, kernel, precision, 0)
    return graph.stored[key]


def _stored(graph: Subgraph, values: ops.Constant, precision: str, outputs_axis: int) -> int:
    if precision == "fp32":
        return graph.constant(values, "float32")
    if precision == "fp16":
        narrow = graph.constant(values, "float16")
    else:
        narrow = graph.constant(values, "int8", outputs_axis)
        # A scale per channel is version 5 of DEQUANTIZE. The older GPU delegate can read one, yet
        # declines versions above 3. So we say 3, and turn away the runtimes that would misread it
        # (before 2.7) by listing an op that they lack.
        graph.require("CONV_2D", version=6)
    wide = graph.inner("dequantized", values.array.shape, "float32")
    return graph.add("DEQUANTIZE", [narrow], wide, version=3)
