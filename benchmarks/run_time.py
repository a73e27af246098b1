"""How fast our files run, against those of MNN's converter and of onnx2tf.

The two files of a model take turns on one thread, and each turn is measured in processor time, so
that a busy machine slows both alike. With names, only those models are measured.
"""

import hashlib
import statistics
import sys

import numpy as np
import onnx

from benchmarks import peers
from benchmarks.processes import new_folders, ratio, seconds
from benchmarks.published import from_corpus, from_hub, from_zoo
from benchmarks.recurrent_nets import one_layer
from benchmarks.runners import cpu_seconds, in_litert, in_mnn
from poolbuild import convert_model
from tests.support.environments import WORK
from tests.support.manual import heading, row
from tests.support.model_cases import recorded
from tests.support.onnx_nets import run_onnxruntime

ZOO = ("resnet50", "mobilenet_v2", "googlenet")
HUB = ("convnext", "convnext_v2", "edgenext", "pvt", "swin", "mobilevit", "dinov2", "crnn")
APPS = ("dtln-1", "silero-vad", "ppocr-rec-en")
# That of `verify` for one layer.
LARGEST_ERROR = 1e-3
# Speed depends a little on where a file's memory lands, so each is loaded several times.
LOADS, SECONDS_EACH = 3, 0.7


def model_named(name, folder):
    """Its source, and inputs for it."""
    random = np.random.default_rng(0)
    if name in ZOO:
        return from_zoo(name), {"input": random.standard_normal((1, 3, 224, 224), np.float32)}
    if name in HUB:
        return from_hub(name), dict(np.load(from_hub(name).with_suffix(".npz")))
    if name in APPS:
        source = from_corpus(f"apps/{name}")
        return source, source and recorded(source.parent / "io.npz")[0]
    if name == "minilm":
        ids = random.integers(1000, 20000, (1, 128))
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return from_hub(name), feeds
    return one_layer(name, folder)


def at_its_inputs_sizes(source, feeds, path):
    """The peers want one size."""
    model = onnx.load(source)
    for value in (value for value in model.graph.input if value.name in feeds):
        axes = value.type.tensor_type.shape.dim
        for axis, size in zip(axes, feeds[value.name].shape, strict=True):
            axis.dim_value = size
    onnx.save(model, path)
    return path


def peers_file(converter, source, folder):
    """Kept between runs, as it takes onnx2tf a while."""
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    command = converter(source, folder)
    kept = WORK / "converted" / f"{source.stem}-{digest}{command.product.suffix}"
    if not kept.exists():
        seconds(command)
        kept.parent.mkdir(exist_ok=True)
        command.product.rename(kept)
    return kept


def error_of(run, expected):
    """Of the first output. A peer may put it anywhere among its own, and add or drop an axis."""
    results = (np.squeeze(result) for result in run())
    errors = (
        np.abs(x - expected.squeeze()).max() for x in results if x.shape == expected.squeeze().shape
    )
    return min(errors, default=np.inf) / np.abs(expected).max()


def compare(source, feeds, converter, load, ours, **settings):
    """The peer's time, ours over it, and the two errors."""
    try:
        load(theirs := peers_file(converter, source, ours.parent), feeds)()
    except (SystemExit, RuntimeError):
        return "fails", "", ""
    if not (result := convert_model(source, ours, settings=settings)).ok:
        sys.exit(result.error)
    expected, pairs = next(iter(run_onnxruntime(source, feeds).values())), []
    for _ in range(LOADS):
        runs = [load(path, feeds) for path in (ours, theirs)]
        # The second call shows whether a file keeps its state from the first.
        first = max(map(cpu_seconds, runs))
        errors = [error_of(run, expected) for run in runs]
        pairs += [list(map(cpu_seconds, runs)) for _ in range(4 + int(SECONDS_EACH / first))]
    # MNN's Winograd convolutions put both files further off.
    if not errors[0] <= max(LARGEST_ERROR, min(1.1 * errors[1], 10 * LARGEST_ERROR)):
        sys.exit(f"our {ours.suffix} of {source.stem} is off by {errors[0]:.1e}")
    our_times, their_times = zip(*pairs, strict=True)
    return (
        f"{1000 * statistics.median(their_times):.3g} ms",
        f"{ratio(our_times, their_times):.2f}",
        f"{errors[0]:.0e}, {errors[1]:.0e}",
    )


def main(names):
    beside = "Ours, as a ratio", "Our error, and its"
    print(heading("Model", "MNN's converter", *beside, "onnx2tf", *beside))
    for name in names or (*ZOO, *HUB, "minilm", "LSTM", "GRU", *APPS):
        with new_folders() as new:
            source, feeds = model_named(name, new())
            if not source:
                continue
            source = at_its_inputs_sizes(source, feeds, new() / f"{name}.onnx")
            mnn = compare(source, feeds, peers.mnn_converter, in_mnn, new() / "ours.mnn")
            # onnx2tf's files take NHWC, so ours are built to take that too.
            ours = new() / "ours.tflite"
            litert = compare(source, feeds, peers.onnx2tf, in_litert, ours, layout="nhwc")
        print(row(name, *mnn, *litert), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
