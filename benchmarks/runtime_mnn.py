"""How fast our .mnn files run, against those that MNN's own converter makes.

    python -m benchmarks.runtime_mnn ZOO [MODEL ...]

ZOO is a folder of .onnx files. The two files of a model take turns on one thread, and each turn is
measured in CPU time, so that a busy machine slows both alike. Exits with 1 if ours is more than 10%
slower, or if the two disagree.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import MNN
import numpy as np

from benchmarks import peers
from benchmarks.processes import seconds
from poolbuild import convert_model

MODELS = ("resnet50", "mobilenet_v2", "googlenet")
SLOWEST_RATIO = 1.1
LARGEST_DIFFERENCE = 1e-3
# Speed depends a little on where a module's memory lands, so each file is loaded several times.
LOADS = 3


def convert_both(source, folder):
    ours, peer = folder / f"{source.stem}.mnn", peers.mnn_converter(source.resolve(), folder)
    if not (result := convert_model(source, ours)).ok:
        sys.exit(result.error)
    seconds(peer)
    return ours, peer.product


def load_on_one_thread(path, inputs=(), *, shape_mutable=True, **settings):
    """Only a runtime manager sets the threads. MNN 3.6 accepts `thread_num`, and ignores it."""
    manager = MNN.nn.create_runtime_manager(({"backend": 0, "numThread": 1, **settings},))
    return MNN.nn.load_module_from_file(
        str(path), list(inputs), [], shape_mutable=shape_mutable, runtime_manager=manager
    )


def runner(path):
    """A function that runs the file on seeded inputs, and gives its first output."""
    module = load_on_one_thread(path, shape_mutable=False)
    inputs = []
    for declared in module.get_info()["inputs"]:
        noise = np.random.default_rng(0).standard_normal(declared.shape, np.float32)
        given = MNN.expr.const(noise, declared.shape, MNN.expr.NCHW)
        inputs.append(MNN.expr.convert(given, declared.data_format))
        inputs[-1].fix_as_const()

    def run():
        result = MNN.expr.convert(module.onForward(inputs)[0], MNN.expr.NCHW)
        return np.array(result.read())

    return run


def cpu_seconds(run):
    """Of the whole process, so that work on another thread is counted too."""
    start = time.process_time()
    run()
    return time.process_time() - start


def compare(paths, turns):
    """The median time of each file, the median ratio within a turn, and the outputs' difference."""
    pairs = []
    for _ in range(LOADS):
        ours, theirs = map(runner, paths)
        expected = theirs()
        difference = np.abs(ours() - expected).max() / np.abs(expected).max()
        pairs += [(cpu_seconds(ours), cpu_seconds(theirs)) for _ in range(turns)]
    medians = [statistics.median(times) for times in zip(*pairs, strict=True)]
    return *medians, statistics.median(a / b for a, b in pairs), difference


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--turns", type=int, default=15, help="runs of each file per load")
    arguments = parser.parse_args()
    is_met = True
    print(f"{'model':28}{'ours, ms':>10}{'native, ms':>12}{'ratio':>8}{'difference':>12}")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            paths = convert_both(arguments.zoo / f"{model}.onnx", Path(folder))
            ours, theirs, ratio, difference = compare(paths, arguments.turns)
        print(f"{model:28}{ours * 1e3:10.1f}{theirs * 1e3:12.1f}{ratio:8.2f}{difference:12.1e}")
        is_met &= ratio <= SLOWEST_RATIO and difference <= LARGEST_DIFFERENCE
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
