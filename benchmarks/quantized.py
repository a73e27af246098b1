"""What quantising gains and costs, beside Google's ai-edge-quantizer.

    python -m benchmarks.quantized ZOO TRANSFORMERS [MODEL ...]

The folders are those that `make bench-runtimes` exports. The files of a model take turns on one
thread, and each turn is measured in CPU time. Accuracy is against onnxruntime on the source, over
real inputs that calibration didn't see. ai-edge-quantizer starts from our fp32 .tflite.
Exits with 1 if a target is missed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.runners import cpu_seconds, load_on_one_thread
from poolbuild import convert_model
from poolbuild.verify.judge.agreement import cosine
from poolbuild.verify.runtimes import mnn
from tests.support.environments import peer_environment
from tests.support.onnx_nets import onnxruntime_session
from tests.support.real_inputs import real_inputs

HERE = Path(__file__).parent
# Each model's inputs, its settings, and for each precision the least speed-up in LiteRT.
MODELS = {
    "resnet18": ("pictures", {}, {"int8-full": 2, "int8-dynamic": 2}),
    "resnet50": ("pictures", {}, {"int8-full": 2, "int8-dynamic": 2}),
    "minilm": (
        "sentences",
        {"sizes": {"batch_size": 1, "sequence_length": 128}},
        {"int8-dynamic": 1.8},
    ),
}
SLOWEST_RATIO = 1.05
# Speed depends a little on where a file's memory lands, so each is loaded several times.
LOADS, TURNS = 4, 8
MNN_LOW_MEMORY = 2
# Its integer kernels are slow on x86.
MNN_TRIALS = 40
HEADER = (
    "| Model | Precision | Runtime | File | Size | Time | Speed-up | Cosine | Same top class |\n"
    "|---|---|---|---|---|---|---|---|---|"
)


def built(source, path, **settings):
    if not (result := convert_model(source, path, settings=settings)).ok:
        sys.exit(result.error)
    return path


def googles_file(floats, precision, samples):
    tools = peer_environment("peers/ai-edge-quantizer", "ai-edge-quantizer==0.10.0")
    path = floats.with_stem(f"google-{precision}")
    command = [tools / "python", HERE / "googles_quantizer.py", floats, precision, samples, path]
    subprocess.run(command, check=True, capture_output=True)
    return path


def in_litert(path):
    """A function that feeds inputs, and gives one that runs the file and gives its first output."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    output = interpreter.get_output_details()[0]

    def run():
        interpreter.invoke()
        scale, zero_point = output["quantization"]
        return (interpreter.get_tensor(output["index"]).astype("f") - zero_point) * (scale or 1)

    def fed(feeds):
        for port in interpreter.get_input_details():
            value, (scale, zero_point) = feeds[port["name"]], port["quantization"]
            value = np.clip(np.rint(value / scale) + zero_point, -128, 127) if scale else value
            interpreter.set_tensor(port["index"], value.astype(port["dtype"]))
        return run

    return fed


def in_mnn(path):
    """MNN quantises a layer's input as it runs only in its mode for low memory."""
    memory = {"memory": MNN_LOW_MEMORY} if "dynamic" in path.stem else {}
    module = load_on_one_thread(path, **memory)
    info = module.get_info()
    shown = info["outputNames"]

    def fed(feeds):
        in_order = {name: feeds[name] for name in info["inputNames"]}
        return lambda: mnn.forward(module, in_order, shown)[shown[0]]

    return fed


def measure(paths, load, trials, expected):
    """For each file: its median time, its mean cosine, and the share of top classes that agree."""
    turns = []
    for _ in range(LOADS):
        loaded = [load(path) for path in paths]
        turns += [[cpu_seconds(fed(trials[0])) for fed in loaded] for _ in range(TURNS + 1)][1:]
    results = [[fed(feeds)() for feeds in trials] for fed in loaded]
    for times, own in zip(zip(*turns, strict=True), results, strict=True):
        pairs = list(zip(own, expected, strict=True))
        agree = statistics.mean(float(a.argmax() == b.argmax()) for a, b in pairs)
        yield statistics.median(times), statistics.mean(cosine(*pair) for pair in pairs), agree


def show(name, runtime, paths, figures):
    for path, (seconds, alike, agree) in zip(paths, figures, strict=True):
        whose, _, precision = path.stem.partition("-")
        cells = [name, precision, runtime, "ours" if whose == "ours" else "ai-edge-quantizer's"]
        cells += [
            f"{path.stat().st_size / paths[0].stat().st_size:.0%}",
            f"{1000 * seconds:.1f} ms",
        ]
        cells += [f"{figures[0][0] / seconds:.2f}", f"{alike:.5f}"]
        print(
            "|", " | ".join([*cells, f"{agree:.1%}" if "resnet" in name else ""]), "|", flush=True
        )


def compare(source, folder):
    kind, settings, least_gains = MODELS[source.stem]
    samples = real_inputs() / kind / "calibration"
    trials = [dict(np.load(path)) for path in sorted(samples.with_name("trial").glob("*.npz"))]
    reference = onnxruntime_session(source)
    expected = [next(iter(reference(feeds).values())) for feeds in trials]
    settings = {**settings, "samples": f"{samples}/*.npz"}

    def ours(target):
        return [
            built(source, folder / f"ours-{precision}.{target}", precision=precision, **settings)
            for precision in ("fp32", *least_gains)
        ]

    paths = ours("tflite")
    paths += [googles_file(paths[0], precision, samples) for precision in least_gains]
    floats, *narrow = figures = list(measure(paths, in_litert, trials, expected))
    show(source.stem, "LiteRT", paths, figures)
    paths = ours("mnn")
    show(
        source.stem,
        "MNN",
        paths,
        list(measure(paths, in_mnn, trials[:MNN_TRIALS], expected[:MNN_TRIALS])),
    )
    rows = zip(least_gains.values(), narrow, narrow[len(least_gains) :], strict=False)
    return all(
        floats[0] >= gain * own[0]
        and own[0] <= SLOWEST_RATIO * peer[0]
        and own[1] >= peer[1] - 1e-5
        for gain, own, peer in rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs=2)
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments, are_met = parser.parse_args(), []
    print(HEADER)
    for name in arguments.models:
        (source,) = (x for folder in arguments.folders for x in folder.glob(f"{name}.onnx"))
        with tempfile.TemporaryDirectory() as folder:
            are_met.append(compare(source, Path(folder)))
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
