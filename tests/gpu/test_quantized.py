"""Quantised files on the GPU, which computes in floats and rounds where the file says."""

import pytest

from tests.gpu.accelerator import assert_right_on_gpu
from tests.quantized.test_pools import GRIDS, levels, pools
from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import NETS, quantized_by_onnxruntime, save_samples

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["int4", "int8-dynamic", "int8-full"])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "unet", "encoder"])
def test_a_precision_gives_what_it_gives_on_the_cpu(name, precision, tmp_path):
    net = NETS[name]()
    files = save_samples(net, tmp_path / "samples")
    artifact = Artifact(net.save(tmp_path), "tflite", precision=precision, files=files)
    assert_right_on_gpu(artifact, net.feeds, artifact.run(net.feeds), tolerance=0.06)


@pytest.mark.parametrize("form", ["QDQ", "dynamic"])
def test_a_source_with_unsigned_weights(form, tmp_path):
    net = NETS["resnet"]()
    path = quantized_by_onnxruntime(net, tmp_path, form, signed=False)
    expected = run_onnxruntime(path, net.feeds)
    assert_right_on_gpu(
        Artifact(path, "tflite", precision=None), net.feeds, expected, tolerance=0.03
    )


@pytest.mark.parametrize("grids", GRIDS.values(), ids=GRIDS)
def test_pools(grids, tmp_path):
    net, (before, after) = Net(), grids
    x = net.DequantizeLinear(levels(net, before), *before)
    rounded = [net.DequantizeLinear(net.QuantizeLinear(y, *after), *after) for y in pools(net, x)]
    path = net.save(tmp_path, *rounded)
    expected = run_onnxruntime(path, net.feeds)
    artifact = Artifact(path, "tflite", precision=None)
    assert_right_on_gpu(artifact, net.feeds, expected, tolerance=0.06)
