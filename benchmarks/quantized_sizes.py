"""How small quantised transformers are, and how close to their sources on real text."""

import statistics
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.published import from_hub
from benchmarks.quantized import MODELS, built
from poolbuild.targets import TARGETS
from poolbuild.verify.judge.agreement import cosine
from tests.support.manual import heading, row
from tests.support.onnx_nets import onnxruntime_session
from tests.support.real_inputs import real_inputs

TOKENS, LAYERS = 64, 30
SMOLLM2 = {"sizes": {"seq": TOKENS, "past": 1, "total": TOKENS + 1}}
ROWS = (
    ("minilm", MODELS["minilm"][1], "int8"),
    ("smollm2", SMOLLM2, "int8"),
    ("smollm2", SMOLLM2, "int4"),
)


def inputs_of(name):
    if name == "minilm":
        return [dict(np.load(x)) for x in sorted(real_inputs().glob("sentences/trial/*.npz"))[:16]]
    # The cache can't be empty, so it holds one place that the mask hides.
    shared = {f"past_{index}": np.zeros((1, 3, 1, 64), "f") for index in range(2 * LAYERS)}
    shared["attention_mask"] = np.array([[0] + [1] * TOKENS])
    shared["position_ids"] = np.arange(TOKENS)[None]
    return [shared | dict(np.load(x)) for x in sorted(real_inputs().glob("passages/*.npz"))[:8]]


def size_of(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def figures(source, target, trials, output, expected, **settings):
    """Its share of the source's size, the mean cosine, and the share of top scores that agree."""
    run = import_module(TARGETS[target].runtime).run
    with tempfile.TemporaryDirectory() as scratch:
        path = built(source, Path(scratch, f"net.{target}"), **settings)
        actual = [run(path, feeds, [output])[output] for feeds in trials]
        share = size_of(path) / size_of(source)
    same = (np.argmax(actual, -1) == np.argmax(expected, -1)).mean()
    return share, statistics.mean(map(cosine, actual, expected)), same


def span(values, form):
    return " to ".join(dict.fromkeys(format(x, form) for x in (min(values), max(values))))


def main():
    print(heading("Model", "Precision", "Size, against the source", "Cosine", "Same next token"))
    for name, settings, precision in ROWS:
        source, trials = from_hub(name), inputs_of(name)
        reference = onnxruntime_session(source)
        output = next(iter(reference(trials[0])))
        expected = [reference(feeds)[output] for feeds in trials]
        by_target = (
            figures(source, target, trials, output, expected, precision=precision, **settings)
            for target in ("tflite", "mnn", "mlpackage", "onnx")
        )
        shares, cosines, same = zip(*by_target, strict=True)
        agreement = span(same, ".0%") if output == "logits" else ""
        print(row(name, f"`{precision}`", span(shares, ".0%"), span(cosines, ".4f"), agreement))


if __name__ == "__main__":
    main()
