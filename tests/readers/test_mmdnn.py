"""MMdnn graphs: the ops, the pooling rules, both encodings, and mistakes."""

import json

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.ir.running import run_graph
from poolbuild.jobs import ReadOptions
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import seeded_inputs
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.mmdnn_cases import CASES
from tests.support.mmdnn_nets import (
    data_input,
    encode_graph,
    mmdnn_source,
    node,
    seeded_layers,
    write_graph,
)

GRAPHS = sorted(path for path in CORPUS.glob("mmdnn/*/*") if path.suffix in (".pb", ".json"))
X = data_input("x", 4, 4, 1)


@pytest.mark.parametrize("extension", [".pb", ".json"])
@pytest.mark.parametrize("name", CASES)
def test_ops(name, extension, tmp_path):
    path = tmp_path / f"net{extension}"
    graph = read_model(write_graph(path, CASES[name].nodes[::-1]), ReadOptions()).graph()
    inputs = seeded_inputs(graph)
    expected = CASES[name].meaning(inputs["x"], seeded_layers(path).get("y"))
    result = run_graph(graph, inputs)["y"]
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, atol=1e-5)


def pooled_line(folder, recorded, cells, options=None, **attributes):
    """Pool 1, 2... `cells` in 1-D. `recorded` is the source's input and output size."""
    pool = node("y", "Pool", "x", (recorded[1], 1), **attributes)
    source = write_graph(folder / "net.pb", [data_input("x", recorded[0], 1), pool])
    shapes = (("x", ((1, cells, 1),)),)
    model = read_model(source, (options or ReadOptions())._replace(input_shapes=shapes))
    x = np.arange(1, cells + 1).reshape(1, cells, 1)
    return run_graph(model.graph(), {"x": x})["y"].ravel().tolist()


def window(kernel, stride, begin, end):
    return {
        "kernel_shape": [1, kernel, 1],
        "strides": [1, stride, 1],
        "pads": [0, begin, 0, 0, end, 0],
    }


@pytest.mark.parametrize(
    ("attributes", "recorded", "cells", "expected"),
    [
        (window(2, 2, 0, 0), (4, 2), 5, [2, 4]),
        (window(2, 2, 0, 0), (5, 3), 7, [2, 4, 6, 7]),
        (window(2, 2, 0, 1), (4, 2), 5, [2, 4, 5]),
        (window(4, 4, 0, 2), (13, 4), 13, [4, 8, 12, 13]),
        (window(3, 1, 0, 2), (4, 4), 4, [3, 4, 4, 4]),
        ({**window(3, 2, 0, 1), "auto_pad": "SAME_LOWER"}, (4, 2), 5, [2, 4, 5]),
        ({**window(2, 1, 1, 0), "auto_pad": "SAME_LOWER"}, (3, 3), 3, [1, 2, 3]),
    ],
)
def test_the_source_rule_is_recovered_for_any_size(attributes, recorded, cells, expected, tmp_path):
    assert pooled_line(tmp_path, recorded, cells, pooling_type="MAX", **attributes) == expected


@pytest.mark.parametrize(("divisor", "expected"), [("input", [1.5, 3, 4]), ("padded", [1, 3, 2])])
def test_average_divisor(divisor, expected, tmp_path):
    options = ReadOptions(average_divisor=divisor)
    average = {"pooling_type": "AVG", **window(3, 2, 1, 2)}
    assert pooled_line(tmp_path, (4, 3), 4, options, **average) == expected


@pytest.mark.parametrize("sizes", [(5,), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize(("method", "meaning"), [("MAX", np.max), ("AVG", np.mean)])
def test_global_pools(sizes, method, meaning, tmp_path):
    pool = node("y", "Pool", "x", (6,), pooling_type=method, global_pooling=True)
    model = read_model(
        write_graph(tmp_path / "a.pb", [data_input("x", *sizes, 6), pool]), ReadOptions()
    )
    inputs = seeded_inputs(model.graph())
    expected = meaning(inputs["x"].reshape(1, -1, 6), axis=1)
    np.testing.assert_allclose(run_graph(model.graph(), inputs)["y"], expected, atol=1e-6)
    assert model.pools[0].inputs[0].shape == (1, 6, *sizes)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace('"', "'").encode(),
    ],
)
def test_json_as_people_save_it(saved, tmp_path):
    nodes = [X, node("y", "ReduceMean", "x", axes=[1, 2], keepdims=False)]
    (tmp_path / "net.json").write_bytes(saved(json.dumps({"node": nodes}, indent=1)))
    graph = read_model(mmdnn_source(tmp_path / "net.json"), ReadOptions()).graph()
    assert run_graph(graph, {"x": np.arange(16).reshape(1, 4, 4, 1)})["y"].tolist() == [[7.5]]


def as_json(*nodes):
    return json.dumps({"node": nodes}).encode()


def max_pool(gives=(), **attributes):
    return node(
        "y", "Pool", "x", gives, pooling_type="MAX", kernel_shape=[1, 2, 2, 1], **attributes
    )


def test_recorded_shapes_carry_on_past_an_unknown_op(tmp_path):
    nodes = [data_input("in", 9), node("x", "Odd", "in", (4, 4, 2)), max_pool()]
    model = read_model(write_graph(tmp_path / "net.pb", nodes), ReadOptions())
    assert model.unsupported == ["Odd: layer 'x'"]
    assert model.pools[0].outputs[0].shape == (1, 2, 3, 3)


@pytest.mark.parametrize(
    ("extension", "content", "message"),
    [
        (".pb", b"", "is empty"),
        (".pb", encode_graph([X, max_pool()])[:-3], "truncated"),
        (".json", as_json(X, max_pool())[:-9], "truncated"),
        (".json", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (".json", b"[" * 100_000, "nested beyond"),
        (".json", b'{"node": []}', "no nodes"),
        (".json", as_json(X, max_pool()).replace(b'"input"', b'"inptu"'), "did you mean 'input'"),
        (".json", as_json(X, max_pool()).replace(b"TUFY", b"MAX"), "base64"),
        (".json", as_json(X, max_pool(strids=[1, 2, 2, 1])), "did you mean 'strides'"),
        (".json", as_json(X, max_pool(strides=[1, 0, 0, 1])), "strides holds 0"),
        (".json", as_json(X, max_pool((9, 9, 1))), "can't make the recorded 9 cells"),
        (".json", as_json(X, node("y", "Relu", "x", (2, 2, 1))), "the file records"),
        (".json", as_json(X, node("y", "Relu", "z")), "nothing makes its input 'z'"),
        (".json", as_json(X, node("a", "Add", "x b"), node("b", "Relu", "a")), "cycle"),
        (".json", as_json(X, node("y", "Relu", ":0")), "has no name"),
        (".json", as_json(X, node("y", "GRU", "x")), "GRU: layer 'y'"),
        (".json", as_json(X, node("y", "FullyConnected", "x", units=2**40)), "beyond the limit"),
        (".json", as_json(X, node("y", "FullyConnected", "x", units=2)), r"save them as net\.npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_graphs(extension, content, message, tmp_path):
    (tmp_path / f"net{extension}").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read_model(mmdnn_source(tmp_path / f"net{extension}"), ReadOptions()).graph()


@needs_corpus
@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.parent.name + path.suffix)
def test_public_graphs_have_their_recorded_pools_and_outputs(path):
    name, folder = path.parent.name, path.parent
    model = read_model(mmdnn_source(path, next(folder.glob("*.npy"), None)), ReadOptions())
    assert bool(model.unsupported) == (name == "keras-rnn")
    pools = {pool.layer.name: pool.outputs[0].shape for pool in model.pools}
    for written in json.loads(path.with_suffix(".json").read_text())["node"]:
        if written["op"] in ("Pool", "ReduceMean"):
            dims = written["attr"]["_output_shapes"]["list"]["shape"][0]["dim"]
            _, *sizes, channels = (int(dim["size"]) for dim in dims)
            assert pools[written["name"]] == (1, channels, *(sizes or (1, 1)))
    if name.startswith("made"):
        x, y = (np.load(folder / "io.npz")[key] for key in ("input", "output"))
        if "caffe" in name:
            x, y = np.moveaxis(x, 1, -1), np.moveaxis(y, 1, -1)
        (result,) = run_graph(model.graph(), {model.inputs[0].name: x}).values()
        np.testing.assert_allclose(result, y, atol=1e-5)
