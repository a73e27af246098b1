"""MediaPipe's ImageClassifier runs the trained ResNet-18 (make test-zoo)."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from poolbuild import convert_model
from tests.support.onnx_nets import onnxruntime_session
from tests.support.real_inputs import real_inputs

pytestmark = pytest.mark.zoo

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
LABELS = [f"class {number}" for number in range(1000)]
# In int8, only a class that leads the next by this much of a logit has to stay first.
CLEAR_LEAD = 0.5


@pytest.fixture(scope="module")
def source():
    return Path(os.environ["POOLBUILD_ZOO"], "legacy/resnet18.onnx").resolve()


@pytest.fixture(scope="module")
def pictures():
    return real_inputs() / "pictures"


@pytest.fixture(scope="module")
def pixels(pictures):
    files = sorted((pictures / "trial").glob("*.npz"))[:60]
    normalised = np.concatenate([np.load(file)["input"] for file in files]).transpose(0, 2, 3, 1)
    return np.rint(normalised * STD + MEAN).clip(0, 255).astype(np.uint8, order="C")


@pytest.fixture(scope="module")
def logits(source, pixels):
    session = onnxruntime_session(source)
    inputs = ((pixels - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    return np.concatenate([session({"input": x[None]})["output"] for x in inputs])


def mediapipe_labels(folder, source, pixels, dtype, **settings):
    (folder / "labels.txt").write_text("\n".join(LABELS))
    settings |= {
        "image-inputs": {"input": {"mean": MEAN, "std": STD, "dtype": dtype}},
        "labels": str(folder / "labels.txt"),
        "layout": "nhwc",
    }
    result = convert_model(source, folder / "net.tflite", settings=settings)
    assert result.ok, result.error
    np.save(folder / "pixels.npy", pixels)
    script = Path(__file__).with_name("mediapipe_classifier.py")
    command = [os.environ["MEDIAPIPE_PYTHON"], script, folder / "net.tflite", folder / "pixels.npy"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0 and "failed to delegate" not in ran.stderr, ran.stderr
    return json.loads(ran.stdout)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_the_top_five_in_floats(tmp_path, source, pixels, logits, dtype):
    expected = [[LABELS[at] for at in np.argsort(-each)[:5]] for each in logits]
    assert mediapipe_labels(tmp_path, source, pixels, dtype) == expected


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_the_top_one_in_int8(tmp_path, source, pictures, pixels, logits, dtype):
    for file in sorted((pictures / "calibration").glob("*.npz"))[:32]:
        values = np.load(file)["input"][0].transpose(1, 2, 0) * STD + MEAN
        Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8)).save(
            tmp_path / f"{file.stem}.png"
        )
    settings = {"precision": "int8-full", "samples": str(tmp_path / "*.png")}
    labels = mediapipe_labels(tmp_path, source, pixels, dtype, **settings)
    ranked = np.sort(logits)
    clear = np.flatnonzero(ranked[:, -1] - ranked[:, -2] > CLEAR_LEAD)
    assert len(clear) >= 15
    assert [labels[at][0] for at in clear] == [LABELS[logits[at].argmax()] for at in clear]
