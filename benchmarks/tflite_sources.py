"""Times builds from .tflite files against the same networks in ONNX, and the rebuilt files' runs.

Run from the repository's root: python -m benchmarks.tflite_sources FOLDER...

The ONNX twin is our own conversion, which is already simplified. Both sides take turns.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.convert import ratio, row
from benchmarks.processes import cold_build, seconds
from poolbuild import convert_model

_BUILDS, _FEWEST_RUNS, _SECONDS_OF_RUNS = 9, 30, 1
# The second allows for the noise in the times of equal files.
_SLOWEST_BUILD, _SLOWEST_RUN = 1.2, 1.02


def build_ratio(source: Path, twin: Path, target: str, folder: Path) -> float:
    settings = f'targets = ["{target}"]'
    sides = [
        cold_build(folder / f"{target}{x.suffix}", [x], settings=settings) for x in (source, twin)
    ]
    rounds = [list(map(seconds, sides)) for _ in range(_BUILDS + 1)]
    return ratio(*zip(*rounds[1:], strict=True))


def loaded(path: Path) -> Interpreter:
    interpreter, random = Interpreter(str(path), num_threads=1), np.random.default_rng(0)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        values = random.random(port["shape"]) * (1 if port["dtype"] == np.float32 else 127)
        interpreter.set_tensor(port["index"], values.astype(port["dtype"]))
    return interpreter


def run_seconds(interpreter: Interpreter) -> float:
    started = time.process_time()
    interpreter.invoke()
    return time.process_time() - started


def compare(source: Path, folder: Path) -> bool:
    twin, rebuilt = folder / f"{source.stem}.onnx", folder / source.name
    if any(convert_model(source, x).status == "failed" for x in (twin, rebuilt)):
        row(source.stem, "refused", "", "", "")
        return True
    builds = [build_ratio(source, twin, target, folder) for target in ("mlpackage", "tflite")]
    sides, rounds, end = (
        [loaded(rebuilt), loaded(source)],
        [],
        time.process_time() + _SECONDS_OF_RUNS,
    )
    while len(rounds) < _FEWEST_RUNS or time.process_time() < end:
        rounds.append(list(map(run_seconds, sides)))
    ours, theirs = zip(*rounds, strict=True)
    ratios = (f"{x:.2f}" for x in (*builds, ratio(ours, theirs)))
    row(source.stem, *ratios, f"{1000 * statistics.median(theirs):.2f} ms")
    return max(builds) <= _SLOWEST_BUILD and ratio(ours, theirs) <= _SLOWEST_RUN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+", help="which hold .tflite files")
    row("Model", "Build to mlpackage", "Build to tflite", "Run of the rebuilt file", "Source's run")
    row(*["---"] * 5)
    within = []
    for source in (
        x for each in parser.parse_args().folders for x in sorted(each.rglob("*.tflite"))
    ):
        with tempfile.TemporaryDirectory() as folder:
            within.append(compare(source, Path(folder)))
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
