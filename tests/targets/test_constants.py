"""The setting `constants`, which fixes inputs to values."""

import re

import numpy as np
import onnx
import pytest

from poolbuild.errors import ModelError, UsageError
from poolbuild.project.settings import parse_table
from tests.support.caffe_nets import input_layer, layer
from tests.support.compiling import EVERY_TARGET, Artifact, assert_outputs_close, read
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.workspace import statuses

VALUES = {"ratio": [0.5], "rate": 16000, "gains": 2}


def matting():
    """Its inputs decide a size, a branch and a factor."""
    net = Net()
    x, ratio = net.input((1, 3, 8, 8)), net.input((1,), "ratio", np.full(1, 0.5, "f"))
    rate = net.input((), "rate", np.array(16000))
    gains = net.input((3, 1, 1), "gains", np.full((3, 1, 1), 2, "f"))
    small = net.Resize(x, None, net.Concat([1.0, 1.0], ratio, ratio, axis=0), mode="linear")
    taken, other = net.body(lambda: [net.Mul(small, gains)]), net.body(lambda: [net.Neg(small)])
    return net, net.If(net.Equal(rate, 16000), then_branch=taken, else_branch=other)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_they_leave_the_ports_and_what_follows_folds(target, tmp_path):
    net, y = matting()
    artifact = Artifact(path := net.save(tmp_path, y), target, constants=VALUES)
    assert list(artifact.made.inputs) == ["x"]
    assert artifact.description.sections["outputs"][0]["shape"] == [1, 3, 4, 4]
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds))


def test_verify_feeds_them_to_the_source(tmp_path):
    net, y = matting()
    verdict = Artifact(net.save(tmp_path, y), "onnx", constants=VALUES).verdict()
    assert verdict.passed and verdict.source_runtime.startswith("onnxruntime")


def test_the_offer_can_be_pasted_and_a_new_value_builds_again(project):
    net, y = matting()
    onnx.save(net.model(y), project.root / "models/net.onnx")
    project.configure(targets := 'targets = ["circle"]\n')
    offered = re.split(r"add to .*:\n", project.build().models[0].error)[1]
    assert offered.split("\n")[-1].strip() == "constants = { rate = 1, ratio = [1.0] }"
    for ratio, size in (("1.0", 8), ("0.25", 2)):
        project.configure(targets + offered.replace("1.0", ratio))
        assert statuses(project.build()) == {"net": "built"}
        manifest = project.manifest("net")
        assert [port["name"] for port in manifest["inputs"]] == ["x", "gains"]
        assert manifest["outputs"][0]["shape"] == [1, 3, size, size]
        assert manifest["settings"]["constants"] == {"rate": 1, "ratio": [float(ratio)]}


def test_a_caffe_input_can_be_fixed(tmp_path):
    path = tmp_path / "net.prototxt"
    path.write_text(input_layer("x", 1, 2) + input_layer("y", 1, 2) + layer("Eltwise", "x y", "z"))
    artifact = Artifact(path, "onnx", constants={"y": [[1, 2]]})
    assert artifact.run({"x": np.ones((1, 2), "f")})["z"].tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"ration": [1]}, "did you mean 'ratio'"),
        ({"ratio": [1, 2]}, r"gives 'ratio' the shape \[2\], and it has \[1\]"),
        ({"rate": 0.5}, "gives 'rate' the value 0.5, and it takes int64"),
        ({"ratio": [1e39]}, "it takes float32"),
    ],
)
def test_a_value_that_doesnt_suit_the_model_is_refused(constants, message, tmp_path):
    net, y = matting()
    with pytest.raises(ModelError, match=message):
        read(net.save(tmp_path, y), constants=constants)


@pytest.mark.parametrize(
    "value", [3, {"a": "1"}, {"a": [[1], [1, 2]]}, {"a": {"b": 1}}, {"a": np.nan}]
)
def test_only_numbers_in_even_rows_are_taken(value):
    with pytest.raises(UsageError, match=r"constants: .*expected"):
        parse_table({"constants": value}, "model")
