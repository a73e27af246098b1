"""Functions, states, and constants that are stored once however many blocks read them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from poolbuild.compiler.drafts import draft_artifact
from poolbuild.compiler.saving import save_all
from poolbuild.errors import ModelError
from poolbuild.ir.compose import floats, linear, reduce
from poolbuild.ir.graph import Graph, Port, between_layers
from poolbuild.ir.nodes import placeholder
from poolbuild.ir.program import Program, State
from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, assert_close, options_of
from tests.support.onnx_nets import Net, run_onnxruntime

MEGABYTE = 2**20


def size_of(artifact):
    return sum(file.size for file in artifact.made.files)


def product(net, x, name):
    return net.MatMul(x, name)


def convolution(net, x, name):
    return net.Conv(x, name)


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.parametrize(("precision", "share"), [("fp32", 1), ("fp16", 0.5), ("int8", 0.25)])
@pytest.mark.parametrize("layer", [product, convolution])
@pytest.mark.parametrize("is_copied", [False, True])
def test_weights_that_two_branches_read_are_stored_once(
    target, precision, share, layer, is_copied, tmp_path
):
    net, more = Net(), (1, 1) if layer is convolution else ()
    x, weights = net.input((1, 512, *more)), net.weights(512, 512, *more)
    first = net.Identity(weights)
    second = net.Identity(weights.copy()) if is_copied else first
    then = net.body(lambda: [net.Mul(layer(net, x, first), 3.0)])
    otherwise = net.body(lambda: [net.Relu(layer(net, net.Tanh(x), second))])
    y = net.If(net.input((), "flag", np.array(True)), then_branch=then, else_branch=otherwise)
    artifact = Artifact(path := net.save(tmp_path, y), target, precision=precision)
    assert size_of(artifact) < 1.1 * share * MEGABYTE
    for flag in (True, False):
        feeds = net.feeds | {"flag": np.array(flag)}
        tolerance = 1e-4 if precision == "fp32" else 3e-2
        assert_close(artifact.run(feeds)[y], run_onnxruntime(path, feeds)[y], tolerance)


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_tied_table_is_stored_once_where_its_layer_is_dynamic(target, tmp_path):
    net = Net()
    table, ids = net.weights(4096, 256), net.input((1, 5), "ids", np.array([[0, 9, 4095, 7, 7]]))
    y = net.MatMul(net.Tanh(net.Gather(table, ids)), table.T.copy())
    artifact = Artifact(path := net.save(tmp_path, y), target, precision="int8-dynamic")
    assert size_of(artifact) < 1.2 * MEGABYTE
    assert_close(artifact.run(net.feeds)[y], run_onnxruntime(path, net.feeds)[y], 3e-2)


def test_tflite_signatures_share_their_scales_and_biases(tmp_path):
    net = Net()
    net.MatMul(net.input((1, 32), declared=["rows", 32]), net.weights(32, 4096))
    path = net.save(tmp_path)
    one, four = (
        size_of(Artifact(path, "tflite", precision="int8-dynamic", sizes={"rows": rows}))
        for rows in (1, [1, 2, 3, 4])
    )
    assert four < 1.02 * one


def accumulator(weights, fed="total"):
    """Two functions that add products with the same weights to one total."""

    functions = {}
    for name, rows in (("main", 1), ("pair", 2)):
        x, total = placeholder((rows, 512)), placeholder((1, 512))
        new = between_layers(total + reduce("sum", linear(x, floats(weights)), [0]))
        functions[name] = Graph([Port("x", x), Port("total", total)], [Port("new_total", new)])
    return Program(functions, (State(fed, "new_total"),))


def test_functions_share_their_weights_and_their_state(tmp_path):
    net = Net()
    weights, rows = net.weights(512, 512), net.noise(3, 512)
    draft = draft_artifact(accumulator(weights), "tflite", options_of(rename={"total": "sum"}))
    assert draft.lowered.program.states == (State("sum", "new_total"),)
    save_all([(draft, path := tmp_path / "sums.tflite")], 1)
    assert path.stat().st_size < 1.1 * MEGABYTE
    interpreter, total = Interpreter(str(path)), np.zeros((1, 512), "f")
    for name, x in (("pair", rows[:2]), ("serving_default", rows[2:])):
        total = interpreter.get_signature_runner(name)(x=x, sum=total)["new_total"]
    assert_close(total, (rows @ weights.T).sum(0, keepdims=True))


def test_a_state_has_one_shape():
    program = accumulator(Net().weights(512, 512), "x")
    with pytest.raises(ModelError, match="'new_total' can't feed the input 'x'"):
        draft_artifact(program, "tflite", options_of())


def test_a_format_with_one_function_refuses_two():
    with pytest.raises(ModelError, match="mnn holds only one function"):
        draft_artifact(accumulator(Net().weights(512, 512)), "mnn", options_of())
