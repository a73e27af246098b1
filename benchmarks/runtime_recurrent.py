"""How fast our files of recurrent models run, against those of MNN's converter and of onnx2tf.

    python -m benchmarks.runtime_recurrent [MODEL.onnx ...] [--target mnn|tflite]

Each model needs its inputs beside it, in MODEL.npz or io.npz, and is built for their sizes. An LSTM
and a GRU of 256 units over 200 steps are always measured too. The method is that of
`runtime_transformers`. Exits with 1 if ours is over 10% slower than a peer's file that is right.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks.runtime_transformers import HEADER, compare
from tests.support.environments import WORK
from tests.support.model_cases import recorded
from tests.support.onnx_nets import Net

SLOWEST_RATIO = 1.1
FOLDER = WORK / "recurrent"
STEPS, UNITS = 200, 256


def one_layer(kind, gates, **attributes):
    net = Net(opset=17)
    weights = (net.weights(gates * UNITS, UNITS)[None] for _ in range(2))
    x, bias = net.input((STEPS, 1, UNITS)), net.noise(1, 2 * gates * UNITS)
    # MNN's converter crashes on an LSTM with no initial states.
    zeros = [np.zeros((1, 1, UNITS), "f")] * (2 if kind == "LSTM" else 1)
    y = getattr(net, kind)(x, *weights, bias, None, *zeros, hidden_size=UNITS, **attributes)
    model = onnx.shape_inference.infer_shapes(net.model(net.Squeeze(y, np.array([1]))))
    onnx.save(model, FOLDER / f"{kind.lower()}.onnx")
    return FOLDER / f"{kind.lower()}.onnx", net.feeds


def at_its_inputs_sizes(source):
    own = source.with_suffix(".npz")
    feeds = dict(np.load(own)) if own.exists() else recorded(source.parent / "io.npz")[0]
    model, path = (
        onnx.load(source),
        FOLDER / f"{(own if own.exists() else source.parent).stem}.onnx",
    )
    for value in (value for value in model.graph.input if value.name in feeds):
        for axis, size in zip(
            value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True
        ):
            axis.dim_value = size
    onnx.save(model, path)
    return path, feeds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--target", action="append", choices=("mnn", "tflite"))
    parser.add_argument("--turns", type=int, default=30, help="runs of each file per load")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    models = [one_layer("LSTM", 4), one_layer("GRU", 3, linear_before_reset=1)]
    models += map(at_its_inputs_sizes, arguments.models)
    print(HEADER)
    are_met = [
        compare(source, feeds, target, arguments.turns, SLOWEST_RATIO)
        for target in arguments.target or ("mnn", "tflite")
        for source, feeds in models
    ]
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
