"""How fast our files of transformers run, against those of MNN's converter and of onnx2tf.

    python -m benchmarks.runtime_transformers FOLDER [MODEL ...] [--target mnn|mnn-fp16|tflite]

FOLDER has the .onnx files that `make test-zoo` exports. The two files of a model take turns on
one thread, and each turn is measured in CPU time, so that a busy machine slows both alike. Each
file's error is its largest difference from onnxruntime, over the largest value. Exits with 1 if
ours is more than 5% slower than a peer's file that is right, or if ours is wrong.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import MNN
import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter

from benchmarks import runtime_litert, runtime_mnn
from poolbuild import convert_model
from tests.support.environments import WORK
from tests.support.onnx_nets import run_onnxruntime

MODELS = ("convnext", "swin", "mobilevit", "dinov2", "minilm")
SLOWEST_RATIO = 1.05
# Each with the error that we allow ourselves, which is `verify`'s for one layer.
TARGETS = {"mnn": 1e-3, "mnn-fp16": 1e-2, "tflite": 1e-3}
LARGEST_PEER_ERROR = 5e-2
TOKENS = 128
HEADER = (
    "| Model | Target | The peer's file | Ours, as a ratio | Our error | The peer's error |\n"
    "|---|---|---|---|---|---|"
)


def with_fixed_sizes(source):
    """The model and its inputs. A text model gets one sentence, since the peers want one size."""
    if source.with_suffix(".npz").exists():
        return source, dict(np.load(source.with_suffix(".npz")))
    model, fixed = onnx.load(source), WORK / "fixed-sizes" / source.name
    for value in model.graph.input:
        for axis, size in zip(value.type.tensor_type.shape.dim, (1, TOKENS), strict=True):
            axis.dim_value = size
    fixed.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, fixed)
    ids = np.random.default_rng(0).integers(1000, 20000, (1, TOKENS))
    return fixed, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def in_mnn(path, feeds):
    module = runtime_mnn.load_on_one_thread(path, feeds)
    inputs = []
    for value, declared in zip(feeds.values(), module.get_info()["inputs"], strict=True):
        dtype = MNN.expr.float if value.dtype.kind == "f" else MNN.expr.int
        plain = np.ascontiguousarray(value, "f" if value.dtype.kind == "f" else "i")
        given = MNN.expr.const(plain, value.shape, MNN.expr.NCHW, dtype)
        inputs.append(MNN.expr.convert(given, declared.data_format))
        inputs[-1].fix_as_const()
    return lambda: [
        np.array(MNN.expr.convert(y, MNN.expr.NCHW).read()) for y in module.onForward(inputs)
    ]


def in_litert(path, feeds):
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()

    def run():
        for port in interpreter.get_input_details():
            value = next(x for name, x in feeds.items() if name in port["name"])
            is_as_given = tuple(port["shape"]) == value.shape or not value.ndim
            value = value if is_as_given else np.moveaxis(value, 1, -1)
            interpreter.set_tensor(
                port["index"], value.astype(port["dtype"]).reshape(port["shape"])
            )
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

    return run


def files_of(source, target, folder):
    """Ours and the peer's. onnx2tf's take NHWC, so ours are built to take that too."""
    if target.startswith("mnn"):
        ours, theirs = runtime_mnn.convert_both(source, folder)
        if target == "mnn-fp16":
            convert_model(source, ours, settings={"precision": "fp16"})
        return ours, theirs
    ours = folder / "ours.tflite"
    convert_model(source, ours, settings={"layout": "nhwc"})
    return ours, runtime_litert.peers_file(source)


def error_of(run, expected):
    """Of the first output. A peer may put it anywhere among its own, and add or drop an axis."""
    results = (np.squeeze(result) for result in run())
    errors = (
        np.abs(x - expected.squeeze()).max() for x in results if x.shape == expected.squeeze().shape
    )
    return min(errors, default=np.inf) / np.abs(expected).max()


def compare(source, feeds, target, turns, slowest=SLOWEST_RATIO):
    expected = next(iter(run_onnxruntime(source, feeds).values()))
    load, pairs = in_litert if target == "tflite" else in_mnn, []
    with tempfile.TemporaryDirectory() as folder:
        try:
            paths = files_of(source, target, Path(folder))
            load(paths[1], feeds)
        except (SystemExit, RuntimeError):
            print(f"| {source.stem} | {target} | the peer gives no file that loads | | | |")
            return True
        for _ in range(runtime_mnn.LOADS):
            runs = [load(path, feeds) for path in paths]
            # A second call shows whether a file keeps its state from the first.
            [run() for run in runs]
            ours, theirs = (error_of(run, expected) for run in runs)
            pairs += [[runtime_mnn.cpu_seconds(run) for run in runs] for _ in range(turns)]
    ratio, peer = statistics.median(a / b for a, b in pairs), statistics.median(b for _, b in pairs)
    cells = (
        source.stem,
        target,
        f"{1000 * peer:.3g} ms",
        f"{ratio:.2f}",
        f"{ours:.0e}",
        f"{theirs:.0e}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return ours <= TARGETS[target] and (ratio <= slowest or not theirs <= LARGEST_PEER_ERROR)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--turns", type=int, default=10, help="runs of each file per load")
    arguments = parser.parse_args()
    print(HEADER)
    are_met = [
        compare(*with_fixed_sizes(arguments.folder / f"{model}.onnx"), target, arguments.turns)
        for target in arguments.target or TARGETS
        for model in arguments.models
    ]
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
