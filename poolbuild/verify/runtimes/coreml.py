"""Core ML: Apple's runtime on macOS, and our own evaluator of the saved file elsewhere."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from poolbuild.ir.tensors import Array
from poolbuild.verify.coreml.evaluator import SavedModel
from poolbuild.verify.runtimes.kept import kept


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
    if has_apples_runtime() and set(wanted) <= set(_saved(path).output_names):
        return predict(path, inputs, wanted, "CPU_ONLY")
    return trace(path, inputs, wanted)


def trace(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    """Apple's runtime shows no inner tensor, so the evaluator does this on macOS too."""
    return _saved(path).run(inputs, wanted)


_saved = kept(SavedModel)


@kept
def _compiled(path: Path, units: str) -> Any:
    import coremltools

    return coremltools.models.MLModel(str(path), compute_units=coremltools.ComputeUnit[units])


def predict(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], units: str
) -> dict[str, Array]:
    """In Apple's runtime. `units` is a member of coremltools' `ComputeUnit`."""
    model, compiled = _saved(path), _compiled(path, units)
    fed: dict[str, object] = dict(model.typed_inputs(inputs))
    for image, color in model.colors.items():
        from PIL import Image

        planes = inputs[image][0, :: -1 if color == "BGR" else 1].astype(np.uint8)
        fed[image] = Image.fromarray(planes[0] if color == "GRAY" else planes.transpose(1, 2, 0))
    results, labels = compiled.predict(fed), model.labels()
    for output, value in results.items():
        if isinstance(value, dict):
            results[output] = [value[label] for label in labels]
    return {output: np.asarray(results[output]) for output in wanted}
