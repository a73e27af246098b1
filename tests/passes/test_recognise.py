"""Patterns, composite ops, common subexpressions and tuples."""

import math

import numpy as np
import pytest

from poolbuild.ir import compose
from poolbuild.ir.nodes import placeholder
from poolbuild.ir.running import run_graph
from poolbuild.passes.recognise import recognise
from poolbuild.passes.recognise.patterns import call, match, named
from tests.support.compiling import Artifact, assert_outputs_close, read
from tests.support.norm_spellings import LAYER_NORMS, RMS_NORMS
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints
from tests.support.passes import simplify


def op_names(net, folder, *outputs):
    """The ops that are left, once the graph is shown to compute what the source does."""
    path = net.save(folder, *outputs)
    graph = recognise(simplify(read(path).graph()))
    assert_outputs_close(run_graph(graph, net.feeds), run_onnxruntime(path, net.feeds))
    return [node.op.name for node in graph.nodes if node.inputs]


def test_sums_and_products_match_in_any_order_and_differences_do_not():
    a, b = placeholder((3,)), placeholder((3,))
    x, y = named("x"), named("y")
    tanh = compose.unary("tanh", b)
    for node in (a * tanh * 2, tanh * (a * 2), a.operand(2) * tanh * a):
        assert match(x * call("tanh", y) * 2, node) == {"x": a, "y": b}
    assert match(x * call("tanh", y) * 2, a * tanh * 3) is None
    assert match(x * call("tanh", x), a * tanh) is None
    assert match(x - call("tanh", y), tanh - a) is None


@pytest.mark.parametrize(
    "spelling",
    [
        lambda net, x, one_plus_erf: net.Mul(net.Mul(x, one_plus_erf), 0.5),
        lambda net, x, one_plus_erf: net.Mul(net.Mul(0.5, x), one_plus_erf),
        lambda net, x, one_plus_erf: net.Mul(x, net.Mul(one_plus_erf, 0.5)),
        lambda net, x, one_plus_erf: net.Mul(net.Div(one_plus_erf, 2.0), x),
    ],
)
@pytest.mark.parametrize("divides", [True, False])
def test_a_gelu_is_one_op_however_it_is_spelt(divides, spelling, tmp_path):
    net = Net()
    x = net.input((2, 8))
    scaled = net.Div(x, math.sqrt(2)) if divides else net.Mul(math.sqrt(0.5), x)
    spelling(net, x, net.Add(1.0, net.Erf(scaled)))
    assert op_names(net, tmp_path) == ["gelu"]


def test_a_global_response_norm_multiplies_its_input_once(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 3, 5, 5)), net.weights(4, 3, 1, 1))
    length = net.ReduceL2(x, ints(2, 3))
    gain = net.Div(length, net.Add(net.ReduceMean(length, ints(1)), 1e-6))
    net.Add(x, net.Add(net.noise(1, 4, 1, 1), net.Mul(net.noise(1, 4, 1, 1), net.Mul(x, gain))))
    assert op_names(net, tmp_path)[-4:] == ["mul", "add", "mul", "add"]


def test_what_only_looks_like_a_gelu_is_left(tmp_path):
    net = Net()
    x = net.input((2, 8))
    net.Mul(net.Mul(x, net.Add(1.0, net.Erf(net.Div(x, 1.42)))), 0.5)
    assert "gelu" not in op_names(net, tmp_path)


def test_a_step_inside_a_pattern_stays_if_it_is_an_output(tmp_path):
    net = Net()
    x = net.input((2, 8))
    gate = net.Sigmoid(x)
    assert op_names(net, tmp_path, gate, net.Mul(gate, x)) == ["sigmoid", "silu"]


def test_common_steps_are_computed_once(tmp_path):
    net = Net()
    x = net.input((2, 8))
    twins = [net.Tanh(net.Sub(x, 3.0)) for _ in range(2)]
    net.Concat(*twins, net.Sub(3.0, x), net.Sub(x, 4.0), axis=0)
    assert op_names(net, tmp_path) == ["sub", "tanh", "sub", "sub", "concat"]


def test_a_tuple_leaves_no_trace(tmp_path):
    net = Net()
    parts = net.SplitToSequence(net.input((3, 8)))
    net.Sub(net.SequenceAt(parts, 0), net.SequenceAt(parts, -1))
    assert op_names(net, tmp_path) == ["slice", "slice", "sub"]


def test_the_graph_is_printed_after_each_pass_on_request(tmp_path, monkeypatch, capsys):
    net = Net()
    x = net.input((2, 8))
    net.Mul(x, net.Sigmoid(x), name="gate")
    path = net.save(tmp_path)
    Artifact(path, "tflite")
    assert not capsys.readouterr().err
    monkeypatch.setenv("POOLBUILD_DEBUG", "passes")
    Artifact(path, "tflite")
    stages = dict(part.split("\n", 1) for part in capsys.readouterr().err.split("=== ")[1:])
    assert "sigmoid" in stages["source: at the start"]
    assert "silu" in stages["source: after finding composite ops"]
    assert "sigmoid" in stages["tflite: after lowering"]


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("spelling", LAYER_NORMS + RMS_NORMS)
def test_a_norm_is_one_op_however_it_is_spelt(spelling, axis, tmp_path):
    net = Net()
    # With two cells the variance can be tiny, where the spellings round differently.
    x = net.input((2, 6, 8), value=net.noise(2, 6, 8) + np.float32([[[4]], [[-4]]]))
    spelling(net, net.Add(x, 1.0), axis)
    _, norm, *rest = op_names(net, tmp_path)
    assert norm == ("standardize" if spelling in LAYER_NORMS else "rms_norm")
    assert rest in ([], ["mul"], ["mul", "add"])


@pytest.mark.parametrize(
    "fault", ["other axis", "other tensor", "mean turned", "half the mean", "epsilon outside"]
)
def test_what_only_looks_like_a_layer_norm_is_left(fault, tmp_path):
    net = Net()
    x, other = net.input((4, 4)), net.input((4, 4), "other")
    mean = net.ReduceMean(other if fault == "other tensor" else x, ints(1))
    mean = net.Reshape(mean, ints(1, 4)) if fault == "mean turned" else mean
    centred = net.Sub(x, net.Mul(mean, 0.5) if fault == "half the mean" else mean)
    variance = net.ReduceMean(net.Mul(centred, centred), ints(int(fault != "other axis")))
    if fault == "epsilon outside":
        net.Div(centred, net.Add(net.Sqrt(variance), 0.1))
    else:
        net.Div(centred, net.Sqrt(net.Add(variance, 0.1)))
    assert "standardize" not in op_names(net, tmp_path)
