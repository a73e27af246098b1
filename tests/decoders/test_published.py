"""Trained decoders, as `make test-zoo` exports them, give onnxruntime's tokens."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from poolbuild.jobs import Decoder
from poolbuild.targets import TARGETS
from tests.support.compiling import Artifact, needs_runtime, runtime
from tests.support.decoders import greedy_tokens

pytestmark = pytest.mark.zoo
FOLDER = Path(os.environ.get("POOLBUILD_TRANSFORMERS", ".work/transformers"))
PREFILL = 4
# "The capital of France is" in each vocabulary, and Whisper's start of an English transcript.
PROMPTS = {
    "smollm2": [504, 3575, 282, 4649, 314],
    "distilgpt2": [464, 3139, 286, 4881, 318],
    "whisper_decoder": [50258, 50259, 50359, 50363],
}


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def generated(artifact, prompt, steps, others):
    process, names = runtime(TARGETS[artifact.target].runtime), artifact.made.inputs
    states = {
        name: artifact.made.outputs[f"{name}_out"] for name in names if name.startswith("kv_cache")
    }
    tokens, is_one_graph = list(prompt), artifact.target == "onnx"

    def call(function, start, length, wanted):
        places = np.arange(start, start + length, dtype=np.int32)
        fed = {"tokens": np.array([tokens], np.int32)[:, places], "input_pos": places, **others}
        named = None if is_one_graph else function
        return process.call(artifact.path, named, fed, wanted, states, start == 0)

    first = 0 if others else PREFILL
    if first:
        call(f"prefill_{PREFILL}", 0, PREFILL, [])
    for place in range(first, len(prompt) + steps - 1):
        best = int(call("decode", place, 1, ["logits"])["logits"].argmax())
        tokens += [best] * (place + 1 == len(tokens))
    return tokens[len(prompt) :]


@pytest.mark.parametrize(
    "target", [pytest.param(x, marks=needs_runtime(x)) for x in ("tflite", "onnx", "aimodel")]
)
@pytest.mark.parametrize("name", PROMPTS)
def test_fifty_greedy_tokens(name, target, tmp_path):
    source, prompt = FOLDER / "dynamo" / f"{name}.onnx", PROMPTS[name]
    others = {n: x for n, x in np.load(source.with_suffix(".npz")).items() if "cross" in n}
    artifact = Artifact(source, target, tmp_path, decoder=Decoder(64, (PREFILL,)))
    assert generated(artifact, prompt, 50, others) == greedy_tokens(source, prompt, 50, others)


@pytest.mark.parametrize("name", ["smollm2", "distilgpt2"])
def test_half_precision_in_the_core_ml_evaluator(name, tmp_path):
    source, setting = FOLDER / "legacy" / f"{name}.onnx", Decoder(64, (16,))
    verdict = Artifact(source, "mlpackage", tmp_path, precision="fp16", decoder=setting).verdict()
    print(verdict)
    assert verdict.passed, verdict
