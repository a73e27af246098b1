"""The op catalogue in half precision, and in ONNX's checker. `tests/conformance` has it in fp32."""

import math

import numpy as np
import pytest

from poolbuild.errors import ModelError
from tests.support.compiling import (
    EVERY_TARGET,
    RUNNABLE_TARGETS,
    Artifact,
    assert_outputs_close,
)
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import CATALOGUE, write


@pytest.mark.parametrize("name", CATALOGUE)
@pytest.mark.parametrize(
    "target", [t for t in RUNNABLE_TARGETS if t not in ("mnn", "tflite", "circle")]
)
def test_artifact_in_half_precision(target, name, tmp_path):
    path, feeds = write(name, tmp_path)
    results = Artifact(path, target, precision="fp16").run(feeds)
    assert_outputs_close(results, run_onnxruntime(path, feeds), 1e-2)


@pytest.mark.parametrize("name", CATALOGUE)
def test_onnx_artifact_passes_the_full_checker(name, tmp_path):
    import onnx

    path, _ = write(name, tmp_path)
    model = onnx.load(Artifact(path, "onnx").path)
    onnx.checker.check_model(model, full_check=True)
    assert not {a.name for n in model.graph.node for a in n.attribute} & {"auto_pad", "ceil_mode"}


@pytest.mark.parametrize("gain", [0, 1e-4, 1000])
def test_norms_that_are_written_out_survive_half_precision(gain, tmp_path):
    net = Net(opset=13)
    x = net.input((1, 8, 3, 3), value=net.noise(1, 8, 3, 3) * np.float32(gain))
    variance = net.ReduceMean(net.Pow(x, 2.0), axes=[1])
    energy = net.Max(net.ReduceSum(net.Mul(x, x), np.array([1])), 1e-12)
    cubes = net.GlobalAveragePool(net.Pow(net.Abs(x), 3.0))
    path = net.save(
        tmp_path,
        net.Div(x, net.Sqrt(net.Add(variance, 1e-3))),
        net.Mul(x, net.Reciprocal(net.Sqrt(energy))),
        net.Pow(cubes, 1 / 3),
    )
    results = Artifact(path, "mlpackage", precision="fp16").run(net.feeds)
    assert_outputs_close(results, run_onnxruntime(path, net.feeds), 1e-2)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_erfc_of_tf2onnx(target, tmp_path):
    net = Net()
    y = net.Erfc(net.input((2, 9)))
    results = Artifact(net.save(tmp_path), target).run(net.feeds)
    assert_outputs_close(results, {y: np.vectorize(math.erfc)(net.feeds["x"])})


@pytest.mark.parametrize("op", ["Add", "Mul"])
@pytest.mark.parametrize("target", ["mlpackage", "mnn", "tflite"])
def test_arithmetic_with_an_empty_constant_is_refused(target, op, tmp_path):
    net = Net()
    y = getattr(net, op)(net.input((1, 1)), np.zeros((1, 0), "f"))
    with pytest.raises(ModelError, match="an empty tensor"):
        Artifact(net.save(tmp_path, y), target, precision="fp16")
