"""Published transformers, as both of PyTorch's exporters write them: `make test-zoo`.

Core ML's results come from poolbuild's evaluator. The expected values are onnxruntime's.
"""

import os
import shutil
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from poolbuild.jobs import VerifyJob
from poolbuild.verify.verdicts import verify_artifacts
from tests.support import apple
from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, assert_outputs_close
from tests.support.matching import loaded
from tests.support.onnx_nets import onnxruntime_session, run_onnxruntime
from tests.support.transformers import generate

pytestmark = pytest.mark.zoo
FOLDER = Path(os.environ.get("POOLBUILD_TRANSFORMERS", ".work/transformers"))
CACHED = {"seq": "1..64", "past": "1..256", "total": "past + seq"}
SIZES = {
    "minilm": {"batch_size": "1..4", "sequence_length": "2..256"},
    "distilbert": {"seq": "2..256"},
    "distilgpt2": CACHED,
    "smollm2": CACHED,
    "whisper_decoder": {"past": "1..256"},
    "wav2vec2": {"samples": "16000..160000"},
}
both_exporters = pytest.mark.parametrize("exporter", ["legacy", "dynamo"])
every_target = pytest.mark.parametrize("target", FLEXIBLE_TARGETS)


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def built(path, target, folder, **options):
    return Artifact(path, target, folder, sizes=SIZES.get(path.stem, {}), **options)


def recorded_inputs(path):
    return dict(np.load(path.with_suffix(".npz")))


def sentence(path, length, real):
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    mask = (np.arange(length) < real).astype(int)[None]
    feeds = {"input_ids": ids * mask, "attention_mask": mask}
    return feeds | {"token_type_ids": ids * 0} if path.stem == "minilm" else feeds


@every_target
@pytest.mark.parametrize("name", ["legacy/minilm", "legacy/distilbert", "dynamo/distilbert"])
def test_a_text_encoder_at_three_lengths(name, target, tmp_path):
    path = FOLDER / f"{name}.onnx"
    exact, halved = (loaded(built(path, target, tmp_path, precision=p)) for p in ("fp32", "fp16"))
    source = onnxruntime_session(path)
    for length, real in [(8, 8), (8, 5), (64, 64), (64, 9), (200, 200), (200, 77)]:
        feeds = sentence(path, length, real)
        expected = source(feeds)
        assert_outputs_close(exact(feeds), expected, 5e-4)
        (ours,), (theirs,) = halved(feeds).values(), expected.values()
        ours, theirs = (x[0, :real].mean(0) if x.ndim == 3 else x[0] for x in (ours, theirs))
        assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) >= 0.9999


@both_exporters
@pytest.mark.parametrize("name", ["distilgpt2", "smollm2", "whisper_decoder"])
def test_a_decoder_generates_onnxruntimes_tokens(name, exporter, tmp_path):
    path = FOLDER / exporter / f"{name}.onnx"
    expected = generate(onnxruntime_session(path), recorded_inputs(path), 20)
    for target in FLEXIBLE_TARGETS:
        run = loaded(built(path, target, tmp_path))
        assert generate(run, recorded_inputs(path), 20) == expected, target


@both_exporters
@pytest.mark.parametrize("name", ["distilgpt2", "smollm2"])
def test_left_padding_gives_no_nan_in_half_precision(name, exporter, tmp_path):
    path = FOLDER / exporter / f"{name}.onnx"
    feeds = recorded_inputs(path)
    # All of the cache is padding, and so is the first new token.
    feeds["attention_mask"][:, :-1] = 0
    results = built(path, "mlpackage", tmp_path, precision="fp16").run(feeds)
    assert all(np.isfinite(value).all() for value in results.values())
    assert (
        results["logits"][0, -1].argmax() == run_onnxruntime(path, feeds)["logits"][0, -1].argmax()
    )


@every_target
def test_distilgpt2s_table_is_stored_once(target, tmp_path):
    path = built(FOLDER / "legacy/distilgpt2.onnx", target, tmp_path).path
    assert sum(file.stat().st_size for file in [path, *path.rglob("*")]) < 315 * 2**20


@both_exporters
@pytest.mark.parametrize(
    "name",
    [
        *("convnext", "efficientvit", "mobilevit", "swin"),
        *("dinov2", "detr", "whisper_encoder", "wav2vec2"),
    ],
)
def test_a_model_of_pictures_or_sound_verifies(name, exporter, tmp_path):
    path = FOLDER / exporter / f"{name}.onnx"
    kinds = list(product(FLEXIBLE_TARGETS, ("fp32", "fp16")))
    if name != "efficientvit":
        # On Linux, Core AI's runtime takes minutes for each of the others in fp16.
        kinds = [kind for kind in kinds if kind != ("aimodel", "fp16")]
    artifacts = [built(path, target, tmp_path, precision=precision) for target, precision in kinds]
    source, options, *_ = artifacts[0].job
    verdicts = verify_artifacts(VerifyJob(source, options, tuple(a.request for a in artifacts)))
    assert {kind: v for kind, v in zip(kinds, verdicts, strict=True) if not v.passed} == {}


@both_exporters
def test_mobilevit_has_few_ops_and_no_cast_inside(exporter, tmp_path):
    path = FOLDER / exporter / "mobilevit.onnx"
    package = built(path, "mlpackage", tmp_path, precision="fp16", deployment_target="iOS18").path
    found = Counter(apple.op_types(apple.spec_of(package)))
    print(found.total(), found)
    # coremltools writes 265.
    assert found.total() <= 291
    assert (found["cast"], found["scaled_dot_product_attention"]) == (2, 9)
