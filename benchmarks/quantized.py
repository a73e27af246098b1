"""What quantising gains and costs, beside Google's ai-edge-quantizer.

The files of a model take turns on one thread, and each turn is measured in processor time. Accuracy
is against onnxruntime on the source, over real inputs that calibration didn't see.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.published import from_zoo_or_hub
from benchmarks.runners import cpu_seconds, load_on_one_thread
from poolbuild import convert_model
from poolbuild.verify.judge.agreement import cosine
from poolbuild.verify.runtimes import mnn
from tests.support.environments import peer_environment
from tests.support.manual import heading, row
from tests.support.onnx_nets import onnxruntime_session
from tests.support.real_inputs import real_inputs

HERE = Path(__file__).parent
# Each model's inputs, its settings and its precisions.
MODELS = {
    "resnet18": ("pictures", {}, ("int8-full", "int8-dynamic")),
    "resnet50": ("pictures", {}, ("int8-full", "int8-dynamic")),
    "minilm": ("sentences", {"sizes": {"batch_size": 1, "sequence_length": 128}}, ["int8-dynamic"]),
}
# Speed depends a little on where a file's memory lands, so each is loaded several times.
LOADS, TURNS = 4, 8
MNN_LOW_MEMORY = 2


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


def median_times(paths, load, feeds):
    turns = []
    for _ in range(LOADS):
        loaded = [load(path) for path in paths]
        turns += [[cpu_seconds(fed(feeds)) for fed in loaded] for _ in range(TURNS + 1)][1:]
    return list(map(statistics.median, zip(*turns, strict=True)))


def accuracy(path, trials, expected):
    """The mean cosine, and for a classifier the share of top classes that agree."""
    fed = in_litert(path)
    pairs = [(fed(feeds)(), exact) for feeds, exact in zip(trials, expected, strict=True)]
    alike = f"{statistics.mean(cosine(*pair) for pair in pairs):.5f}"
    agree = statistics.mean(float(a.argmax() == b.argmax()) for a, b in pairs)
    return f"{alike}, {agree:.1%}" if expected[0].ndim == 2 else alike


def compare(source, folder):
    kind, settings, precisions = MODELS[source.stem]
    samples = real_inputs() / kind / "calibration"
    trials = [dict(np.load(path)) for path in sorted(samples.with_name("trial").glob("*.npz"))]
    reference = onnxruntime_session(source)
    expected = [next(iter(reference(feeds).values())) for feeds in trials]
    settings = {**settings, "samples": f"{samples}/*.npz"}

    def ours(precision):
        paths = (folder / f"{precision}.{target}" for target in ("tflite", "mnn"))
        return [built(source, path, precision=precision, **settings) for path in paths]

    floats, mnn_floats = ours("fp32")
    for precision in precisions:
        own, in_mnns_format = ours(precision)
        paths = own, googles_file(floats, precision, samples)
        whole, *times = median_times([floats, *paths], in_litert, trials[0])
        cells = [source.stem, f"`{precision}`"]
        for path, seconds in zip(paths, times, strict=True):
            size = path.stat().st_size / floats.stat().st_size
            cells += [f"{size:.0%}, {whole / seconds:.2f}", accuracy(path, trials, expected)]
        whole, seconds = median_times([mnn_floats, in_mnns_format], in_mnn, trials[0])
        print(row(*cells, f"{whole / seconds:.2f}"), flush=True)


def main(names):
    ours = "Size, and speed-up in LiteRT", "Cosine, and same top class"
    theirs = "Peer's size and speed-up", "Peer's accuracy"
    print(heading("Model", "Precision", *ours, *theirs, "Our speed-up in MNN"))
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            compare(from_zoo_or_hub(name), Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
