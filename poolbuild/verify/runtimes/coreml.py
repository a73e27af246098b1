"""Core ML: Apple's runtime on macOS, and our own evaluator of the saved file elsewhere."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.evaluator import SavedModel
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.streams import Stream


@functools.cache
def has_apples_runtime() -> bool:
    """coremltools reaches it through a native module, which it lacks for some Pythons."""
    if sys.platform != "darwin":
        return False
    try:
        import_module("coremltools.libcoremlpython")
    except ImportError:
        return False
    return True


def name() -> str:
    if has_apples_runtime():
        return "Apple's Core ML runtime"
    why = ", which coremltools can't reach from this Python" if sys.platform == "darwin" else ""
    return f"poolbuild's Core ML evaluator (not Apple's runtime{why})"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    if has_apples_runtime():
        model = _saved(path)
        if set(wanted) <= {*model.output_names, *model.state_names}:
            return predict(path, inputs, wanted, "CPU_ONLY")
    return trace(path, inputs, wanted)


def trace(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    """Apple's runtime shows no inner tensor, so the evaluator does this on macOS too."""
    return _saved(path).run(inputs, wanted)


_saved = kept(SavedModel)


@kept
def _compiled(path: Path, units: str, function: str | None) -> Any:
    import coremltools

    return coremltools.models.MLModel(
        str(path), compute_units=coremltools.ComputeUnit[units], function_name=function
    )


def predict(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], units: str
) -> dict[str, Array]:
    """In Apple's runtime. `units` is a member of coremltools' `ComputeUnit`."""
    model = _saved(path)
    compiled = _compiled(path, units, model.function)
    state = compiled.make_state() if model.state_names else None
    return _predicted(model, compiled, inputs, wanted, state)


def _predicted(
    model: SavedModel, compiled: Any, inputs: dict[str, Array], wanted: Sequence[str], state: Any
) -> dict[str, Array]:
    for name in inputs.keys() & model.state_names:
        state.write_state(name, np.ascontiguousarray(inputs[name], np.float32))
    fed: dict[str, object] = dict(model.typed_inputs(inputs))
    for image, color in model.colors.items():
        from PIL import Image

        planes = inputs[image][0, :: -1 if color == "BGR" else 1].astype(np.uint8)
        fed[image] = Image.fromarray(planes[0] if color == "GRAY" else planes.transpose(1, 2, 0))
    results, labels = compiled.predict(fed, state), model.labels()
    results |= {name: state.read_state(name) for name in model.state_names if name in wanted}
    for output, value in results.items():
        if isinstance(value, dict):
            results[output] = [value[label] for label in labels]
    return {output: np.asarray(results[output]) for output in wanted}


class CoreMlStream(Stream[Array]):
    """Apple's runtime makes an `MLState` for one function, so the values move to the next one's."""

    units = "CPU_ONLY"

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._model = functools.cache(functools.partial(_saved, path))
        self._compiled = functools.cache(functools.partial(_compiled, path, self.units))
        # The function that Apple's runtime ran last, and its `MLState`.
        self._last: SavedModel | None = None
        self._state: Any = None

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        model = self._model(function)
        blank = {
            x: model.zeros(x) for x in self.states if x in model.input_names and x not in self.held
        }
        carried = {
            name: output for name, output in self.states.items() if output in model.output_names
        }
        if has_apples_runtime():
            self._turn_to(model)
            fed, self.held = blank | self.held | inputs, self._not_in_the_state(model)
            asked = [*wanted, *carried.values()]
            results = _predicted(model, self._compiled(model.function), fed, asked, self._state)
        else:
            carried |= {name: name for name in model.state_names}
            results = model.run(blank | self.held | inputs, [*wanted, *carried.values()])
        self.held |= {name: results[output] for name, output in carried.items()}
        return {output: results[output] for output in wanted if output in results}

    def _turn_to(self, model: SavedModel) -> None:
        if model is not self._last:
            names = self._last.state_names if self._last else ()
            self.held |= {name: self._state.read_state(name) for name in names}
            self._state = self._compiled(model.function).make_state() if model.state_names else None
            self._last = model

    def _not_in_the_state(self, model: SavedModel) -> dict[str, Array]:
        return {name: value for name, value in self.held.items() if name not in model.state_names}


call = CoreMlStream.call
