"""A Core ML model's description: what Xcode shows, and what an app calls."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from poolbuild.encoding.schemas import coreml_schema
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

_COLOR_SPACES = {"GRAY": "GRAYSCALE", "RGB": "RGB", "BGR": "BGR"}
_METADATA_FIELDS = {
    "description": "shortDescription",
    "version": "versionString",
    "author": "author",
    "license": "license",
}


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

    def description(self, *, label_first: bool = False) -> Any:
        """A ModelDescription message."""
        metadata = {field: self._metadata.get(key) for key, field in _METADATA_FIELDS.items()}
        description = coreml_schema("Model").ModelDescription(metadata=metadata)
        for port in self.graph.inputs:
            description.input.add(name=self.inputs[port.name], type=self._input_type(port))
        others = [p for p in self.graph.outputs if not (label_first and p.labels)]
        outputs = [(self.outputs[port.name], _output_type(port)) for port in others]
        if self.scores:
            scores = self.outputs[self.scores.name]
            label: tuple[str, dict[str, Any]] = self.top_label, {"stringType": {}}
            both = [label, (scores, _output_type(self.scores))]
            outputs = [*both, *outputs] if label_first else [*outputs, label]
            description.predictedFeatureName = self.top_label
            description.predictedProbabilitiesName = scores
        for name, feature_type in outputs:
            description.output.add(name=name, type=feature_type)
        return description

    def _input_type(self, port: Port) -> dict[str, Any]:
        listed = list(dict.fromkeys(cases(*port.node.shape))) if port is self._listing else []
        if port.color:
            return {"imageType": _image_type(port.node.shape, port.color, listed)}
        return {"multiArrayType": _array_type(port.node.shape, port.dtype, listed)}


def _image_type(shape: Shape, color: str, listed: Sequence[Shape]) -> dict[str, Any]:
    image: dict[str, Any] = {**_image_size(shape), "colorSpace": _COLOR_SPACES[color]}
    if listed:
        image["enumeratedSizes"] = {"sizes": [_image_size(choice) for choice in listed]}
    elif is_flexible(shape):
        image["imageSizeRange"] = {
            "widthRange": _size_range(shape[3]),
            "heightRange": _size_range(shape[2]),
        }
    return image


def _array_type(shape: Shape, dtype: str, listed: Sequence[Shape]) -> dict[str, Any]:
    array: dict[str, Any] = {"shape": [default(size) for size in shape], "dataType": dtype.upper()}
    if listed:
        array["enumeratedShapes"] = {"shapes": [{"shape": choice} for choice in listed]}
    elif is_flexible(shape):
        array["shapeRange"] = {"sizeRanges": [_size_range(size) for size in shape]}
    return array


def _image_size(shape: Shape) -> dict[str, int]:
    return {"width": default(shape[3]), "height": default(shape[2])}


def _size_range(size: Size) -> dict[str, int]:
    return {"lowerBound": smallest(size), "upperBound": largest(size)}


def _output_type(port: Port) -> dict[str, Any]:
    if port.labels:
        return {"dictionaryType": {"stringKeyType": {}}}
    stated = () if is_flexible(port.node.shape) else port.node.shape
    return {"multiArrayType": _array_type(stated, port.dtype, [])}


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
