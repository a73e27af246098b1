"""The small models in tests/data/models, each with the settings and the values that go with it."""

import json
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poolbuild.project import size_values

FOLDER = Path(__file__).parents[1] / "data" / "models"


class ModelCase(NamedTuple):
    path: Path
    # As `Artifact` takes them.
    shapes: dict
    sizes: dict
    inputs: dict
    outputs: dict


def recorded(path):
    """The inputs and the outputs in an io.npz."""
    arrays = np.load(path)
    return [
        {name.removeprefix(side): arrays[name] for name in arrays if name.startswith(side)}
        for side in ("in:", "out:")
    ]


def model_case(name):
    settings = tomllib.loads(
        json.loads((FOLDER / name / "case.json").read_text()).get("settings") or ""
    )
    shapes = size_values.input_shapes(settings.get("input-shapes", {}))
    return ModelCase(
        FOLDER / name / "model.onnx",
        {name: list(listed) for name, listed in shapes},
        settings.get("sizes", {}),
        *recorded(FOLDER / name / "io.npz"),
    )
