"""Times builds from .tflite files against the same networks in ONNX, and the rebuilt files' runs.

The ONNX twin is our own conversion, which is already simplified. Both sides take turns.
"""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.processes import cold_build, race, ratio
from benchmarks.published import CORPUS
from benchmarks.runners import cpu_seconds
from poolbuild import convert_model
from tests.support.manual import heading, row

_BUILDS, _FEWEST_RUNS, _SECONDS_OF_RUNS = 9, 30, 1


def build_ratio(source: Path, twin: Path, target: str, folder: Path) -> float:
    settings = f'targets = ["{target}"]'
    sides = [
        cold_build(folder / f"{target}{x.suffix}", [x], settings=settings) for x in (source, twin)
    ]
    return ratio(*race(*([side] for side in sides), rounds=_BUILDS))


def loaded(path: Path) -> Interpreter:
    interpreter, random = Interpreter(str(path), num_threads=1), np.random.default_rng(0)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        values = random.random(port["shape"]) * (1 if port["dtype"] == np.float32 else 127)
        interpreter.set_tensor(port["index"], values.astype(port["dtype"]))
    return interpreter


def compare(source: Path, folder: Path) -> str:
    twin, rebuilt = folder / f"{source.stem}.onnx", folder / source.name
    if any(convert_model(source, x).status == "failed" for x in (twin, rebuilt)):
        return row(source.parent.name, "refused", "", "", "")
    builds = [build_ratio(source, twin, target, folder) for target in ("mlpackage", "tflite")]
    sides, rounds = [loaded(rebuilt), loaded(source)], []
    end = time.process_time() + _SECONDS_OF_RUNS
    while len(rounds) < _FEWEST_RUNS or time.process_time() < end:
        rounds.append([cpu_seconds(side.invoke) for side in sides])
    ours, theirs = zip(*rounds, strict=True)
    run = f"{1000 * statistics.median(theirs):.2f} ms", f"{ratio(ours, theirs):.2f}"
    return row(source.parent.name, *(f"{x:.2f}" for x in builds), *run)


def main() -> None:
    print(heading("Source", "Build to `mlpackage`", "Build to `tflite`", "Its run", "Rebuilt"))
    for source in sorted(CORPUS.glob("tflite/*/*.tflite")):
        with tempfile.TemporaryDirectory() as folder:
            print(compare(source, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
