"""If, Loop and Scan in every target's runtime, against onnxruntime."""

import numpy as np
import pytest

from poolbuild.errors import ModelError
from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, read
from tests.support.matching import assert_matches, everywhere
from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints
from tests.support.verdicts import verdicts_of


def branches(net, condition, then, otherwise, outputs=1):
    return net.If(
        condition, then_branch=net.body(then), else_branch=net.body(otherwise), outputs=outputs
    )


def loop(net, limit, starts, initial, body, outputs):
    dtypes = [dtype for _, dtype in initial]
    graph = net.body(body, "int64", "bool", *dtypes)
    for value in graph.input[:2]:
        value.type.tensor_type.shape.SetInParent()
    return net.Loop(limit, starts, *(x for x, _ in initial), body=graph, outputs=outputs)


def varied(net, name, *values):
    return [net.feeds | {name: np.array(value, net.feeds[name].dtype)} for value in values]


@everywhere
def test_a_branch_that_is_not_taken_spoils_nothing(target, tmp_path):
    """It would give NaN, and read far outside its table."""
    net = Net()
    x, n = net.input((1, 4, 3, 3)), net.input((), "n", np.array(2))
    shared = net.Relu(net.conv(x, 4, 4, 1, 1))

    def small():
        row = net.Gather(net.noise(3, 4, 1, 1), n)
        return net.Add(net.conv(shared, 4, 4, 3, 3, pads=[1] * 4), row), x, n

    def large():
        return net.Mul(shared, net.Log(net.Cast(net.Sub(n, 2), to=1))), shared, 7

    results = branches(net, net.Less(n, 3), small, large, outputs=3)
    path = net.save(tmp_path, net.Add(results[0], shared), *results[1:])
    assert_matches(path, target, *varied(net, "n", 2, 10**9, 0))


@everywhere
def test_nested_branches_of_other_sizes(target, tmp_path):
    net = Net()
    x, n = net.input((5, 2)), net.input((), "n", np.array(0))

    def some():
        found = lambda: [net.Compress(x, net.Greater(net.Gather(x, 0, axis=1), 0.0), axis=0)]  # noqa: E731
        return [branches(net, net.Equal(n, 1), lambda: [net.Concat(x, x, axis=0)], found)]

    y = branches(net, net.Equal(n, 0), lambda: [np.zeros((0, 2), "f")], some)
    path = net.save(tmp_path, net.Sigmoid(y), net.Shape(y))
    assert_matches(path, target, *varied(net, "n", 0, 1, 2, 0))


@everywhere
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_branch_that_gives_nothing_where_nothing_was_found(shape, target, tmp_path):
    """As in torchvision's detectors. The condition is a size, which the reader can fold."""
    net = Net()
    x, scores = net.input(shape), net.input((3,), "scores")
    found = net.Compress(x, net.Greater(scores, 0.0), axis=0)
    nothing = np.zeros((0, *shape[1:]), "f")
    y = branches(net, net.Equal(net.Size(found), 0), lambda: [nothing], lambda: [net.Neg(found)])
    assert_matches(net.save(tmp_path, y), target, *varied(net, "scores", [1, -1, 1], [-1] * 3))


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_a_state_that_starts_empty(dtype, target, tmp_path):
    net = Net()
    x = net.input((3, 2), value=np.eye(3, 2, dtype=dtype))
    n, nothing = net.input((), "n", np.array(2)), np.zeros((0, 2), dtype)
    body = lambda _, goes_on, rows: (goes_on, net.Concat(rows, x, axis=0))  # noqa: E731
    y = loop(net, n, True, [(nothing, dtype)], body, outputs=1)
    path = net.save(tmp_path, y, net.Concat(y, x, axis=0))
    assert_matches(path, target, *varied(net, "n", 2, 0))


@everywhere
def test_a_branch_on_a_flexible_size(target, tmp_path):
    net = Net()
    x = net.input((1, 4), declared=(1, "n"))
    is_long = net.Greater(net.Size(x), 4)
    y = branches(
        net, is_long, lambda: [net.Slice(x, ints(0), ints(4), ints(1))], lambda: [net.Neg(x)]
    )
    cases = ({"x": net.noise(1, n)} for n in (1, 9, 4))
    assert_matches(net.save(tmp_path, net.Relu(y)), target, *cases, sizes={"n": "1..9"})


@everywhere
@pytest.mark.parametrize("turns", [3, 9])
def test_a_counted_loop_with_rows(turns, target, tmp_path):
    net = Net()
    x, table = net.input((2, 3)), net.input((9, 3), "table")

    def body(turn, goes_on, a, b):
        mixed = net.Tanh(net.Add(net.MatMul(a, net.noise(3, 3)), net.Gather(net.Exp(table), turn)))
        # The states change places, and one row is a state too.
        return goes_on, net.Add(b, mixed), a, mixed, a, turn

    loop(net, turns, True, [(x, "f"), (net.noise(2, 3), "f")], body, outputs=5)
    assert_matches(net.save(tmp_path), target, net.feeds)


@everywhere
def test_a_loop_that_the_data_ends(target, tmp_path):
    net = Net()
    x, limit = net.input((3,), value=np.array([1, 2, 3], "f")), net.input((), "n", np.array(9))

    def is_small(values):
        return net.Less(net.ReduceSum(values, keepdims=0), 100.0)

    def body(turn, goes_on, values):
        doubled = net.Add(values, values)
        return is_small(doubled), doubled, net.Neg(doubled)

    last, rows = loop(net, limit, is_small(x), [(x, "f")], body, outputs=2)
    endless, _ = loop(net, None, is_small(x), [(x, "f")], body, outputs=2)
    path = net.save(tmp_path, last, net.Reshape(rows, ints(-1, 3)), endless)
    assert_matches(path, target, *varied(net, "n", 9, 2, 0), *varied(net, "x", [99] * 3, [0.1] * 3))


@everywhere
def test_a_loop_whose_state_grows_with_a_branch_inside(target, tmp_path):
    """As a decoder adds a token at each turn."""
    net = Net()
    ids, table = net.input((1, 2), "x", ints(1, 4)[None]), net.noise(7, 7)

    def body(turn, goes_on, tokens):
        scores = net.ReduceMean(net.Gather(table, tokens), ints(1), keepdims=0)
        is_even = net.Equal(net.Mod(turn, 2), 0)
        token = branches(
            net, is_even, lambda: [net.ArgMax(scores, axis=1)], lambda: [net.ArgMin(scores, axis=1)]
        )
        return net.Not(net.Equal(net.Squeeze(token), 0)), net.Concat(tokens, token, axis=1)

    loop(net, 8, True, [(ids, "int64")], body, outputs=1)
    assert_matches(net.save(tmp_path), target, *varied(net, "x", [[1, 4]], [[2, 2]], [[6, 0]]))


@everywhere
def test_a_loop_in_a_loop(target, tmp_path):
    net = Net()
    x = net.input((4,))

    def outer(turn, goes_on, total):
        step = net.Mul(x, net.Cast(turn, to=1))
        inner = lambda _, go, value: (go, net.Add(net.Sin(value), step))  # noqa: E731
        return goes_on, loop(net, turn, True, [(total, "f")], inner, outputs=1)

    loop(net, 6, True, [(x, "f")], outer, outputs=1)
    assert_matches(net.save(tmp_path), target, net.feeds)


@everywhere
def test_a_scan_along_any_axis_in_either_direction(target, tmp_path):
    net = Net()
    x, y = net.input((2, 6), declared=(2, "n")), net.input((6, 2), "y", declared=("n", 2))

    def body(total, a, b):
        total = net.Add(net.Mul(total, 0.5), net.Mul(a, b))
        return total, total, net.Relu(a)

    settings = {"scan_input_axes": [1, 0], "scan_input_directions": [0, 1]}
    settings |= {"scan_output_axes": [0, 1], "scan_output_directions": [1, 0]}
    net.Scan(
        net.noise(2), x, y, body=net.body(body, *"fff"), num_scan_inputs=2, outputs=3, **settings
    )
    cases = ({"x": net.noise(2, n), "y": net.noise(n, 2)} for n in (1, 6, 11))
    assert_matches(net.save(tmp_path), target, *cases, sizes={"n": "1..12"})


@everywhere
def test_lists_of_tensors(target, tmp_path):
    net = Net()
    x, at = net.input((2, 3)), net.input((), "at", np.array(-1))
    items = net.SequenceInsert(net.SequenceInsert(net.SequenceEmpty(), x), net.Relu(x), 0)
    more = net.SequenceErase(net.SequenceConstruct(x, net.Exp(x), net.Neg(x)), 0)
    results = [
        net.ConcatFromSequence(items, axis=1),
        net.ConcatFromSequence(more, axis=-1, new_axis=1),
        net.Mul(net.SequenceAt(more, at), net.Cast(net.SequenceLength(items), to=1)),
    ]
    assert_matches(net.save(tmp_path, *results), target, *varied(net, "at", -1, 0))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_verify_tries_both_branches(target, precision, tmp_path):
    def switched(name, factor):
        net = Net()
        x, rate = net.input((1, 8)), net.input((), "rate", np.array(16000))
        scaled = lambda: [net.Mul(net.Tanh(x), factor)]  # noqa: E731
        branches(net, net.Equal(rate, 16000), scaled, lambda: [net.Sigmoid(x)])
        return Artifact(net.save(tmp_path, name=name), target, precision=precision)

    right, wrong = switched("right", 2.0), switched("wrong", 3.0)
    assert right.verdict().passed
    (verdict,) = verdicts_of([right], [wrong.path])
    assert not verdict.passed
    assert "rate = 16000" in verdict.detail


def test_what_cannot_be_held_is_refused_with_its_layer(tmp_path):
    net = Net()
    x, flag = net.input((2, 3)), net.input((), "flag", np.array(True))
    net.If(
        flag,
        then_branch=net.body(lambda: [x]),
        else_branch=net.body(lambda: [net.Flatten(net.StringNormalizer(x))]),
        name="pick",
    )
    with pytest.raises(ModelError, match="StringNormalizer: layer"):
        read(net.save(tmp_path)).graph()
    net.If(
        flag,
        then_branch=net.body(lambda: [x]),
        else_branch=net.body(lambda: [net.ReduceSum(x, keepdims=0)]),
        name="ranks",
    )
    with pytest.raises(ModelError, match=r"(?s)ranks.*one rank"):
        read(net.save(tmp_path)).graph()
