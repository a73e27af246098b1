"""Samsung ONE's runtime, on its CPU back end."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from onert import infer

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.streams import Stream
from poolbuild.verify.runtimes.tflite_file import Exposed, exposing

_PLANNER = "CPU_MEMORY_PLANNER"


def name() -> str:
    return f"onert {version('onert')}"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    return _inferred(path, *_loaded(path, tuple(wanted)), inputs, wanted)


def _inferred(
    path: Path, model: Exposed, session: Any, inputs: dict[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    # It reuses the memory of an output that a later op reads, unless it reuses none at all.
    os.environ.pop(_PLANNER, None)
    if model.path != path:
        os.environ[_PLANNER] = "Bump"
    # It reads an array's memory as it lies, and takes a scalar as a vector.
    given = session.infer([np.ascontiguousarray(inputs[port]) for port in model.inputs])
    results = inputs | dict(zip(model.outputs, map(np.array, given), strict=True))
    return {tensor: results[tensor] for tensor in wanted if tensor in results}


trace = run


class _Stream(Stream[Array]):
    """Its Python API takes and gives arrays, so a state is copied out and in."""

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._loaded = model, session = _loaded(path, ())
        ports = zip(model.inputs, session.get_inputs_tensorinfo(), strict=True)
        self.held = {x: np.zeros(port.dims, port.dtype) for x, port in ports if x in states}

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        asked = [*wanted, *self.states.values()]
        results = _inferred(self.path, *self._loaded, self.held | inputs, asked)
        self.held = {name: results[output] for name, output in self.states.items()}
        return {output: results[output] for output in wanted if output in results}


call = _Stream.call


@kept
def _loaded(path: Path, wanted: tuple[str, ...]) -> tuple[Exposed, Any]:
    with exposing(path, 0, wanted) as model:
        return model, infer.session(str(model.path), "cpu")
