"""Our evaluator on the LSTMs, selections, branches and loops that Apple's converter writes."""

import numpy as np
import pytest

from poolbuild.verify.coreml.evaluator import SavedModel
from tests.support import apple
from tests.support.apple import ct
from tests.support.compiling import Artifact, assert_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints

mb = ct.converters.mil.Builder
SHAPE, UNITS = (6, 2, 3), 4
RANDOM = np.random.default_rng(0)
W, R, B, H, C, ROWS = (
    RANDOM.standard_normal(shape).astype("f")
    for shape in [(16, 3), (16, 4), (16,), (2, 4), (2, 4), (3, 2, 3)]
)


def lstm_for_apple(x, direction):
    states, weights = {"initial_h": H, "initial_c": C}, {"weight_ih": W, "weight_hh": R}
    return mb.lstm(x=x, bias=B, direction=direction, output_sequence=True, **states, **weights)


def lstm_in_onnx(net, x, direction):
    """Apple documents the gates as input, forget, output, cell. ONNX has the output second."""
    w, r, b = (y.reshape(4, UNITS, -1)[[0, 2, 1, 3]].reshape(1, *y.shape) for y in (W, R, B))
    given = w, r, np.hstack([b, 0 * b]), None, H[None], C[None]
    every, *last = net.LSTM(x, *given, hidden_size=UNITS, direction=direction, outputs=3)
    return [net.Squeeze(every, ints(1)), *(net.Squeeze(state, ints(0)) for state in last)]


def sort_for_apple(x):
    order = mb.argsort(x=x, axis=0, ascending=True)
    return mb.gather_along_axis(x=x, indices=order, axis=0), order


def branch_for_apple(x, bound):
    holds = mb.greater(x=mb.reduce_max(x=x), y=bound)
    return mb.cond(pred=holds, _true_fn=lambda: mb.exp(x=x), _false_fn=lambda: mb.tanh(x=x))


def branch_in_onnx(net, x, bound):
    then, otherwise = net.body(lambda: [net.Exp(x)]), net.body(lambda: [net.Tanh(x)])
    holds = net.Greater(net.ReduceMax(x, keepdims=0), bound)
    return [net.If(holds, then_branch=then, else_branch=otherwise)]


def loop_for_apple(x):
    _, last = mb.while_loop(
        _cond=lambda turn, _: mb.less(x=turn, y=7),
        _body=lambda turn, y: (mb.add(x=turn, y=1), mb.add(x=mb.sin(x=y), y=x)),
        loop_vars=(mb.const(val=0), mb.relu(x=x)),
    )
    return last


def loop_in_onnx(net, x):
    body = net.body(lambda _, go, y: (go, net.Add(net.Sin(y), x)), "int64", "bool", "f")
    for value in body.input[:2]:
        value.type.tensor_type.shape.SetInParent()
    return [net.Loop(7, True, net.Relu(x), body=body)]


# The same layer, said to Apple's converter and in ONNX, under the name of Apple's op and a form.
TWINS = {
    **{
        f"lstm {way}": (
            lambda x, way=way: lstm_for_apple(x, way),
            lambda net, x, way=way: lstm_in_onnx(net, x, way),
        )
        for way in ("forward", "reverse")
    },
    "topk": (
        lambda x: mb.topk(x=x, k=4, axis=0),
        lambda net, x: net.TopK(x, ints(4), axis=0, outputs=2),
    ),
    "argsort": (sort_for_apple, lambda net, x: net.TopK(x, ints(6), axis=0, largest=0, outputs=2)),
    "non_zero": (
        lambda x: mb.non_zero(x=mb.relu(x=x)),
        lambda net, x: [net.Transpose(net.NonZero(net.Relu(x)))],
    ),
    **{
        f"scatter {mode}": (
            lambda x, mode=mode: mb.scatter(data=x, indices=[4, 0, 2], updates=ROWS, mode=mode),
            lambda net, x, reduction=reduction: [
                net.ScatterND(x, ints(4, 0, 2)[:, None], ROWS, reduction=reduction)
            ],
        )
        for mode, reduction in [("update", "none"), *((m, m) for m in ("add", "mul", "max", "min"))]
    },
    **{
        f"cond {bound}": (
            lambda x, bound=bound: branch_for_apple(x, bound),
            lambda net, x, bound=bound: branch_in_onnx(net, x, bound),
        )
        for bound in (0.0, 9.0)
    },
    "while_loop": (loop_for_apple, loop_in_onnx),
}


def source_of(name, folder):
    net = Net()
    return net.save(folder, *TWINS[name][1](net, net.input(SHAPE))), net.feeds


@pytest.mark.parametrize("name", TWINS)
def test_evaluator_gives_onnxruntimes_values_on_apples_own_files(name, tmp_path):
    source, feeds = source_of(name, tmp_path)
    program = mb.program(input_specs=[mb.TensorSpec(SHAPE)])(lambda x: TWINS[name][0](x))
    path = tmp_path / "apple.mlpackage"
    spec = apple.convert(program, path, compute_precision=ct.precision.FLOAT32)
    assert name.split()[0] in apple.op_types(spec)
    model = SavedModel(path)
    actual, expected = model.run(feeds, model.output_names), run_onnxruntime(source, feeds)
    for ours, theirs in zip(actual.values(), expected.values(), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("ios", ["iOS15", "iOS18"])
@pytest.mark.parametrize("name", TWINS)
def test_apple_reexports_ours_unchanged(name, ios, tmp_path):
    package = Artifact(source_of(name, tmp_path)[0], "mlpackage", deployment_target=ios).path
    apple.assert_apple_reexports_it_unchanged(package, tmp_path)
