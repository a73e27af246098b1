"""Work is spared only where it could show nothing."""

import numpy as np
import pytest

from poolbuild.ir.graph import walk
from poolbuild.ir.running import evaluated, run_steps
from poolbuild.verify import reference
from poolbuild.verify.judge import effort
from poolbuild.verify.judge.bands import bands_of
from poolbuild.verify.runtimes.runtime_process import Runtime
from tests.support.compiling import Artifact, assert_close, read
from tests.support.onnx_nets import Net
from tests.support.verdicts import verdicts_of

PICTURE, TOKENS = (1, 16, 301, 299), (1, 1200, 256)


def conv(net, x, size=3, **attributes):
    return net.Conv(x, net.weights(16, 16 // attributes.get("group", 1), size, size), **attributes)


STEPS = {
    "a padded convolution": (PICTURE, lambda net, x: net.Relu(conv(net, x, pads=[1, 2, 0, 1]))),
    "strides": (PICTURE, lambda net, x: conv(net, x, 5, strides=[2, 2], pads=[2] * 4, group=4)),
    "a residual block": (
        PICTURE,
        lambda net, x: net.Add(
            x, conv(net, conv(net, x, pads=[2] * 4), dilations=[2, 2], pads=[1] * 4)
        ),
    ),
    "a gate": (PICTURE, lambda net, x: net.Mul(x, net.Sigmoid(net.GlobalAveragePool(x)))),
    "a signal": ((1, 16, 20000), lambda net, x: net.Conv(x, net.weights(16, 16, 7), pads=[3, 3])),
    "a product": (
        TOKENS,
        lambda net, x: net.Softmax(net.Erf(net.MatMul(x, net.weights(256, 256)))),
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_bands_hold_the_first_and_the_last_rows_of_the_whole_step(name, tmp_path):
    shape, layers = STEPS[name]
    layers(net := Net(), net.input(shape))
    graph = read(net.save(tmp_path)).graph()
    node, known = graph.outputs[0].node, {graph.inputs[0].node: net.feeds["x"]}
    whole, is_covered = run_steps(graph, [node], known, evaluated)[node], np.zeros(node.shape, bool)
    for band in bands_of(node, known):
        assert all(x.inputs or x.is_constant for x in walk([band.node], band.known.__contains__))
        rows = run_steps(graph, [band.node], band.known, reference.evaluated)[band.node]
        assert_close(rows, whole[band.place], 1e-5)
        is_covered[band.place] = True
    assert is_covered.flat[0] and is_covered.flat[-1] and is_covered.mean() < 0.25


def classifier(folder, name, target, precision, change=lambda weights: weights, **attributes):
    net = Net()
    weights = change(net.weights(16, 16, 3, 3))
    x = net.Conv(net.input(PICTURE), weights, name="first", **({"pads": [1] * 4} | attributes))
    net.GlobalAveragePool(net.Relu(conv(net, net.Relu(x))))
    return Artifact(net.save(folder, name=name), target, precision=precision)


def one_weight_negated(weights):
    weights.flat[np.abs(weights).argmax()] *= -1
    return weights


@pytest.mark.parametrize(("target", "precision"), [("mlpackage", "fp16"), ("tflite", "fp32")])
@pytest.mark.parametrize(
    "fault", [{"change": one_weight_negated}, {"pads": [2, 1, 0, 1]}], ids=["weight", "pads"]
)
def test_a_fault_that_an_average_hides_is_found_in_a_large_model(
    fault, target, precision, tmp_path, monkeypatch
):
    monkeypatch.setattr(effort, "_WORK_FOR_LAYERS", 0)
    right = classifier(tmp_path, "right", target, precision)
    wrong = classifier(tmp_path, "wrong", target, precision, **fault)
    right, wrong = verdicts_of([right, right], [right.path, wrong.path])
    assert (right.passed, wrong.passed, wrong.layer) == (True, False, "first")


def test_outputs_that_match_closely_spare_a_large_model_its_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "_WORK_FOR_LAYERS", 0)
    monkeypatch.setattr(effort, "_WORK_FOR_POOLS", 0)
    traced, trace = [], Runtime.trace
    monkeypatch.setattr(Runtime, "trace", lambda *given: traced.append(given) or trace(*given))
    net = Net()
    conv(net, net.Relu(conv(net, net.input((1, 16, 700, 700)))))
    assert Artifact(net.save(tmp_path), "tflite").verdict().passed and not traced
