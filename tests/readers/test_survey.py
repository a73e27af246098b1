"""Telling models from the other files in a folder."""

import json
import subprocess
import sys

import pytest
from onnx import TensorProto, helper

from poolbuild.encoding import wire
from poolbuild.encoding.wire import delimited
from poolbuild.readers.onnx.element_types import ELEMENT_TYPES, NARROW_TYPES, storage_of
from poolbuild.readers.survey import damage, identify
from tests.support.caffe_nets import input_layer, layer
from tests.support.mmdnn_nets import data_input, encode_graph, node

NODES = [node("y", "Relu", "x"), data_input("x", 4)]
GRAPH_JSON = json.dumps({"node": NODES})
DEPLOY = input_layer("x", 1, 4) + layer("ReLU", "x", "y")
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
ANNEXED = "/annex/objects/SHA256E-s9--00.json\n"
TENSORFLOW_NODE = delimited(
    1, delimited(2, b"Placeholder") + delimited(4, b"/cpu:0") + delimited(5, delimited(1, b"dtype"))
)


def identity(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return identify(folder / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.PROTOTXT", DEPLOY.encode("utf-16")),
        ("a.prototxt", "# base_lr: 0.1\n" + DEPLOY),
        ("a.prototxt", 'name: "cut short" lay'),
        ("a.pb", encode_graph(NODES)),
        ("a.pb", encode_graph(NODES)[:-5]),
        ("a.json", GRAPH_JSON.replace('"', "'").encode("utf-8-sig")),
        ("a.json", '{"version": 1, ' + GRAPH_JSON[1:]),
        ("a.json", GRAPH_JSON[:6]),
        ("a.json", GRAPH_JSON[:20]),
        *(
            (f"a.{extension}", text)
            for extension in ("prototxt", "pb", "json")
            for text in ("", POINTER, ANNEXED)
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_models_count_even_when_damaged(name, content, tmp_path):
    expected = "caffe" if name.lower().endswith("prototxt") else "mmdnn"
    assert identity(tmp_path, name, content) == (expected, "", False)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.prototxt", 'net: "train.prototxt"\nbase_lr: 0.1', "solver"),
        ("a.prototxt", 'item { name: "cat" label: 1 }', "label map"),
        ("a.pb", TENSORFLOW_NODE * 3, "TensorFlow"),
        ("a.pb", 'node {\n name: "x"\n}', "TensorFlow"),
        ("a.pb", b"\x08\x01" + delimited(2, b"a saved model"), "no MMdnn graph"),
        ("a.json", '{"node": [{"op": "Placeholder"}]}', "TensorFlow"),
        ("a.json", '{"node": [{"version": 20}]}', "no MMdnn graph"),
        ("a.json", '{"0": "cat"}', "no MMdnn graph"),
        ("a.json", "[" + "1," * 100_000 + "1]", "no MMdnn graph"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_other_files_are_passed_over_with_a_reason(name, content, reason, tmp_path):
    found = identity(tmp_path, name, content)
    assert found.format is None
    assert reason in found.reason


@pytest.mark.parametrize(
    ("extra", "is_training"),
    [
        (layer("SoftmaxWithLoss", "y", "loss"), True),
        ("layers { type: IMAGE_DATA }", True),
        (layer("MemoryData", "", "z"), False),
        ("# " + layer("Accuracy", "y", "z"), False),
    ],
)
def test_training_nets(extra, is_training, tmp_path):
    assert identity(tmp_path, "a.prototxt", DEPLOY + extra).is_training == is_training


def test_it_imports_nothing_heavy():
    code = "import sys, poolbuild.readers.survey; print({'numpy', 'google'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_graph_cut_short_while_it_is_read_counts_as_a_model(tmp_path, monkeypatch):
    path, fields = tmp_path / "a.pb", wire.fields
    path.write_bytes(delimited(2, bytes(1 << 20)) * 2 + encode_graph(NODES))

    def truncating(*arguments):
        path.write_bytes(b"")
        return fields(*arguments)

    monkeypatch.setattr(wire, "fields", truncating)
    assert identify(path).format == "mmdnn"


@pytest.mark.parametrize("code", [*ELEMENT_TYPES, *NARROW_TYPES])
def test_external_data_that_states_no_length_is_measured_by_its_type(code, tmp_path):
    weights = TensorProto(name="w", data_type=code, dims=[3, 5], data_location="EXTERNAL")
    weights.external_data.add(key="location", value="w.data")
    path, (*_, size) = tmp_path / "net.onnx", storage_of(code, (3, 5))
    graph = helper.make_graph([], "net", [], [], [weights])
    path.write_bytes(helper.make_model(graph).SerializeToString())
    (tmp_path / "w.data").write_bytes(bytes(size))
    assert damage(path) is None
    (tmp_path / "w.data").write_bytes(bytes(size - 1))
    assert f"only {size - 1} of the {size} bytes" in damage(path)
