"""A model that draws random numbers: its draws, and all that it makes of them."""

import pytest

from tests.support.compiling import FLEXIBLE_TARGETS, Artifact
from tests.support.onnx_nets import Net
from tests.support.verdicts import verdicts_of


def noisy(folder, target, name, gain=1.0, draw="RandomNormalLike", **attributes):
    net = Net()
    mean = net.Conv(net.input((1, 4, 8, 8)), net.weights(8, 4, 1, 1))
    noise = getattr(net, draw)(mean, name="noise", **attributes)
    sample = net.Tanh(net.Add(mean, net.Mul(noise, net.Sigmoid(mean))))
    net.Conv(sample, net.weights(4, 8, 1, 1) * gain, name="last")
    return Artifact(net.save(folder, name=name), target, precision=None)


FAULTS = {
    "louder": ({"scale": 1.2}, "noise"),
    "shifted": ({"mean": 0.1}, "noise"),
    "uniform": ({"draw": "RandomUniformLike", "low": -1.73, "high": 1.73}, "noise"),
    "a later weight": ({"gain": 1.05}, "last"),
}


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_the_rest_is_judged_on_its_draws_and_those_by_their_distribution(target, tmp_path):
    right = noisy(tmp_path, target, "right")
    paths = [
        noisy(tmp_path, target, f"net{at}", **x).path for at, (x, _) in enumerate(FAULTS.values())
    ]
    sound, *faulty = verdicts_of([right] * (1 + len(paths)), [right.path, *paths])
    assert sound.passed and "own draws" in sound.source_runtime, sound
    assert [(x.passed, x.layer) for x in faulty] == [(False, x) for _, x in FAULTS.values()]


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_seeded_and_whole_draws_raise_no_alarm(target, tmp_path):
    net = Net()
    x = net.input((2, 6))
    seeded = net.Add(x, net.RandomUniform(shape=[2, 6], seed=3.0))
    drawn = net.Multinomial(x, sample_size=3), net.Bernoulli(net.Sigmoid(x))
    verdict = Artifact(net.save(tmp_path, seeded, *drawn), target, precision=None).verdict()
    assert verdict.passed, verdict
