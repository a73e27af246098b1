"""Times this checkout's files against an earlier checkout's, on the CPU.

Run from the repository's root:
    python -m benchmarks.runtime_release FOLDER_OF_ONNX_FILES EARLIER_CHECKOUT

The two files take turns on one thread and are timed in CPU time, so that a busy machine slows both
alike. Files with the same bytes aren't timed.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import MNN
import numpy as np
from ai_edge_litert.interpreter import Interpreter

ROUNDS = 60
SLOWEST_RATIO = 1.03
CONVERT = """
import sys, poolbuild
poolbuild.convert_model(sys.argv[1], sys.argv[2], settings={"precision": sys.argv[3]})
"""


def converted(checkout: Path, source: Path, artifact: Path, precision: str) -> Path:
    command = [sys.executable, "-P", "-c", CONVERT, source, artifact, precision]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
    return artifact


def in_litert(path: Path) -> Callable[[], object]:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        noise = np.random.default_rng(0).random(port["shape"], np.float32)
        interpreter.set_tensor(port["index"], noise)
    return interpreter.invoke


def in_mnn(path: Path) -> Callable[[], object]:
    interpreter = MNN.Interpreter(str(path))
    session = interpreter.createSession({"numThread": 1})
    for port in interpreter.getSessionInputAll(session).values():
        noise = np.random.default_rng(0).random(port.getShape(), np.float32)
        layout = MNN.Tensor_DimensionType_Caffe
        port.copyFrom(MNN.Tensor(port.getShape(), MNN.Halide_Type_Float, noise, layout))
    return lambda: interpreter.runSession(session)


LOADERS = {"tflite": in_litert, "mnn": in_mnn}


def seconds(run: Callable[[], object]) -> float:
    started = time.process_time()
    run()
    return time.process_time() - started


def time_and_ratio(earlier: Path, ours: Path) -> tuple[float, float]:
    ratios, times = [], []
    # Where a model lies in memory changes its speed, so each is loaded both first and second.
    for order in (earlier, ours), (ours, earlier):
        runs = {path: LOADERS[path.suffix[1:]](path) for path in order}
        for _ in range(ROUNDS // 2):
            turn = {path: seconds(run) for path, run in runs.items()}
            ratios.append(turn[ours] / turn[earlier])
            times.append(turn[earlier])
    return statistics.median(times), statistics.median(ratios)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path, help="a folder of .onnx files")
    parser.add_argument("earlier", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--target", choices=LOADERS, default="tflite")
    parser.add_argument("--precision", choices=("fp32", "fp16", "int8"), default="fp32")
    arguments = parser.parse_args()
    checkouts = {"earlier": arguments.earlier.resolve(), "ours": Path(__file__).parents[1]}
    worst = 1.0
    print("| Network | Earlier | Ours, as a ratio |\n|---|---|---|")
    for source in sorted(arguments.zoo.glob("*.onnx")):
        with tempfile.TemporaryDirectory() as folder:
            earlier, ours = (
                converted(
                    path, source, Path(folder, f"{name}.{arguments.target}"), arguments.precision
                )
                for name, path in checkouts.items()
            )
            if earlier.read_bytes() == ours.read_bytes():
                print(f"| {source.stem} | | the same bytes |", flush=True)
                continue
            taken, ratio = time_and_ratio(earlier, ours)
        print(f"| {source.stem} | {1000 * taken:.1f} ms | {ratio:.3f} |", flush=True)
        worst = max(worst, ratio)
    return 0 if worst <= SLOWEST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
