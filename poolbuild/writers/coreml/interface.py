"""A Core ML model's description: what Xcode shows, and what an app calls.

The numbers are field numbers in Apple's Model.proto and FeatureTypes.proto.
"""

from __future__ import annotations

from poolbuild.encoding.wire import delimited, integer, packed, text
from poolbuild.ir import compose
from poolbuild.ir.graph import BETWEEN_LAYERS, Graph, Node, Port, placeholder
from poolbuild.ir.sizes import Shape, default, is_flexible

_ARRAY_TYPES = {"float16": 65552, "float32": 65568, "int32": 131104}


def without_scalar_ports(graph: Graph, notes: list[str]) -> Graph:
    """Core ML's arrays have at least one axis."""
    scalars = [port for port in (*graph.inputs, *graph.outputs) if not port.node.rank]
    if not scalars:
        return graph
    notes += [
        f"{port.name!r} has the shape [1] in Core ML, which has no scalars" for port in scalars
    ]

    def reshaped(node: Node, shape: Shape) -> Node:
        result = compose.reshape(node, shape)
        result.layer = result.layer or BETWEEN_LAYERS
        return result

    vectors = {p.node: placeholder((1,), p.node.kind) for p in graph.inputs if not p.node.rank}
    inner = graph.rewritten(
        lambda node, _: reshaped(vectors[node], ()) if node in vectors else None
    )
    return Graph(
        [port._replace(node=vectors.get(port.node, port.node)) for port in graph.inputs],
        [
            port._replace(node=reshaped(port.node, port.node.shape or (1,)))
            for port in inner.outputs
        ],
    )


def _array_feature(port: Port, name: str, *, is_input: bool) -> bytes:
    shape = port.node.shape
    stated = map(default, shape) if is_input or not is_flexible(shape) else ()
    array = packed(1, stated) + integer(2, _ARRAY_TYPES[port.dtype])
    return text(1, name) + delimited(3, delimited(5, array))


def description(graph: Graph, inputs: dict[str, str], outputs: dict[str, str]) -> bytes:
    """The Model message's description field."""
    return delimited(
        2,
        *(delimited(1, _array_feature(p, inputs[p.name], is_input=True)) for p in graph.inputs),
        *(delimited(10, _array_feature(p, outputs[p.name], is_input=False)) for p in graph.outputs),
    )
