"""A guard costs time, so only a step that can meet its value gets one."""

import pytest

from poolbuild.passes.lower import lowering
from tests.support.compiling import RUNNABLE_TARGETS, Artifact
from tests.support.onnx_nets import Net

pytestmark = pytest.mark.parametrize("target", RUNNABLE_TARGETS)


@pytest.fixture
def guarded(monkeypatch):
    """Gets the name of each layer that is given a guard."""
    layers, with_guards = set(), lowering.with_guards

    def watched(graph, guards):
        result = with_guards(graph, guards)
        before, after = ([x.layer for x in each.nodes] for each in (graph, result))
        layers.update(x for x in after if after.count(x) != before.count(x))
        return result

    monkeypatch.setattr(lowering, "with_guards", watched)
    return layers


def test_an_image_network_gets_none(target, guarded, tmp_path):
    net = Net()
    x = net.conv(net.Div(net.Sub(net.input((1, 3, 16, 16)), 127.5), 127.5), 3, 20, 3, 3)
    x = net.MaxPool(net.LeakyRelu(net.Mul(x, net.Sigmoid(x))), kernel_shape=[2, 2])
    x = net.Add(net.conv(net.Relu(x), 20, 20, 1, 1), net.Relu(x))
    scores = net.Softmax(net.Flatten(net.GlobalAveragePool(x)))
    Artifact(net.save(tmp_path, scores, net.ArgMax(x, axis=1), net.Tanh(x)), target)
    assert guarded == set()


def test_masked_attention_gets_none(target, guarded, tmp_path):
    net = Net()
    ids = net.input((1, 6), "ids", net.random.integers(0, 9, (1, 6)))
    x = net.LayerNormalization(net.Gather(net.noise(9, 8), ids), net.noise(8))
    mask = net.Where(net.Equal(ids, 0), -1e9, 0.0)
    scores = net.Add(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), mask)
    net.Tanh(net.MatMul(net.MatMul(net.Softmax(scores), x), net.noise(8, 8)))
    Artifact(net.save(tmp_path), target)
    assert guarded == set()


def test_only_core_ml_needs_help_to_pick_the_first_of_equals(target, guarded, tmp_path):
    net = Net()
    is_end = net.Equal(net.input((1, 6), "ids", net.random.integers(0, 9, (1, 6))), 2)
    net.ArgMax(net.Cast(is_end, to=1), axis=1, name="end")
    Artifact(net.save(tmp_path), target)
    assert bool(guarded) == (target in ("mlpackage", "mlmodel"))
