"""Models that are quantised already: by hand, by onnxruntime's quantiser, and as published."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.compiling import EVERY_TARGET, Artifact, assert_close, assert_outputs_close
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.model_cases import model_case, recorded
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import (
    NETS,
    QUANTIZED_TARGETS,
    encoder,
    quantized_by_onnxruntime,
    resnet,
    save_samples,
    tflite_ops,
)
from tests.support.verdicts import verdicts_of

KWS = CORPUS / "apps/kws-qdq"


def float_ops(path):
    """Those of a .tflite that take or give floats."""
    return sorted(op for op, *types in tflite_ops(path).elements() if "float" in str(types))


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("name", ["dequantised-weights", "qdq-convolution"])
def test_the_reported_cases(name, target, tmp_path):
    case = model_case(name)
    artifact = Artifact(case.path, target, tmp_path, precision=None)
    assert_outputs_close(artifact.run(case.inputs), case.outputs, 1e-2)


@pytest.mark.parametrize(
    ("name", "form", "options"),
    [
        ("resnet", "QDQ", {"per_channel": True}),
        ("resnet", "QOperator", {"signed": False}),
        ("resnet", "dynamic", {"signed": False}),
        ("mobilenet", "QDQ", {"signed": False}),
        ("mobilenet", "QOperator", {"per_channel": True}),
        ("unet", "QDQ", {"per_channel": True}),
        ("unet", "QOperator", {"signed": False}),
        ("encoder", "QDQ", {}),
        ("encoder", "dynamic", {"per_channel": True}),
        ("recurrent", "dynamic", {}),
    ],
    ids=str,
)
def test_what_onnxruntime_quantises_verifies(name, form, options, tmp_path):
    net = NETS[name]()
    path = quantized_by_onnxruntime(net, tmp_path, form, **options)
    files = save_samples(net, tmp_path / "samples", 2)
    artifacts = [Artifact(path, t, precision=None, files=files) for t in QUANTIZED_TARGETS]
    for artifact, verdict in zip(artifacts, verdicts_of(artifacts), strict=True):
        assert verdict.passed and verdict.cosine > 0.999, (artifact.target, verdict)
        assert verdict.source_runtime.startswith("onnxruntime")
    assert artifacts[0].made.precision == ("int8-dynamic" if form == "dynamic" else "int8-full")


@pytest.mark.parametrize("signed", [True, False])
def test_integer_sources_run_in_integer_kernels(signed, tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input((1, 8, 9, 9)), 8, 16, 3, 3))
    net.conv(net.Add(x, net.conv(x, 16, 16, 1, 1)), 16, 4, 3, 3)
    path = quantized_by_onnxruntime(net, tmp_path, "QDQ", signed=signed)
    assert float_ops(Artifact(path, "tflite", precision=None).path) == ["DEQUANTIZE", "QUANTIZE"]


def test_a_dynamic_source_keeps_its_levels_in_a_hybrid_kernel(tmp_path):
    path = quantized_by_onnxruntime(encoder(), tmp_path, "dynamic")
    artifact = Artifact(path, "tflite", precision=None)
    kinds = {types for op, types, _ in tflite_ops(artifact.path) if op == "FULLY_CONNECTED"}
    assert kinds == {"float32 int8 float32"}
    arrays = map(numpy_helper.to_array, onnx.load(path).graph.initializer)
    matrices = [x for x in arrays if x.dtype == np.int8 and x.ndim == 2]
    assert len(matrices) >= 5
    assert all(x.T.tobytes() in artifact.path.read_bytes() for x in matrices)


@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_four_bit_blocks(target, has_zero_points, tmp_path):
    net = Net(opset=21)
    levels = net.random.integers(0, 256, (48, 2, 16), np.uint8)
    zeros = [net.random.integers(0, 256, 48, np.uint8)] if has_zero_points else []
    scales = (net.noise(96) / 64).astype("e").astype("f")
    sizes = {"K": 64, "N": 48, "bits": 4, "block_size": 32}
    net.MatMulNBits(net.input((3, 64)), levels, scales, *zeros, domain="com.microsoft", **sizes)
    path = net.save(tmp_path)
    artifact = Artifact(path, target, precision=None)
    assert artifact.made.precision == "int4"
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), 2e-2)


def test_asking_for_floats_gives_the_weights_that_the_levels_stand_for(project):
    source = quantized_by_onnxruntime(resnet(), project.root, "dynamic", signed=False)
    project.write("models/net.onnx", source.read_bytes())
    found = {}
    for setting in ("", 'precision = "fp32"', 'keep-fp32 = ["first*"]'):
        project.configure(f'targets = ["tflite"]\n{setting}')
        assert project.build().ok
        (entry,) = project.manifest("net")["artifacts"]
        found[setting[:4]] = entry["precision"], entry["bytes"]
    assert [precision for precision, _ in found.values()] == [
        "int8-dynamic",
        "fp32",
        "int8-dynamic",
    ]
    assert found[""][1] + 20_000 < found["keep"][1] < found["prec"][1] - 20_000


@needs_corpus
@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
def test_a_published_keyword_spotter(target, tmp_path):
    (path,), (inputs, outputs) = KWS.glob("*.onnx"), recorded(KWS / "io.npz")
    artifact = Artifact(path, target, tmp_path, precision=None)
    for name, value in artifact.run(inputs).items():
        assert_close(value, outputs[name], 2e-2)
    assert artifact.verdict().passed
    if target == "tflite":
        assert set(float_ops(artifact.path)) <= {"QUANTIZE", "DEQUANTIZE"}
        assert len(float_ops(artifact.path)) <= 2
