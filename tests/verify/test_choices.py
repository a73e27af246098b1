"""Rounding may change what a model selects. A fault may not."""

import numpy as np
import pytest

from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints
from tests.support.verdicts import samples, verdicts_of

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


def keypoints(folder, name, lead):
    """The cells that equal their neighbourhood's maximum, once that is raised by `lead`."""
    net = Net()
    heat = net.Conv(net.input((1, 4, 64, 64)), net.weights(1, 4, 1, 1))
    highest = net.MaxPool(heat, kernel_shape=[31, 31], pads=[15] * 4, name="pool")
    net.Equal(heat, net.Mul(highest, lead) if lead else highest, name="peaks")
    return Artifact(net.save(folder, name=name), "mlpackage", precision="fp16")


def test_a_value_and_its_own_maximum_are_no_tie(tmp_path):
    """Losing every point changes one flag in a thousand, and no float by more than rounding."""
    right, wrong = keypoints(tmp_path, "right", None), keypoints(tmp_path, "wrong", 1.001)
    right, wrong = verdicts_of([right, right], [right.path, wrong.path])
    assert right.passed, right
    assert (wrong.passed, wrong.layer) == (False, "peaks")
    assert "whose values don't tie there" in wrong.detail


def test_what_follows_a_tie_is_still_compared(tmp_path):
    def top_rows(name, factor):
        net = Net()
        scores = net.MatMul(net.input((64, 64)), net.weights(64, 64))
        _, order = net.TopK(net.Reshape(scores, ints(-1)), ints(2000), outputs=2)
        net.Mul(net.Gather(net.input((4096, 2), "rows"), order), factor, name="scaled")
        return Artifact(net.save(tmp_path, name=name), "tflite", precision="fp16")

    right = top_rows("right", 3.0)
    close, wrong = top_rows("close", 3.003), top_rows("wrong", 3.3)
    close, wrong = verdicts_of([right, right], [close.path, wrong.path])
    assert close.passed and "rounding settles ties" in close.detail
    assert close.error == pytest.approx(1e-3, rel=0.5)
    assert (wrong.passed, wrong.layer) == (False, "scaled")


def test_an_exact_tie_has_one_right_outcome_in_single_precision(tmp_path):
    def rounding(name, layer):
        net = Net()
        layer(net, net.input((2000,)))
        files = samples(tmp_path, np.r_[0.5, np.arange(1999)])
        return Artifact(net.save(tmp_path, name=name), "onnx", files=files)

    to_even = rounding("even", lambda net, x: net.Round(x, name="whole"))
    upward = rounding("up", lambda net, x: net.Floor(net.Add(x, 0.5), name="whole"))
    right, wrong = verdicts_of([to_even, to_even], [to_even.path, upward.path])
    assert (right.passed, wrong.passed, wrong.layer) == (True, False, "whole")
