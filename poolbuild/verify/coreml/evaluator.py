"""Loading a saved model of either format, and checking its interface."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.encoding.schemas import coreml_schema
from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.network import run_network
from poolbuild.verify.coreml.program import run_program

_ARRAY_TYPES = {65552: "float16", 65568: "float32", 65600: "float64", 131104: "int32"}


class SavedModel:
    def __init__(self, path: Path) -> None:
        if path.is_dir():
            manifest = json.loads((path / "Manifest.json").read_bytes())
            path = (
                path / "Data" / manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
            )
        self.folder = path.parent
        self.spec = coreml_schema("Model").Model.FromString(path.read_bytes())
        self.output_names = [feature.name for feature in self.spec.description.output]

    def typed_inputs(self, inputs: dict[str, Array]) -> dict[str, Array]:
        return {f.name: _accepted(f, inputs[f.name]) for f in self.spec.description.input}

    def run(self, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        kind = self.spec.WhichOneof("Type")
        with np.errstate(all="ignore"):
            if kind == "mlProgram":
                values = run_program(
                    self.spec.mlProgram, self.folder, self.typed_inputs(inputs), wanted
                )
            elif kind and kind.startswith("neuralNetwork"):
                values = run_network(getattr(self.spec, kind), self.typed_inputs(inputs), wanted)
            else:
                raise ValueError("the file holds no neural network")
        for feature in self.spec.description.output:
            array = feature.type.multiArrayType
            if feature.name in values and feature.type.HasField("multiArrayType"):
                value = values[feature.name] = values[feature.name].astype(
                    _ARRAY_TYPES[array.dataType]
                )
                if array.shape and tuple(array.shape) != value.shape:
                    raise ValueError(
                        f"{feature.name} is {value.shape}, not the declared {array.shape}"
                    )
        return values


def _accepted(feature: Any, value: Array) -> Array:
    array = feature.type.multiArrayType
    value = np.atleast_1d(value)
    if array.HasField("shapeRange"):
        ranges = array.shapeRange.sizeRanges
        fits = len(ranges) == value.ndim and all(
            r.lowerBound <= n <= r.upperBound for n, r in zip(value.shape, ranges, strict=True)
        )
    else:
        shapes = [listed.shape for listed in array.enumeratedShapes.shapes] or [array.shape]
        fits = value.shape in map(tuple, shapes)
    if not fits:
        raise ValueError(f"the input {feature.name} doesn't take the shape {value.shape}")
    return value.astype(_ARRAY_TYPES[array.dataType])
