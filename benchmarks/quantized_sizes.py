"""How small quantised transformers are, and how close to their sources on real text.

    python -m benchmarks.quantized_sizes TRANSFORMERS

The folder is the one that `make bench-runtimes` exports. Core ML's figures are from our evaluator.
Exits with 1 if a target is missed.
"""

import statistics
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.quantized import MODELS, built
from poolbuild.targets import TARGETS
from poolbuild.verify.judge.agreement import cosine
from tests.support.onnx_nets import onnxruntime_session
from tests.support.real_inputs import real_inputs

TOKENS, LAYERS = 64, 30
SMOLLM2 = {"sizes": {"seq": TOKENS, "past": 1, "total": TOKENS + 1}}
# The model, its settings, the precision, the largest share of its size, and the least cosine.
ROWS = (
    ("minilm", MODELS["minilm"][1], "int8", 0.28, 0.998),
    ("smollm2", SMOLLM2, "int8", 0.28, 0),
    ("smollm2", SMOLLM2, "int4", 0.20, 0),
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


def main(folder):
    print("| Model | Precision | Target | Size | Cosine | Same next token |\n" + "|---" * 6 + "|")
    are_met = []
    for name, settings, precision, largest_share, least_cosine in ROWS:
        source, trials = folder / f"{name}.onnx", inputs_of(name)
        reference = onnxruntime_session(source)
        output = next(iter(reference(trials[0])))
        expected = [reference(feeds)[output] for feeds in trials]
        for target in ("tflite", "mnn", "mlpackage", "onnx"):
            with tempfile.TemporaryDirectory() as scratch:
                path = built(
                    source, Path(scratch, f"net.{target}"), precision=precision, **settings
                )
                run, share = (
                    import_module(TARGETS[target].runtime).run,
                    size_of(path) / size_of(source),
                )
                actual = [run(path, feeds, [output])[output] for feeds in trials]
            alike = statistics.mean(map(cosine, actual, expected))
            same = (np.argmax(actual, -1) == np.argmax(expected, -1)).mean()
            agreement = f"{same:.0%}" if output == "logits" else ""
            print(f"| {name} | {precision} | {target} | {share:.1%} | {alike:.4f} | {agreement} |")
            are_met.append(share <= largest_share and alike >= least_cosine)
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
