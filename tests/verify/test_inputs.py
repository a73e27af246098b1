"""Seeded inputs suit what the model does with them, whatever they are called."""

import numpy as np
import pytest
from onnx import TensorProto

from poolbuild.verify.inputs.input_patterns import PATTERNS
from poolbuild.verify.inputs.padding_masks import PADDINGS
from poolbuild.verify.inputs.seeder import Seeder
from poolbuild.verify.inputs.trial_sizes import sizes_to_try
from tests.support.compiling import read
from tests.support.onnx_nets import Net, run_onnxruntime

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def seeder_for(net, folder):
    path = net.save(folder)
    return Seeder(read(path).graph()), path


def rows(net, x, count=100):
    return net.Gather(net.noise(count, 3), x)


def column(net, x, index):
    return net.Gather(x, index, axis=1)


# By name: the input's type, what is done with it, and the values that each of its columns can take.
TABLES = {
    "plain": ("int64", rows, [range(100)] * 2),
    "cast and moved": (
        "int32",
        lambda net, x: rows(net, net.Reshape(net.Transpose(net.Cast(x, to=INT64)), [-1])),
        [range(100)] * 2,
    ),
    "counted from 1": ("int64", lambda net, x: rows(net, net.Sub(x, 1)), [range(1, 101)] * 2),
    "centred": ("int64", lambda net, x: rows(net, net.Add(x, 50)), [range(-50, 50)] * 2),
    "in buckets": ("int64", lambda net, x: rows(net, net.Div(x, 4), 10), [range(37)] * 2),
    "as floats": ("float32", lambda net, x: rows(net, net.Cast(x, to=INT64)), [range(100)] * 2),
    "narrower than the table": (
        "uint8",
        lambda net, x: rows(net, net.Cast(x, to=INT64), 999),
        [range(256)] * 2,
    ),
    "a table for each column": (
        "int64",
        lambda net, x: net.Add(rows(net, column(net, x, 0), 7), rows(net, column(net, x, 1), 90)),
        [range(7), range(90)],
    ),
    "two tables": (
        "int64",
        lambda net, x: net.Add(rows(net, x, 30), rows(net, x, 90)),
        [range(30)] * 2,
    ),
    "single elements": (
        "int64",
        lambda net, x: net.GatherElements(net.noise(5, 20), x, axis=1),
        [range(20)] * 2,
    ),
    "one-hot": (
        "int64",
        lambda net, x: net.MatMul(
            net.Cast(net.Equal(net.Unsqueeze(x, [2]), np.arange(60)), to=FLOAT), net.noise(60, 3)
        ),
        [range(60)] * 2,
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_indices_reach_every_row_and_no_further(name, tmp_path):
    dtype, use, ranges = TABLES[name]
    net = Net()
    use(net, net.input((5, 2), value=np.zeros((5, 2), dtype)))
    seeder, path = seeder_for(net, tmp_path)
    runs = [seeder.feeds(), *seeder.through_tables(seeder.runs_to_cover_tables)]
    drawn = np.concatenate([feeds["x"] for feeds in runs])
    assert set(drawn.flat) == {*ranges[0], *ranges[1]}
    assert all(set(values) <= set(valid) for values, valid in zip(drawn.T, ranges, strict=True))
    run_onnxruntime(path, runs[-1])


def test_indices_that_come_from_two_inputs_stay_in_their_table(tmp_path):
    net = Net()
    a, b = (net.input((50,), name, np.zeros(50, np.int64)) for name in "ab")
    rows(net, net.Add(a, b))
    feeds = seeder_for(net, tmp_path)[0].feeds()
    assert 40 < (feeds["a"] + feeds["b"]).max() < 100


def attend(net, bias):
    return net.Softmax(net.Add(net.input((1, 6, 6), "scores"), bias))


def masked_mean(net, m):
    total = net.ReduceSum(net.Mul(net.input((1, 6), "tokens"), m), [1])
    return net.Div(total, net.ReduceSum(m, [1]))


def inverted(net, m):
    return attend(net, net.Mul(net.Sub(1.0, m), -1e9))


def chosen(net, flags):
    return net.Softmax(net.Where(flags, net.input((1, 6, 6), "scores"), -np.inf))


def with_positions(net, m):
    return net.Add(rows(net, net.CumSum(m, 1), 7), net.Unsqueeze(net.Cast(m, to=FLOAT), [2]))


# By name: the input's type, what is done with it, and its values where kept and where padded.
MASKS = {
    "int": ("int64", lambda net, m: inverted(net, net.Cast(m, to=FLOAT)), (1, 0)),
    "int as a condition": ("int32", lambda net, m: chosen(net, net.Cast(m, to=BOOL)), (1, 0)),
    "int in a mean": ("int64", lambda net, m: masked_mean(net, net.Cast(m, to=FLOAT)), (1, 0)),
    "int that gives positions": (
        "int64",
        lambda net, m: net.Mul(with_positions(net, m), net.Unsqueeze(net.Cast(m, to=FLOAT), [2])),
        (1, 0),
    ),
    "uint8": ("uint8", lambda net, m: inverted(net, net.Cast(m, to=FLOAT)), (1, 0)),
    "bool": ("bool", chosen, (1, 0)),
    "float": ("float32", inverted, (1, 0)),
    "float as a condition": ("float32", lambda net, m: chosen(net, net.Greater(m, 0.5)), (1, 0)),
    "float in a mean": ("float32", masked_mean, (1, 0)),
    "float that is added": ("float32", attend, (0, -1e4)),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_padded_on_the_left_on_the_right_and_throughout(name, tmp_path):
    dtype, use, (o, x) = MASKS[name]
    net = Net()
    use(net, net.input((1, 6), "second", np.ones((1, 6), dtype)))
    seeder, _ = seeder_for(net, tmp_path)
    assert seeder.has_padding
    drawn = [seeder.feeds(padding=padding)["second"][0].tolist() for padding in PADDINGS]
    assert drawn == [[o] * 6, [x, x, x, o, o, o], [o, o, o, x, x, x], [x] * 6]


def test_ids_are_padded_with_the_value_that_the_model_looks_for(tmp_path):
    net = Net()
    ids = net.input((1, 6), value=np.zeros((1, 6), np.int64))
    net.Where(net.Unsqueeze(net.Equal(ids, 3), [2]), 0.0, rows(net, ids))
    seeder, _ = seeder_for(net, tmp_path)
    assert seeder.feeds(padding="full")["x"].tolist() == [[3] * 6]


@pytest.mark.parametrize(
    "use",
    [
        lambda net, x: net.Where(net.Greater(x, 0.0), x, net.Exp(x)),
        lambda net, x: net.Mul(x, net.Sigmoid(x)),
        lambda net, x: net.Softmax(net.Mul(x, 32768.0)),
        lambda net, x: net.Div(x, net.ReduceSum(x, [1])),
        lambda net, x: net.MatMul(x, net.noise(6, 2)),
    ],
)
def test_data_is_not_taken_for_a_mask_even_if_it_is_called_one(use, tmp_path):
    net = Net()
    use(net, net.input((1, 6), "mask"))
    assert not seeder_for(net, tmp_path)[0].has_padding


@pytest.mark.parametrize("shape", [(), (7,), (1, 3, 20, 30), (1, 20, 30, 3), (2, 0, 3)])
def test_every_pattern_fills_every_shape(shape):
    for pattern in PATTERNS:
        floats, pixels = (draw(np.random.default_rng(0), shape) for draw in pattern[1:3])
        assert np.shape(floats) == np.shape(pixels) == shape
        assert np.all((pixels >= 0) & (pixels < 256))


def tried(folder, **sizes):
    net = Net()
    net.Relu(net.input((1, 1, 1), declared=["a", "b", "c"]))
    graph = read(net.save(folder), sizes=sizes).graph()
    return [shapes["x"] for shapes in sizes_to_try(graph).every]


def test_each_range_moves_on_its_own(tmp_path):
    shapes = tried(tmp_path, a="1..4", b="2..100", c="8..64:8")
    assert {(4, 2, 8), (1, 100, 8), (1, 2, 64), (4, 100, 64)} < set(shapes)
    assert len(shapes) <= 3 + 4 * 3


def test_every_listed_shape_is_tried_however_large(tmp_path):
    shapes = tried(tmp_path, a=[1, 2], b=[5, 7, 3000], c=3000)
    assert sorted(shapes) == [(a, b, 3000) for a in (1, 2) for b in (5, 7, 3000)]
