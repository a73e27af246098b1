"""A Core ML model's description: what Xcode shows, and what an app calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.errors import UnsupportedError
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.program import Program
from poolbuild.ir.sizes import (
    Binding,
    Shape,
    Size,
    choices,
    default,
    is_flexible,
    largest,
    shape_at,
    smallest,
    symbols_in,
)
from poolbuild.jobs import ArtifactOptions
from poolbuild.writers.coreml.names import identifier
from poolbuild.writers.coreml.versions import wanted_ios
from poolbuild.writers.names import Namer

_COLOR_SPACES = {"GRAY": "GRAYSCALE", "RGB": "RGB", "BGR": "BGR"}
_METADATA_FIELDS = {
    "description": "shortDescription",
    "version": "versionString",
    "author": "author",
    "license": "license",
}


class Interface:
    """`inputs` and `outputs` give the names of the graph's ports in the artifact."""

    def __init__(self, program: Program, options: ArtifactOptions) -> None:
        graph = program.first
        if not graph.inputs:
            raise UnsupportedError(
                "the model has no input, and Core ML loads no such model",
                "give it an input, or choose another target",
            )
        self.graph = graph
        self.namer = Namer(identifier)
        self.ports = self.namer.for_ports(program)
        self.inputs, self.outputs = self.ports
        self.scores = next((port for port in graph.outputs if port.labels), None)
        self.top_label = self.namer.fresh("classLabel") if self.scores else ""
        self._metadata = dict(options.metadata)
        self.notes: list[str] = []
        self._listed = _listed_choices(graph, options, self.notes)

    def description(self, *, label_first: bool = False) -> dict[str, Any]:
        """The fields of a ModelDescription message."""
        inputs = [(self.inputs[port.name], self._input_type(port)) for port in self.graph.inputs]
        others = [p for p in self.graph.outputs if not (label_first and p.labels)]
        outputs = [(self.outputs[port.name], _output_type(port)) for port in others]
        predicted = {}
        if self.scores:
            scores = self.outputs[self.scores.name]
            label: tuple[str, dict[str, Any]] = self.top_label, {"stringType": {}}
            both = [label, (scores, _output_type(self.scores))]
            outputs = [*both, *outputs] if label_first else [*outputs, label]
            predicted = {
                "predictedFeatureName": self.top_label,
                "predictedProbabilitiesName": scores,
            }
        return {
            "input": [{"name": name, "type": kind} for name, kind in inputs],
            "output": [{"name": name, "type": kind} for name, kind in outputs],
            "metadata": {new: self._metadata.get(key, "") for key, new in _METADATA_FIELDS.items()},
            **predicted,
        }

    def _input_type(self, port: Port) -> dict[str, Any]:
        is_listed = self._listed and is_flexible(port.node.shape)
        listed = [shape_at(port.node.shape, choice) for choice in self._listed] if is_listed else []
        if port.color:
            return {"imageType": _image_type(port.node.shape, port.color, listed)}
        return {"multiArrayType": _array_type(port.node.shape, port.dtype, listed)}


def _listed_choices(graph: Graph, options: ArtifactOptions, notes: list[str]) -> list[Binding]:
    """The shapes to list, for every flexible input in step. With none, they all get ranges.

    Core ML refuses a model that mixes the two, and before iOS 18 it lets only one input list.
    """
    symbols = symbols_in(graph.input_sizes)
    if not any(symbol.is_choice for symbol in symbols):
        return []
    if not all(symbol.is_choice for symbol in symbols):
        why = "can't mix lists of sizes with ranges"
    elif sum(is_flexible(p.node.shape) for p in graph.inputs) > 1 and wanted_ios(options, 0) < 18:
        why = 'lists the shapes of several inputs only from deployment-target = "iOS18"'
    else:
        return list(choices(graph.input_sizes))
    notes.append(f"Core ML {why}, so each list becomes a range; use only the listed sizes")
    return []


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
