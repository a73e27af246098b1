"""What `verify` does on a Mac whose coremltools has no native module for its Python."""

import sys

import pytest

from poolbuild.verify.runtimes import coreml
from tests.support.compiling import Artifact, assert_close
from tests.support.onnx_nets import Net


@pytest.fixture
def mac_without_the_runtime(monkeypatch):
    coreml.has_apples_runtime.cache_clear()
    monkeypatch.setattr(coreml, "sys", type("Mac", (), {"platform": "darwin"}))
    monkeypatch.setitem(sys.modules, "coremltools.libcoremlpython", None)
    yield
    coreml.has_apples_runtime.cache_clear()


def test_it_falls_back_to_the_evaluator_and_says_so(tmp_path, mac_without_the_runtime):
    net = Net()
    net.Relu(net.input([2, 3]))
    artifact = Artifact(net.save(tmp_path), "mlpackage")
    [output] = coreml.run(artifact.path, net.feeds, list(artifact.made.outputs.values())).values()
    assert_close(output, net.feeds["x"].clip(0))
    assert "not Apple's runtime, which coremltools can't reach from this Python" in coreml.name()
