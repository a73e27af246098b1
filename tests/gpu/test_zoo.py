"""torchvision's networks and published transformers on the GPU."""

import shutil

import numpy as np
import pytest

from poolbuild.verify.runtimes import litert_gpu
from tests.gpu.accelerator import assert_right_on_gpu
from tests.networks.test_transformers import FOLDER, recorded_inputs, sentence
from tests.networks.test_zoo import NETWORKS, ZOO, sample
from tests.support.compiling import Artifact
from tests.support.onnx_nets import run_onnxruntime

pytestmark = [pytest.mark.gpu, pytest.mark.zoo]
VIDEO_NETWORKS = ("r3d_18", "s3d")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("network", [*NETWORKS, "lraspp_mobilenet_v3_large", "resnet18"])
def test_a_network_is_right_and_runs_whole(network, precision, tmp_path):
    source = ZOO / "legacy" / f"{network}.onnx"
    feeds, output = sample(source)
    artifact = Artifact(source, "tflite", tmp_path, precision=precision)
    # Narrow weights change the answer, so the judge is then the same file on the CPU.
    expected = {"output": output} if precision == "fp32" else artifact.run(feeds)
    declined = assert_right_on_gpu(artifact, feeds, expected, tolerance=1e-3)
    # The GPU holds no tensor of five axes, so the CPU reshapes a video as it comes in.
    # LiteRT then also lists the DEQUANTIZE of fp16 weights, which it does once, as it loads them.
    at_the_port = ["DEQUANTIZE", "RESHAPE"] if precision == "fp16" else ["RESHAPE"]
    assert declined == (at_the_port if network in VIDEO_NETWORKS else [])
    shutil.rmtree(tmp_path)


# Of the outputs' root mean square. The GPU adds up each product in half precision.
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("minilm", 1e-2),
        ("distilbert", 1e-2),
        ("dinov2", 2e-2),
        ("whisper_encoder", 3e-2),
        ("detr", 4e-2),
        ("whisper_decoder", 2e-2),
        ("smollm2", 1e-2),
    ],
)
def test_a_transformer_is_right_in_half_precision_and_runs_whole(name, tolerance, tmp_path):
    path = FOLDER / "legacy" / f"{name}.onnx"
    feeds = sentence(path, 32, 20) if name in ("minilm", "distilbert") else recorded_inputs(path)
    shapes = {port: value.shape for port, value in feeds.items()}
    artifact = Artifact(path, "tflite", tmp_path, shapes=shapes, integer_ports="int32")
    expected = run_onnxruntime(path, feeds)
    outcome = litert_gpu.accelerated(artifact.path, feeds, list(expected), in_fp32=False)
    for port, value in expected.items():
        assert np.linalg.norm(outcome.tensors[port] - value) < tolerance * np.linalg.norm(value)
    # The angles of rotary positions need fp32.
    assert ("SIN" in outcome.declined) if name == "smollm2" else not outcome.declined
    shutil.rmtree(tmp_path)
