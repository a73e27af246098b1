"""Speech, OCR and detection models as apps ship them, against onnxruntime.

Core ML's results come from poolbuild's evaluator.
"""

import numpy as np
import pytest

from tests.support.compiling import EVERY_TARGET, FLEXIBLE_TARGETS, Artifact, assert_outputs_close
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.matching import assert_matches, loaded
from tests.support.model_cases import model_case, recorded
from tests.support.onnx_nets import Net, onnxruntime_session

CASES = (
    *("gru-batch-of-states", "lstm-bidirectional", "suppression", "top-k-head"),
    *("grid-sample", "inverse-stft", "stft-magnitude"),
)
every_target = pytest.mark.parametrize("target", EVERY_TARGET)
flexible_targets = pytest.mark.parametrize("target", FLEXIBLE_TARGETS)


def app(name):
    (path,) = (CORPUS / "apps" / name).glob("*.onnx")
    return path, recorded(path.parent / "io.npz")[0]


@every_target
@pytest.mark.parametrize("name", CASES)
def test_the_small_cases(name, target, tmp_path):
    case = model_case(name)
    if artifact := assert_matches(case.path, target, case.inputs, folder=tmp_path):
        assert_outputs_close(artifact.run(case.inputs), case.outputs)


def assert_streams_alike(path, artifact, feeds, sound, state, new_state):
    """Each side feeds its own state back, so an error would build up."""
    net, runs = Net(), (loaded(artifact), onnxruntime_session(path))
    states = [feeds[state]] * 2
    for _ in range(100):
        chunk = np.abs(net.noise(*feeds[sound].shape)) * np.float32(net.random.uniform(0, 0.5))
        ours, theirs = (
            run(feeds | {sound: chunk, state: own}) for run, own in zip(runs, states, strict=True)
        )
        assert_outputs_close(ours, theirs, 1e-3)
        states = ours[new_state], theirs[new_state]


@needs_corpus
@every_target
@pytest.mark.sweep
def test_dtln_over_a_hundred_steps(target, tmp_path):
    path, feeds = app("dtln-1")
    artifact = assert_matches(path, target, feeds, folder=tmp_path)
    if target in FLEXIBLE_TARGETS:
        assert_streams_alike(path, artifact, feeds, "input_2", "input_3", "tf_op_layer_stack_2")


@needs_corpus
@flexible_targets
@pytest.mark.sweep
def test_silero_at_both_rates_over_a_hundred_steps(target, tmp_path):
    path, feeds = app("silero-vad")
    artifact = Artifact(
        path, target, tmp_path, shapes={"input": (1, (288, 576)), "state": (2, 1, 128)}
    )
    for rate, length in [(16000, 576), (8000, 288)]:
        feeds |= {"sr": np.array(rate), "input": np.zeros((1, length), "f")}
        assert_streams_alike(path, artifact, feeds, "input", "state", "stateN")


@needs_corpus
@flexible_targets
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("name", "state", "shapes"),
    [
        ("silero-vad", ("state", "stateN"), {"input": (1, 576), "state": (2, 1, 128)}),
        ("dtln-1", ("input_3", "tf_op_layer_stack_2"), None),
    ],
)
@pytest.mark.sweep
def test_a_hundred_calls_with_the_setting(name, state, shapes, precision, target, tmp_path):
    options = {"shapes": shapes, "state": (state,), "precision": precision}
    artifact = Artifact(app(name)[0], target, tmp_path, **options)
    verdict = artifact.verdict()
    assert verdict.passed and "over 100 calls in a row" in verdict.detail, verdict
    assert verdict.error < {"fp32": 1e-3, "fp16": 0.05}[precision]
    (kept,) = artifact.made.contents["states"].values()
    is_own = target == "aimodel" or (target, precision) == ("mlpackage", "fp16")
    assert (kept["output"] is None) == is_own


@needs_corpus
@flexible_targets
@pytest.mark.sweep
def test_a_text_recogniser_at_any_width(target, tmp_path):
    path, feeds = app("ppocr-rec-en")
    lines = ({"x": Net().noise(1, 3, 32, width)} for width in (16, 101, 640))
    assert_matches(
        path,
        target,
        feeds,
        *lines,
        tolerance=1e-3,
        folder=tmp_path,
        shapes={"x": (1, 3, 32, (16, 640))},
    )


@needs_corpus
@every_target
def test_a_detector_that_onnxruntime_optimised(target, tmp_path):
    path, feeds = app("openseeface-detect")
    assert assert_matches(path, target, feeds, tolerance=1e-3, folder=tmp_path)
