"""The verdict is on the saved bytes, run as an app runs them."""

import numpy as np
import pytest

from poolbuild.verify.judge import ration
from poolbuild.verify.runtimes.runtime_process import Runtime
from tests.support.compiling import Artifact, needs_runtime
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.verdicts import samples


def error_in_an_app(artifact, path, feeds):
    ((name, expected),) = run_onnxruntime(path, feeds).items()
    return np.abs(artifact.run(feeds)[name] - expected).max() / np.abs(expected).max()


def test_mnn_is_judged_with_winograd_convolution(tmp_path):
    net = Net()
    net.Conv(net.input((1, 64, 50, 50)), net.weights(64, 64, 3, 3))
    path = net.save(tmp_path)
    artifact = Artifact(path, "mnn", files=samples(tmp_path, net.feeds["x"]))
    verdict, error = artifact.verdict(), error_in_an_app(artifact, path, net.feeds)
    assert verdict.passed and verdict.error == pytest.approx(error, rel=0.2) and error > 3e-6


def product(folder, **options):
    net = Net()
    x = net.input((1, 4096), declared=["rows", 4096])
    net.MatMul(net.Abs(x), np.abs(net.weights(4096, 8)))
    path = net.save(folder)
    return Artifact(path, "aimodel", precision="fp16", **options), path, net.feeds


@needs_runtime("aimodel")
def test_core_ai_is_judged_with_its_own_sums(tmp_path):
    artifact, path, feeds = product(tmp_path)
    error = error_in_an_app(artifact, path, feeds)
    verdict = product(tmp_path, files=samples(tmp_path, feeds["x"]))[0].verdict()
    assert verdict.error == pytest.approx(error, rel=0.01)


@needs_runtime("aimodel")
def test_a_slow_runtime_still_runs_the_file_itself_once(tmp_path, monkeypatch):
    artifact, rows, run = product(tmp_path, sizes={"rows": "2..9"})[0], [], Runtime.run

    def noting(self, path, inputs, wanted):
        rows.extend(len(x) for x in inputs.values() if path == artifact.path)
        return run(self, path, inputs, wanted)

    monkeypatch.setattr(Runtime, "run", noting)
    monkeypatch.setattr(ration, "PRODUCTS", 0)
    verdict = artifact.verdict()
    assert verdict.passed and "only in a copy" in verdict.detail and rows == [2]


@pytest.mark.parametrize("target", ["mnn", "onnx", "tflite"])
def test_right_layers_cannot_excuse_what_the_file_itself_gives(target, tmp_path, monkeypatch):
    net = Net()
    net.Relu(net.Conv(net.input((1, 8, 20, 20)), net.weights(8, 8, 3, 3)))
    artifact, run = Artifact(net.save(tmp_path), target), Runtime.run

    def a_little_off(self, path, inputs, wanted):
        factor = 1.005 if path == artifact.path else 1
        return {name: x * np.float32(factor) for name, x in run(self, path, inputs, wanted).items()}

    assert artifact.verdict().passed
    monkeypatch.setattr(Runtime, "run", a_little_off)
    assert not artifact.verdict().passed
