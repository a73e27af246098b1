"""The forecast of what leaves an accelerator, and the settings that serve one."""

import json

import numpy as np
import onnx
import pytest

from poolbuild.errors import ModelError
from tests.conformance.cases import CASES
from tests.support.compiling import EVERY_TARGET, Artifact, assert_outputs_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.workspace import Workspace

ENCODER = "edges/masked_attention_and_a_masked_mean"


def causes(artifact):
    return {x["layer"]: x["cause"] for x in artifact.made.contents["off_accelerator"]}


def with_a_norm_between(folder):
    net = Net()
    x = net.Relu(net.conv(net.input((1, 3, 8, 8)), 3, 4, 3, 3, name="first"))
    x = net.LRN(x, size=3, name="norm")
    for name in ("second", "third", "fourth"):
        x = net.Tanh(net.conv(x, 4, 4, 1, 1, name=name))
    return net.save(folder)


def test_a_layer_that_the_gpu_lacks_takes_the_shorter_side_with_it(tmp_path):
    found = causes(Artifact(with_a_norm_between(tmp_path), "tflite"))
    assert list(found) == ["first", "norm"]
    assert "longest stretch" in found["first"] and "LOCAL_RESPONSE_NORMALIZATION" in found["norm"]


@pytest.mark.parametrize("target", ["mlpackage", "aimodel"])
def test_the_neural_engine_is_expected_to_leave_fp32_steps(target, tmp_path):
    path = with_a_norm_between(tmp_path)
    assert list(causes(Artifact(path, target, precision="fp16"))) == ["norm"]
    assert "the precision is fp32" in causes(Artifact(path, target))["second"]


@pytest.mark.parametrize("target", ["tflite", "mlpackage"])
def test_a_required_accelerator_names_the_layer_and_the_cause(target, tmp_path):
    path = with_a_norm_between(tmp_path)
    with pytest.raises(ModelError, match=r"'norm'.*accelerator is required.*\n?.*optional"):
        Artifact(path, target, precision="fp16", accelerator="required")


def test_an_encoder_is_whole_on_the_gpu_once_its_ports_are_int32(tmp_path):
    path = CASES[ENCODER](tmp_path).path
    with pytest.raises(ModelError, match='integer-ports = "int32"'):
        Artifact(path, "tflite", accelerator="required")
    whole = Artifact(path, "tflite", accelerator="required", integer_ports="int32")
    assert causes(whole) == {} and not whole.made.warnings


@pytest.mark.parametrize(("steps", "accelerator", "is_whole"), [
    (16, "optional", True), (17, "optional", False), (64, "required", True)
])  # fmt: skip
def test_a_short_sequence_is_written_out_for_the_gpu(steps, accelerator, is_whole, tmp_path):
    net = Net()
    weights = (net.weights(2, 12, 4) for _ in range(2))
    net.GRU(net.input((steps, 1, 4)), *weights, hidden_size=4, direction="bidirectional")
    artifact = Artifact(path := net.save(tmp_path), "tflite", accelerator=accelerator)
    assert (not causes(artifact)) == is_whole == ("WHILE" not in artifact.made.contents["ops"])
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds))


@pytest.mark.parametrize(
    ("precision", "is_kept"), [("fp32", True), ("fp16", True), ("int8", False)]
)
def test_keep_fp32_leaves_a_layer_to_the_cpu_unless_it_is_about_weights(
    precision, is_kept, tmp_path
):
    net = Net()
    net.conv(net.Relu(net.conv(net.input((1, 3, 8, 8)), 3, 4, 3, 3)), 4, 4, 1, 1, name="head")
    artifact = Artifact(net.save(tmp_path), "tflite", precision=precision, keep_fp32=("head",))
    assert causes(artifact).get("head") == ("keep-fp32 names it" if is_kept else None)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_integer_ports(target, tmp_path):
    net = Net()
    ids = net.input((2, 3), "ids", np.array([[0, 4, -1], [2, 2, 1]]))
    net.ArgMax(net.Gather(net.noise(5, 4), ids), axis=2, outputs=["best"])
    artifact = Artifact(path := net.save(tmp_path), target, integer_ports="int32")
    ports = artifact.made.contents["ports"]
    assert [x["dtype"] for x in (*ports["inputs"], *ports["outputs"])] == ["int32"] * 2
    assert not [x for x in artifact.made.warnings if "int64" in x]
    found = artifact.run({"ids": net.feeds["ids"].astype("i4")})
    assert_outputs_close(found, run_onnxruntime(path, net.feeds), 0)


@pytest.mark.parametrize("target", ["onnx", "tflite", "aimodel"])
def test_an_output_that_outgrows_int32_is_refused(target, tmp_path):
    net = Net()
    net.Mul(net.input((2,), value=np.array([1, 2])), np.int64(2**31))
    with pytest.raises(ModelError, match=r'beyond the 32 bits.*\n.*integer-ports = "source"'):
        Artifact(net.save(tmp_path), target, integer_ports="int32")


def test_the_manifest_inspect_and_the_report_give_the_forecast(tmp_path):
    project = Workspace(tmp_path / "project")
    project.write("models/net.onnx", onnx.load(with_a_norm_between(tmp_path)).SerializeToString())
    project.configure('targets = ["tflite", "mlpackage", "onnx"]')
    project.build()
    manifest = json.loads((project.output / "net.manifest.json").read_text())
    entries = {x["target"]: x for x in manifest["artifacts"]}
    assert {target: x["requires"] for target, x in entries.items()} == {
        "mlpackage": "iOS15",
        "onnx": "ONNX opset 19",
        "tflite": "TensorFlow Lite 1.14.0",
    }
    assert [x["layer"] for x in entries["tflite"]["off_accelerator"]] == ["first", "norm"]
    shown = project.poolbuild("inspect", "models/net.onnx").stdout
    assert "forecast to leave the GPU:\n" in shown and "    norm: the GPU has no LOCAL" in shown
    assert "forecast to leave the Neural Engine:\n    norm: it is in fp32" in shown
    project.poolbuild("report")
    (page,) = project.output.glob("*.html")
    assert "Off the GPU (forecast)" in page.read_text()
