"""Rounding may change what a model selects. A fault may not."""

import numpy as np
import pytest

from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints
from tests.support.verdicts import verdicts_of

in_half_precision = pytest.mark.parametrize("target", ["mlpackage", "tflite", "mnn"])


def picker(folder, target, name, gain=1.0, threshold=0.0):
    """So many scores lie so close that weights in fp16 always put some in another order."""
    net = Net()
    scores = net.MatMul(net.input((64, 64)), net.weights(64, 64) * np.float32(gain), name="scores")
    flat = net.Reshape(scores, ints(-1))
    _, order = net.TopK(flat, ints(2000), outputs=2)
    found = net.NonZero(net.Greater(flat, threshold, name="threshold"))
    return Artifact(net.save(folder, order, found, name=name), target, precision="fp16")


@in_half_precision
def test_near_ties_are_no_failure_and_the_verdict_says_so(target, tmp_path):
    verdict = picker(tmp_path, target, "right").verdict()
    assert verdict.passed, verdict
    assert "rounding settles ties" in verdict.detail


@in_half_precision
@pytest.mark.parametrize("fault", [{"gain": 1.05}, {"threshold": 0.05}], ids=str)
def test_a_fault_before_or_in_a_choice_fails(fault, target, tmp_path):
    right, wrong = picker(tmp_path, target, "right"), picker(tmp_path, target, "wrong", **fault)
    (verdict,) = verdicts_of([right], [wrong.path])
    assert not verdict.passed, verdict
