"""A layer's weights, in the order of axes that its op takes and the precision that was chosen.

Narrow weights pass through a DEQUANTIZE, so the arithmetic stays in fp32.
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, Node
from poolbuild.writers.half import weights_out_of_range
from poolbuild.writers.quantize import quantize, worth_quantizing
from poolbuild.writers.tflite import schema
from poolbuild.writers.tflite.subgraph import Subgraph


def narrowed_layers(graph: Graph, precision: str | None, notes: list[str]) -> dict[Node, str]:
    """The precision of each node whose weights aren't stored in fp32."""
    if precision == "int8":
        return dict.fromkeys(filter(worth_quantizing, graph.nodes), "int8")
    if precision == "fp16":
        kept = weights_out_of_range(graph, notes)
        return {node: "fp16" for node in graph.nodes if node not in kept}
    return {}


def weights_of(
    graph: Subgraph, node: Node, position: int, order: tuple[int, ...] = (), outputs_axis: int = 0
) -> int:
    """The node's input at `position`, transposed by `order`, which puts `outputs_axis` there."""
    source = node.inputs[position]
    is_table = source.is_constant and source.kind == "float" and source.rank > 1
    precision = graph.precisions.get(node, "fp32") if is_table else "fp32"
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
        narrow, version = _quantized(graph, values, outputs_axis), 5
    wide = graph.inner("dequantized", values.array.shape, "float32")
    return graph.add("DEQUANTIZE", [narrow], wide, version=version)


def _quantized(graph: Subgraph, values: ops.Constant, axis: int) -> int:
    scales, levels = quantize(values, axis)
    quantization = schema.QuantizationParameters(
        scale=scales.astype("<f4").tobytes(), zero_point=[0] * len(scales), quantized_dimension=axis
    )
    return graph.inner("weights", values.array.shape, "int8", levels, quantization)
