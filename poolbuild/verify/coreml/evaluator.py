"""Loading a saved model of either format, and checking its interface.

An image is given as [1, C, H, W] pixels in its own colour order. A classifier's scores come back
as a vector, in the order of its labels.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.encoding.schemas import coreml_schema
from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.network_runner import run_network
from poolbuild.verify.coreml.program_runner import Program
from poolbuild.verify.kernels import cast

_ARRAY_TYPES = {65552: "float16", 65568: "float32", 65600: "float64", 131104: "int32"}
_COLORS = {10: "GRAY", 20: "RGB", 30: "BGR"}


class SavedModel:
    """One function of a Core ML file, loaded to run in poolbuild's own evaluator."""

    def __init__(self, path: Path, function: str | None = None) -> None:
        if path.is_dir():
            manifest = json.loads((path / "Manifest.json").read_bytes())
            path = (
                path / "Data" / manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
            )
        spec = coreml_schema("Model").Model.FromString(path.read_bytes())
        self._kind = spec.WhichOneof("Type") or ""
        if self._kind not in ("mlProgram", "neuralNetwork", "neuralNetworkClassifier"):
            raise ValueError("the file holds no neural network")
        self._body, self._description = getattr(spec, self._kind), spec.description
        # None if the file has no list of functions.
        self.function: str | None = None
        if functions := {each.name: each for each in spec.description.functions}:
            self.function = function or spec.description.defaultFunctionName
            self._description = functions[self.function]
        self._program = None
        if self._kind == "mlProgram":
            self._program = Program(self._body.functions[self.function or "main"], path.parent)
        self.input_names = [feature.name for feature in self._description.input]
        self.output_names = [feature.name for feature in self._description.output]
        self.state_names = [feature.name for feature in self._description.state]
        images = (x for x in self._description.input if x.type.HasField("imageType"))
        self.colors = {
            feature.name: _COLORS[feature.type.imageType.colorSpace] for feature in images
        }

    def labels(self) -> list[str]:
        if self._kind == "neuralNetworkClassifier":
            return list(self._body.stringClassLabels.vector)
        return self._program.labels() if self._program else []

    def typed_inputs(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return {
            f.name: _accepted(f, np.atleast_1d(inputs[f.name])) for f in self._description.input
        }

    def zeros(self, name: str) -> Array:
        """For an input or a state, at its default shape."""
        (feature,) = (
            x for x in (*self._description.input, *self._description.state) if x.name == name
        )
        is_state = feature.type.HasField("stateType")
        array = feature.type.stateType.arrayType if is_state else feature.type.multiArrayType
        if is_state and _ARRAY_TYPES[array.dataType] != "float16":
            raise ValueError(f"the state {name} is not of float16")
        return np.zeros(array.shape, np.float32)

    def run(self, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            if self._program:
                states = {
                    x: np.atleast_1d(inputs[x]) if x in inputs else self.zeros(x)
                    for x in self.state_names
                }
                values = self._program.run(self.typed_inputs(inputs) | states, wanted)
            else:
                values = run_network(self._body, self.typed_inputs(inputs), self.colors, wanted)
        for feature in self._description.output:
            if feature.name in values:
                values[feature.name] = self._delivered(feature, values[feature.name])
        return values

    def _delivered(self, feature: Any, value: Array) -> Array:
        if feature.type.HasField("dictionaryType"):
            # As in an app, a label that occurs twice keeps one score.
            labels = self.labels()
            scores = dict(zip(labels, value.ravel(), strict=True))
            return np.array([scores[label] for label in labels])
        array = feature.type.multiArrayType
        if array.shape and tuple(array.shape) != value.shape:
            raise ValueError(
                f"{feature.name} is {list(value.shape)}, not the declared {array.shape}"
            )
        return cast(value, _ARRAY_TYPES[array.dataType])


def _accepted(feature: Any, value: Array) -> Array:
    if feature.type.HasField("imageType"):
        image, dtype, sizes = feature.type.imageType, "uint8", value.shape[2:]
        bounds = image.imageSizeRange
        ranges = [bounds.heightRange, bounds.widthRange] if image.HasField("imageSizeRange") else []
        shapes = [(size.height, size.width) for size in image.enumeratedSizes.sizes or [image]]
    else:
        array, sizes = feature.type.multiArrayType, value.shape
        dtype, ranges = _ARRAY_TYPES[array.dataType], array.shapeRange.sizeRanges
        shapes = [tuple(listed.shape) for listed in array.enumeratedShapes.shapes or [array]]
    in_range = len(ranges) == len(sizes) and all(
        r.lowerBound <= size <= r.upperBound for size, r in zip(sizes, ranges, strict=True)
    )
    if not in_range and sizes not in shapes:
        raise ValueError(f"the input {feature.name} doesn't take the shape {list(value.shape)}")
    return value.astype(dtype)
