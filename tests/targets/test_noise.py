"""Random ops: the distribution of each draw, and that no two draws are the same."""

import math

import numpy as np
import pytest

from tests.support.compiling import EVERY_TARGET, FLEXIBLE_TARGETS, Artifact
from tests.support.matching import loaded
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints

DRAWS = 6000
# Chance passes these about once in 10^7 tries: for Kolmogorov's distance, and for a correlation.
FARTHEST, MOST_ALIKE = 3 / math.sqrt(DRAWS), 5.5 / math.sqrt(DRAWS)
flexible = pytest.mark.parametrize("target", FLEXIBLE_TARGETS)


def as_uniform(normal):
    return (1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2


def assert_uniform_and_independent(*draws):
    rows = np.array([np.ravel(each) for each in draws], float)
    assert rows.shape[1] == DRAWS
    assert np.abs(np.sort(rows) - np.linspace(0, 1, DRAWS)).max() < FARTHEST
    shifted = np.concatenate([np.roll(rows, lag, 1) for lag in (0, 1, 2048)])
    assert np.abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < MOST_ALIKE


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_each_op_draws_its_own_distribution(target, tmp_path):
    net = Net()
    x = net.input((3, DRAWS // 3))
    outputs = [
        net.RandomNormalLike(x),
        net.RandomNormalLike(x),
        net.RandomNormal(shape=[DRAWS], mean=3.0, scale=0.5),
        net.RandomUniformLike(x),
        net.RandomUniform(shape=[2, DRAWS // 2], low=-2.0, high=6.0),
    ]
    run = loaded(Artifact(net.save(tmp_path, *outputs), target))
    draws = []
    for feeds in (net.feeds, {"x": net.noise(3, DRAWS // 3)}):
        a, b, c, d, e = map(run(feeds).get, outputs)
        draws += [*map(as_uniform, (a, b, (c - 3) * 2)), d, (e + 2) / 8]
    assert_uniform_and_independent(*draws)


@flexible
def test_choices_have_their_chances(target, tmp_path):
    net, chances = Net(), np.array([0.1, 0, 0.6, 0.3], "f")
    x = net.input((1, 4), value=chances[None])
    picks = net.Multinomial(net.Log(x), sample_size=DRAWS)
    flags = net.Bernoulli(net.Tile(x, ints(DRAWS, 1)))
    found = loaded(Artifact(net.save(tmp_path, picks, flags), target, precision=None))(net.feeds)
    assert found[picks].shape == (1, DRAWS)
    for shares in (np.bincount(found[picks][0]) / DRAWS, found[flags].mean(0)):
        assert shares[1] == 0 and np.abs(shares - chances).max() < FARTHEST


@flexible
def test_each_turn_of_a_loop_draws_anew_at_a_size_from_the_data(target, tmp_path):
    net = Net()
    x = net.Slice(net.input((DRAWS + 1,)), ints(0), net.input((1,), "n", ints(DRAWS)))
    body = net.body(lambda _, on: [on, net.RandomUniformLike(x)], "int64", "bool", scalars=2)
    rows = net.Loop(6, True, body=body)
    run = loaded(Artifact(net.save(tmp_path, rows), target))
    assert_uniform_and_independent(*run(net.feeds)[rows])
    assert run(net.feeds | {"n": ints(0)})[rows].shape == (6, 0)


@flexible
def test_the_same_inputs_give_new_noise_or_a_warning_says_not(target, tmp_path):
    net = Net()
    y = net.RandomNormalLike(net.input((8,)))
    path = net.save(tmp_path)
    for folder in "ab":
        (tmp_path / folder).mkdir()
    first, second = (Artifact(path, target, tmp_path / folder) for folder in "ab")
    assert [x.sha256 for x in first.made.files] == [x.sha256 for x in second.made.files]
    run = loaded(first)
    repeats = np.array_equal(run(net.feeds)[y], run(net.feeds)[y])
    is_told = any("the same inputs give the same noise" in x for x in first.made.warnings)
    assert repeats == is_told == (target in ("aimodel", "mnn"))


@flexible
def test_a_seed_makes_each_load_start_alike(target, tmp_path):
    net = Net()
    y = net.RandomNormalLike(net.input((2, 4)), seed=7.0)
    artifact = Artifact(path := net.save(tmp_path), target)
    first, second = (loaded(artifact)(net.feeds)[y] for _ in range(2))
    assert np.array_equal(first, second)
    assert target != "onnx" or np.array_equal(first, run_onnxruntime(path, net.feeds)[y])
