"""Times our .tflite files against onnx2tf's, in LiteRT.

Run from the repository's root: python -m benchmarks.runtime_litert FOLDER_OF_ONNX_FILES

The files take turns on one thread and are timed in CPU time, so that a busy machine slows all
alike. onnx2tf's take NHWC. Ours are timed both with the source's interface and with that one.
"""

from __future__ import annotations

import argparse
import hashlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks import peers
from benchmarks.processes import seconds
from poolbuild import convert_model
from tests.support.environments import WORK

NETWORKS = ("resnet50", "mobilenet_v2", "googlenet")
ROUNDS = 60
SLOWEST_RATIO = 1.10


def peers_file(source: Path) -> Path:
    """Kept between runs, as it takes onnx2tf a while."""
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    kept = WORK / f"onnx2tf-{source.stem}-{digest}.tflite"
    if not kept.exists():
        WORK.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            command = peers.onnx2tf(source, Path(folder))
            seconds(command)
            command.product.rename(kept)
    return kept


def timed_run(interpreter: Interpreter, image: np.ndarray) -> tuple[float, np.ndarray]:
    (fed,), (given,) = interpreter.get_input_details(), interpreter.get_output_details()
    is_nhwc = tuple(fed["shape"]) == image.shape
    interpreter.set_tensor(fed["index"], image if is_nhwc else image.transpose(0, 3, 1, 2))
    started = time.process_time()
    interpreter.invoke()
    return time.process_time() - started, interpreter.get_tensor(given["index"])


def compare(source: Path, folder: Path) -> bool:
    paths = [peers_file(source)]
    for layout in ("source", "nhwc"):
        paths.append(folder / f"{source.stem}-{layout}.tflite")
        convert_model(source, paths[-1], settings={"layout": layout})
    interpreters = [Interpreter(str(path), num_threads=1) for path in paths]
    image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    expected, *results = (timed_run(interpreter, image)[1] for interpreter in interpreters)
    for result in results:
        np.testing.assert_allclose(result, expected, 0, 1e-3 * np.abs(expected).max())

    rounds = [[timed_run(each, image)[0] for each in interpreters] for _ in range(ROUNDS)]
    ratios = [statistics.median(times[i] / times[0] for times in rounds) for i in (1, 2)]
    theirs = statistics.median(times[0] for times in rounds)
    print(f"| {source.stem} | {1000 * theirs:.1f} ms | {ratios[0]:.2f} | {ratios[1]:.2f} |")
    return max(ratios) <= SLOWEST_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path, help=f"a folder with {'.onnx, '.join(NETWORKS)}.onnx")
    zoo = parser.parse_args().zoo
    print('| Network | onnx2tf | Ours, as a ratio | With `layout = "nhwc"` |\n|---|---|---|---|')
    with tempfile.TemporaryDirectory() as folder:
        within = [compare(zoo / f"{name}.onnx", Path(folder)) for name in NETWORKS]
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
