"""What can be said of a model that doesn't build: its pools, and whether it is too large."""

import json

import onnx
import pytest

from poolbuild import ModelError, inspect_model, limits
from poolbuild.encoding.wire import delimited
from tests.support.caffe_nets import input_layer, layer
from tests.support.mmdnn_nets import data_input, node
from tests.support.onnx_nets import Net

pytestmark = pytest.mark.usefixtures("warm_workers")


def assert_shown_but_refused(project, source, pools, cause):
    document = inspect_model(source, root=project.root)
    assert {pool["name"]: pool["output_shape"] for pool in document["pools"]} == pools
    assert all(cause in "\n".join(lines) for lines in document["lacks"].values())
    assert cause in document["warnings"][-1]
    for pools_only in (False, True):
        assert cause in project.build(pools_only=pools_only).models[0].error


def caffe_pool(bottom, top):
    return layer("Pooling", bottom, top, "pooling_param { kernel_size: 2 stride: 2 }")


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (layer("ReLU", "first", ""), "it has no top"),
        (layer("ReLU", "absent", "y") + caffe_pool("y", "hidden"), "nothing makes its input"),
        (layer("ReLU", "last", "y"), "is made only later"),
        (layer("Concat", "x first", "y") + caffe_pool("y", "hidden"), "1, 2, 8, 8"),
        (layer("ReLU", "first", "first", "relu_param { negative_slop: 1 }"), "negative_slop"),
    ],
)
def test_caffe_pools_on_both_sides_of_a_fault(project, faulty, cause):
    text = input_layer("x", 1, 2, 8, 8) + caffe_pool("x", "first") + faulty
    source = project.write("models/net.prototxt", text + caffe_pool("first", "last"))
    assert_shown_but_refused(project, source, {"first": [1, 2, 4, 4], "last": [1, 2, 2, 2]}, cause)


def test_a_caffe_pool_with_no_top(project):
    text = input_layer("x", 1, 2, 8, 8) + caffe_pool("x", "")
    assert_shown_but_refused(
        project, project.write("models/net.prototxt", text), {"Pooling": [1, 2, 4, 4]}, "no top"
    )


def mmdnn_pool(name, source, size):
    window = {"kernel_shape": [1, 2, 2, 1], "strides": [1, 2, 2, 1]}
    return node(name, "Pool", source, (size, size, 2), pooling_type="MAX", **window)


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (node("y", "Relu", "absent", (4, 4, 2)), "nothing makes its input"),
        (node("y", "Add", "first absent", (4, 4, 2)), "nothing makes its input"),
        (node("y", "Relu", ":0", (4, 4, 2)), "has no name"),
        (node("y", "Relu", "x", (4, 4, 2)), "the file records"),
    ],
)
def test_mmdnn_pools_follow_the_recorded_shapes_past_a_fault(project, faulty, cause):
    nodes = [data_input("x", 8, 8, 2), mmdnn_pool("first", "x", 4), faulty]
    source = project.write(
        "models/net.json", json.dumps({"node": [*nodes, mmdnn_pool("last", "y", 2)]})
    )
    assert_shown_but_refused(project, source, {"first": [1, 2, 4, 4], "last": [1, 2, 2, 2]}, cause)


def test_an_mmdnn_graph_that_never_reads_its_input(project):
    nodes = [data_input("x", 8, 8, 2), node("y", "Relu", "0", (4, 4, 2)), mmdnn_pool("p", "y", 2)]
    source = project.write("models/net.json", json.dumps({"node": nodes}))
    assert_shown_but_refused(project, source, {"p": [1, 2, 2, 2]}, "nothing makes its input")


@pytest.mark.parametrize(
    ("other", "cause"),
    [("absent", "nothing makes its input"), ("w0", "holds 4"), ("x", "1, 2, 8, 8")],
)
def test_onnx_pools_on_both_sides_of_a_fault(project, other, cause):
    net, window = Net(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = net.input((1, 2, 8, 8))
    first = net.MaxPool(x, name="first", **window)
    net.Mul(first, net.noise(4))
    net.initializers[0].raw_data = bytes(4)
    y = net.Add(first, other)
    model = net.model(y, net.MaxPool(first, name="last", **window))
    source = project.write("models/net.onnx", model.SerializeToString())
    assert_shown_but_refused(project, source, {"first": [1, 2, 4, 4], "last": [1, 2, 2, 2]}, cause)


def test_with_no_pool_to_show_the_fault_is_the_answer(project):
    text = input_layer("x", 1, 2, 8, 8) + caffe_pool("absent", "y")
    with pytest.raises(ModelError, match=r"net\.prototxt:2: layer 'y': nothing makes"):
        inspect_model(project.write("models/net.prototxt", text), root=project.root)


def onnx_with(count):
    model = onnx.ModelProto(opset_import=[{"version": 17}], graph={"output": [{"name": "y"}]})
    made_twice = delimited(1, delimited(2, b"y"))
    return model.SerializeToString() + delimited(7, made_twice * count)


@pytest.mark.parametrize(
    ("extension", "with_nodes"),
    [
        (".onnx", onnx_with),
        (".prototxt", lambda count: "layer { ? }\n" * count + "# layer {}"),
        (".prototxt", lambda count: "layers { layer { ? } }\n" * count),
        (".json", lambda count: '{"node": [' + '{"op": ?},' * count),
        (".pb", lambda count: delimited(1, b"\x22\x02\x0a\x00\xff") * count),
    ],
)
def test_layers_are_counted_before_any_is_read(project, monkeypatch, extension, with_nodes):
    """Each is faulty, so reading one gives another error."""
    monkeypatch.setattr(limits, "LAYERS", 100)
    for count in (100, 101):
        project.write(f"models/net{extension}", with_nodes(count))
        error = project.build().models[0].error
        assert ("beyond the limit of 100 " in error) == (count > 100)
