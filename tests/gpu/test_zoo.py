"""torchvision's networks on the GPU."""

import shutil

import pytest

from tests.gpu.accelerator import assert_right_on_gpu
from tests.networks.test_zoo import NETWORKS, ZOO, sample
from tests.support.compiling import Artifact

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
