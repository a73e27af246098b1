"""Published TFLite files against LiteRT. Core ML's results are from our own evaluator."""

import os
from pathlib import Path

import numpy as np
import pytest

from poolbuild.errors import ModelError
from tests.support.compiling import EVERY_TARGET, Artifact, assert_close, read
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.tflite_nets import interpreter_of

_PUBLISHED = (
    *("dtln-2-quant", "mediapipe-face", "mediapipe-pose-sparse", "mediapipe-selfie"),
    *("micro-lstm", "tiny-kws-int8", "tiny-resnet-float"),
)
_IN_THE_WHEEL = (
    *("face_detection_full_range_sparse", "face_landmark", "hand_landmark_full"),
    *("hand_landmark_lite", "hand_recrop", "iris_landmark", "palm_detection_full"),
    *("palm_detection_lite", "pose_landmark_full", "selfie_segmentation_landscape"),
)


def published(name):
    return next((CORPUS / "tflite" / name).glob("*.tflite"))


def in_the_wheel(name):
    environment = Path(os.environ["MEDIAPIPE_PYTHON"]).absolute().parents[1]
    return next(environment.glob(f"lib/*/site-packages/mediapipe/modules/*/{name}.tflite"))


def assert_matches_litert(path, target, folder, tolerance):
    artifact, source = Artifact(path, target, folder), interpreter_of(path)
    model, random = read(path), np.random.default_rng(0)
    source.allocate_tensors()
    feeds = {}
    for port, own in zip(model.inputs, source.get_input_details(), strict=True):
        values = random.uniform(*((-128, 127) if port.levels else (0, 1)), own["shape"])
        feeds[port.name] = values.astype(own["dtype"])
        source.set_tensor(own["index"], feeds[port.name])
    source.invoke()
    actual = artifact.run(feeds)
    for port, own in zip(model.outputs, source.get_output_details(), strict=True):
        assert_close(actual[port.name], source.get_tensor(own["index"]), tolerance, port.name)
    return artifact


@needs_corpus
@pytest.mark.corpus
@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("name", _PUBLISHED)
def test_the_corpus(name, target, tmp_path):
    tolerance = 3e-2 if name in ("dtln-2-quant", "tiny-kws-int8") else 1e-3
    verdict = assert_matches_litert(published(name), target, tmp_path, tolerance).verdict()
    assert verdict.passed, verdict.detail
    assert verdict.source_runtime.startswith("LiteRT")


@pytest.mark.zoo
@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("name", _IN_THE_WHEEL)
def test_mediapipe(name, target, tmp_path):
    assert_matches_litert(in_the_wheel(name), target, tmp_path, 2e-3)


@pytest.mark.zoo
def test_mediapipes_other_custom_ops_are_named():
    with pytest.raises(ModelError, match=r"(?s)Landmarks2TransformMatrix.*TransformTensorBilinear"):
        read(in_the_wheel("face_landmark_with_attention")).graph()


@pytest.mark.zoo
def test_steep_slopes_keep_no_layer_in_fp32(tmp_path):
    artifact = Artifact(
        in_the_wheel("palm_detection_full"), "mlpackage", tmp_path, precision="fp16"
    )
    assert artifact.made.contents["fp32_layers"] == []
    assert artifact.verdict().passed


@needs_corpus
def test_the_face_detector_in_core_ml_is_all_fp16_and_turns_only_its_ends(tmp_path):
    artifact = Artifact(published("mediapipe-face"), "mlpackage", tmp_path, precision="fp16")
    contents = artifact.made.contents
    assert (contents["fp32_layers"], contents["off_accelerator"]) == ([], [])
    # The image, and each of the four heads.
    assert contents["ops"]["transpose"] == 5
