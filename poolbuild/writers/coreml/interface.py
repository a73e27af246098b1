"""A Core ML model's description: what Xcode shows, and what an app calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.errors import UnsupportedError
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.program import MAIN, Program
from poolbuild.ir.sizes import (
    Binding,
    Shape,
    Size,
    choices,
    default,
    is_flexible,
    largest,
    may_be_empty,
    shape_at,
    smallest,
    symbols_in,
)
from poolbuild.jobs import ArtifactOptions
from poolbuild.writers.base import OwnState
from poolbuild.writers.coreml.names import identifier
from poolbuild.writers.coreml.versions import wanted_ios
from poolbuild.writers.names import Namer
from poolbuild.writers.own_states import NO_STATES, OwnStates

_COLOR_SPACES = {"GRAY": "GRAYSCALE", "RGB": "RGB", "BGR": "BGR"}
_METADATA_FIELDS = {
    "description": "shortDescription",
    "version": "versionString",
    "author": "author",
    "license": "license",
}


class Interface:
    """`inputs` and `outputs` give the names of the graph's ports in the artifact."""

    def __init__(
        self, program: Program, options: ArtifactOptions, states: OwnStates = NO_STATES
    ) -> None:
        graph = program.first
        if not graph.inputs:
            raise UnsupportedError(
                "the model has no input, and Core ML loads no such model",
                "give it an input, or choose another target",
            )
        if empty := next((x for x in graph.inputs if may_be_empty(x.node.shape)), None):
            raise UnsupportedError(
                f"input {empty.name!r} is {list(empty.node.shape)}, and Core ML takes none empty",
                "start that range at 1, which for.mlpackage.sizes can do for Core ML alone",
            )
        self._program, self._options, self.states = program, options, states
        self.namer = Namer(identifier)
        self.ports = states.named(self.namer.for_ports(program))
        self.inputs, self.outputs = self.ports
        self.scores = next((port for port in graph.outputs if port.labels), None)
        self.top_label = self.namer.fresh("classLabel") if self.scores else ""
        self.notes: list[str] = []

    def description(self, *, label_first: bool = False) -> dict[str, Any]:
        """The fields of a ModelDescription message."""
        given = dict(self._options.metadata)
        metadata = {new: given.get(key, "") for key, new in _METADATA_FIELDS.items()}
        each = {name: self._function(x, label_first) for name, x in self._program.functions.items()}
        if list(each) == [MAIN]:
            return {"metadata": metadata, **each[MAIN]}
        return {
            "metadata": metadata,
            "functions": [{"name": name, **fields} for name, fields in each.items()],
            "defaultFunctionName": next(iter(each)),
        }

    def _function(self, graph: Graph, label_first: bool) -> dict[str, Any]:
        taken, given = self.states.ports_of(graph)
        listed = _listed_choices(graph, self._options, self.notes)
        inputs = [(self.inputs[port.name], _input_type(port, listed)) for port in taken]
        others = [p for p in given if not (label_first and p.labels)]
        outputs = [(self.outputs[port.name], _output_type(port)) for port in others]
        predicted = {}
        if self.scores and self.scores in given:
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
            "state": [
                {"name": self.inputs[state.input], "type": _state_type(state)}
                for state in self.states.used_by(graph)
            ],
            **predicted,
        }


def _input_type(port: Port, bindings: Sequence[Binding]) -> dict[str, Any]:
    shape = port.node.shape
    listed = [shape_at(shape, each) for each in bindings] if is_flexible(shape) else []
    if port.color:
        return {"imageType": _image_type(shape, port.color, listed)}
    return {"multiArrayType": _array_type(shape, port.dtype, listed)}


def _state_type(state: OwnState) -> dict[str, Any]:
    return {"stateType": {"arrayType": _array_type(state.shape, state.dtype, [])}}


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
