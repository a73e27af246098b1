"""A Core ML model's description: what Xcode shows, and what an app calls.

The numbers are field numbers in Apple's Model.proto and FeatureTypes.proto.
"""

from __future__ import annotations

from collections.abc import Collection

from poolbuild.encoding.wire import delimited, integer, packed, text
from poolbuild.ir import compose
from poolbuild.ir.graph import BETWEEN_LAYERS, Graph, Node, Port, placeholder
from poolbuild.ir.sizes import (
    Shape,
    Size,
    cases,
    default,
    is_flexible,
    is_listed,
    largest,
    smallest,
)
from poolbuild.jobs import ArtifactOptions
from poolbuild.writers.coreml.names import identifier
from poolbuild.writers.names import Namer
from poolbuild.writers.ports import with_port_types

_ARRAY_TYPES = {"float16": 65552, "float32": 65568, "int32": 131104}
_COLOR_SPACES = {"GRAY": 10, "RGB": 20, "BGR": 30}
_METADATA_FIELDS = {"description": 1, "version": 2, "author": 3, "license": 4}


class Interface:
    """`graph` has ports that Core ML can hold, and `inputs` and `outputs` name them."""

    def __init__(
        self,
        graph: Graph,
        options: ArtifactOptions,
        target: str,
        dtypes: Collection[str],
        notes: list[str],
    ) -> None:
        self.graph = _without_scalar_ports(with_port_types(graph, target, dtypes, notes), notes)
        self.namer = Namer(identifier)
        self.inputs, self.outputs = self.namer.for_ports(self.graph)
        self.scores = next((port for port in self.graph.outputs if port.labels), None)
        self.top_label = self.namer.fresh("classLabel") if self.scores else ""
        self._metadata = dict(options.metadata)
        # Before iOS 18 only one input may list its shapes. The others get the ranges around theirs.
        self._listing = next((p for p in self.graph.inputs if is_listed(p.node.shape)), None)

    def description(self, *, label_first: bool = False) -> bytes:
        """The Model message's description field."""
        inputs = [_feature(self.inputs[p.name], self._input_type(p)) for p in self.graph.inputs]
        others = [p for p in self.graph.outputs if not (label_first and p.labels)]
        outputs = [_feature(self.outputs[port.name], _output_type(port)) for port in others]
        prediction = b""
        if self.scores:
            scores, label = self.outputs[self.scores.name], _feature(self.top_label, delimited(3))
            both = [label, _feature(scores, _output_type(self.scores))]
            outputs = [*both, *outputs] if label_first else [*outputs, label]
            prediction = text(11, self.top_label) + text(12, scores)
        fields = (
            text(n, self._metadata[key])
            for key, n in _METADATA_FIELDS.items()
            if self._metadata.get(key)
        )
        return delimited(
            2,
            *(delimited(1, feature) for feature in inputs),
            *(delimited(10, feature) for feature in outputs),
            prediction,
            delimited(100, *fields),
        )

    def _input_type(self, port: Port) -> bytes:
        shape = port.node.shape
        listed = list(dict.fromkeys(cases(*shape))) if port is self._listing else []
        if port.color:
            flexibility = b""
            if listed:
                flexibility = delimited(21, *(delimited(1, _image_size(s)) for s in listed))
            elif is_flexible(shape):
                flexibility = delimited(31, _size_range(1, shape[3]), _size_range(2, shape[2]))
            return delimited(
                4, _image_size(shape), integer(3, _COLOR_SPACES[port.color]), flexibility
            )
        array = packed(1, map(default, shape)) + integer(2, _ARRAY_TYPES[port.dtype])
        if listed:
            array += delimited(21, *(delimited(1, packed(1, sizes)) for sizes in listed))
        elif is_flexible(shape):
            array += delimited(31, *(_size_range(1, size) for size in shape))
        return delimited(5, array)


def _feature(name: str, feature_type: bytes) -> bytes:
    return text(1, name) + delimited(3, feature_type)


def _image_size(shape: Shape) -> bytes:
    return integer(1, default(shape[3])) + integer(2, default(shape[2]))


def _size_range(number: int, size: Size) -> bytes:
    return delimited(number, integer(1, smallest(size)), integer(2, largest(size)))


def _output_type(port: Port) -> bytes:
    if port.labels:
        return delimited(6, delimited(2))
    stated = () if is_flexible(port.node.shape) else map(default, port.node.shape)
    return delimited(5, packed(1, stated), integer(2, _ARRAY_TYPES[port.dtype]))


def _without_scalar_ports(graph: Graph, notes: list[str]) -> Graph:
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
