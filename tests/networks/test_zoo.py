"""torchvision's networks from both PyTorch exporters, against onnxruntime."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from poolbuild.jobs import ImageInput, SourceFile
from tests.support import apple
from tests.support.compiling import EVERY_TARGET, Artifact, assert_close, read, runtime
from tests.support.onnx_nets import run_onnxruntime

pytestmark = pytest.mark.zoo
ZOO = Path(os.environ.get("POOLBUILD_ZOO", ".work/zoo")).resolve()
EXPORTERS = ["legacy", "dynamo"]
NETWORKS = [
    "densenet121",
    "efficientnet_b0",
    "googlenet",
    "inception_v3",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "r3d_18",
    "resnet50",
    "s3d",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
]
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


@functools.cache
def sample(source):
    shape = read(source).inputs[0].node.shape
    feeds = {"input": np.random.default_rng(0).standard_normal(shape).astype("f")}
    return feeds, run_onnxruntime(source, feeds)["output"]


def pictures():
    """Stripes and rings in colour, on which a trained net has a clear first choice."""
    rows, columns = np.mgrid[:224, :224]
    for wave in (
        np.sin(columns / 4),
        np.sin(np.hypot(rows - 112, columns - 112) / 5),
        np.sin(rows / 9) * np.sin(columns / 9),
    ):
        yield np.rint(np.stack([wave > 0, wave * 0.4 + 0.5, rows / 224])[None] * 255).astype("f")


def normalised(pixels):
    return {
        "input": ((pixels - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))).astype("f")
    }


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_fp32_matches_onnxruntime(network, exporter, target, tmp_path, record_property):
    source = ZOO / exporter / f"{network}.onnx"
    feeds, expected = sample(source)
    actual = Artifact(source, target, tmp_path).run(feeds)["output"]
    record_property("error", float(np.abs(actual - expected).max() / np.abs(expected).max()))
    assert_close(actual, expected, 5e-4 if target in ("mlpackage", "mlmodel", "onnx") else 1e-3)


# OpenCV refuses a 3-D convolution that an addition follows.
@pytest.mark.parametrize("network", [name for name in NETWORKS if name != "r3d_18"])
def test_opencv_runs_the_onnx_file(network, tmp_path):
    source = ZOO / "legacy" / f"{network}.onnx"
    feeds, expected = sample(source)
    path = Artifact(source, "onnx", tmp_path).path
    actual = runtime("tests.support.opencv_onnx").run(path, feeds, ["output"])["output"]
    assert_close(actual, expected, 1e-3)


@pytest.mark.parametrize("network", NETWORKS)
def test_apple_reexports_the_package_unchanged(network, tmp_path):
    package = Artifact(
        ZOO / "legacy" / f"{network}.onnx", "mlpackage", tmp_path, precision="fp16"
    ).path
    apple.assert_apple_reexports_it_unchanged(package, tmp_path)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_fp16_resnet50_picks_the_same_class(exporter, tmp_path):
    source = ZOO / exporter / "resnet50.onnx"
    artifact = Artifact(source, "mlpackage", tmp_path, precision="fp16")
    for feeds in (sample(source)[0], *map(normalised, pictures())):
        assert (
            artifact.run(feeds)["output"].argmax()
            == run_onnxruntime(source, feeds)["output"].argmax()
        )


def resnet18_classifier(target, precision, folder):
    (folder / "labels.txt").write_text("".join(f"class {index}\n" for index in range(1000)))
    return Artifact(
        ZOO / "legacy/resnet18.onnx",
        target,
        folder,
        files={"labels": SourceFile(folder / "labels.txt", "labels.txt")},
        image_inputs=(("input", ImageInput("RGB", MEAN, STD)),),
        precision=precision,
    )


def ranking(scores):
    return np.argsort(-scores.ravel()).tolist()


@pytest.mark.parametrize(
    ("target", "precision"), [("mlpackage", "fp16"), ("mlpackage", "fp32"), ("mlmodel", "fp32")]
)
def test_resnet18_as_an_image_classifier_has_the_same_top_five(target, precision, tmp_path):
    artifact = resnet18_classifier(target, precision, tmp_path)
    for pixels in pictures():
        expected = run_onnxruntime(ZOO / "legacy/resnet18.onnx", normalised(pixels))["output"]
        assert ranking(artifact.run({"input": pixels})["output"])[:5] == ranking(expected)[:5]


@pytest.mark.parametrize("target", ["mlpackage", "tflite", "mnn"])
def test_resnet18_in_int8_is_small_and_has_the_same_top_class(target, tmp_path, record_property):
    full, small = (
        resnet18_classifier(target, precision, tmp_path) for precision in ("fp32", "int8")
    )
    share = sum(file.size for file in small.made.files) / sum(file.size for file in full.made.files)
    record_property("share", share)
    assert share <= 0.3
    for pixels in pictures():
        expected = run_onnxruntime(ZOO / "legacy/resnet18.onnx", normalised(pixels))["output"]
        assert small.run({"input": pixels})["output"].argmax() == expected.argmax()
