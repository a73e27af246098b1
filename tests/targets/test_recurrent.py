"""LSTM, GRU and RNN in every target's runtime, against onnxruntime."""

import numpy as np
import pytest

from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, assert_outputs_close
from tests.support.matching import assert_matches, everywhere, loaded
from tests.support.onnx_nets import Net, run_onnx_reference, run_onnxruntime

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
UNITS, FEATURES = 5, 3
kinds = pytest.mark.parametrize("kind", GATES)


def layer(net, kind, x, *more, ways=1, **attributes):
    width = GATES[kind] * UNITS
    learned = (
        net.noise(ways, *shape) / 2 for shape in ((width, FEATURES), (width, UNITS), (2 * width,))
    )
    outputs = 3 if kind == "LSTM" else 2
    return getattr(net, kind)(x, *learned, *more, hidden_size=UNITS, outputs=outputs, **attributes)


def states(net, kind, *shape):
    return [net.input(shape, name) for name in ("h", "c")[: 1 + (kind == "LSTM")]]


@everywhere
@kinds
@pytest.mark.parametrize("steps", [1, 7])
def test_both_directions_from_given_states(kind, steps, target, tmp_path):
    net = Net()
    x, given = net.input((steps, 2, FEATURES)), states(net, kind, 2, 2, UNITS)
    results = layer(net, kind, x, None, *given, ways=2, direction="bidirectional")
    if kind == "GRU":
        results += layer(
            net, kind, x, None, *given, ways=2, direction="bidirectional", linear_before_reset=1
        )
    assert_matches(net.save(tmp_path, *results), target, net.feeds)


@everywhere
@kinds
def test_sequences_of_other_lengths(kind, target, tmp_path):
    net = Net()
    x, lengths = net.input((6, 4, FEATURES)), net.input((4,), "n", np.array([6, 1, 4, 0], "i"))
    layer(net, kind, x, lengths, *states(net, kind, 2, 4, UNITS), ways=2, direction="bidirectional")
    assert_matches(net.save(tmp_path), target, net.feeds)


@everywhere
@kinds
def test_the_batch_first(kind, target, tmp_path):
    """onnxruntime lacks this layout, so the judge is onnx's own evaluator."""
    net = Net()
    x = net.input((2, 6, FEATURES))
    path = net.save(tmp_path, *layer(net, kind, x, layout=1)[:2])
    assert_matches(path, target, net.feeds, source=lambda p: lambda x: run_onnx_reference(p, x))


@everywhere
def test_peepholes_clipping_and_other_activations(target, tmp_path):
    net = Net()
    x = net.input((6, 2, FEATURES))
    keras = {"activation_alpha": [0.25], "activation_beta": [0.4]}
    results = [
        *layer(net, "LSTM", x, None, None, None, net.noise(1, 3 * UNITS), direction="reverse"),
        *layer(net, "LSTM", x, clip=0.6),
        *layer(net, "LSTM", x, input_forget=1),
        *layer(net, "LSTM", x, activations=["HardSigmoid", "Relu", "Softsign"], **keras),
        *layer(net, "GRU", x, activations=["HardSigmoid", "Tanh"], clip=0.7, **keras),
        *layer(net, "RNN", x, activations=["Relu"]),
    ]
    assert_matches(net.save(tmp_path, *results), target, net.feeds)


@everywhere
@kinds
def test_any_number_of_steps_and_any_batch(kind, target, tmp_path):
    net = Net()
    x = net.input((5, 1, FEATURES), declared=("steps", "batch", FEATURES))
    layer(net, kind, x, ways=2, direction="bidirectional")
    cases = ({"x": net.noise(*shape, FEATURES)} for shape in [(1, 1), (150, 1), (64, 3), (1, 2)])
    assert_matches(net.save(tmp_path), target, *cases, sizes={"steps": "1..200", "batch": "1..3"})


@kinds
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_file_does_not_grow_with_the_steps(kind, target, tmp_path):
    def size(steps):
        net = Net()
        layer(net, kind, net.input((steps, 1, FEATURES)), ways=2, direction="bidirectional")
        path = Artifact(net.save(tmp_path), target).path
        return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())

    # A larger number takes one more byte wherever it is written.
    # Saving an aimodel folds the positions of the reversed steps into a constant.
    assert size(5000) <= size(200) + 100 + (4.5 * 5000 if target == "aimodel" else 0)


@kinds
@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("target", ["mlpackage", "tflite", "mnn"])
def test_narrow_precisions_verify(kind, precision, target, tmp_path):
    net = Net()
    layer(net, kind, net.input((30, 2, FEATURES)))
    artifact = assert_matches(
        net.save(tmp_path), target, net.feeds, tolerance=1e-2, precision=precision
    )
    assert artifact.verdict().passed


@kinds
@pytest.mark.parametrize("attributes", [{}, {"clip": 2.0}], ids=["its own op", "a loop"])
def test_mnn_is_right_when_it_is_told_that_shapes_are_fixed(kind, attributes, tmp_path):
    net = Net()
    layer(net, kind, net.input((9, 2, FEATURES)), ways=2, direction="bidirectional", **attributes)
    path = net.save(tmp_path)
    run = loaded(Artifact(path, "mnn"), shape_mutable=False)
    for feeds in (net.feeds, {"x": net.noise(9, 2, FEATURES)}):
        assert_outputs_close(run(feeds), run_onnxruntime(path, feeds))
