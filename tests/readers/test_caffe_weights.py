"""Caffemodels in every encoding, and how their blobs find their layers."""

import struct

import numpy as np
import pytest

from poolbuild.encoding.wire import delimited, varint
from poolbuild.errors import ModelError
from poolbuild.ir.running import run_graph
from poolbuild.jobs import ReadOptions, SourceFile
from poolbuild.readers.caffe.mean import read_mean
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import (
    caffe_source,
    encode_blob,
    encode_caffemodel,
    encode_shape,
    input_layer,
    layer,
    read_net,
)

W = np.arange(30, dtype=np.float32).reshape(3, 10)
ROW = np.arange(10, dtype=np.float32)[None]
PRODUCT = "inner_product_param { num_output: 3 bias_term: false }"
NET = input_layer("x", 1, 10) + layer("InnerProduct", "x", "y", PRODUCT)


def read(folder, weights, text=NET):
    (folder / "net.prototxt").write_text(text)
    (folder / "net.caffemodel").write_bytes(weights)
    return read_model(
        caffe_source(folder / "net.prototxt", folder / "net.caffemodel"), ReadOptions()
    )


def legacy_shape(*sizes):
    return b"".join(varint(number << 3) + varint(size) for number, size in enumerate(sizes, 1))


def unpacked(tag, layout, values):
    return b"".join(bytes([tag]) + struct.pack(layout, value) for value in values.flat)


BLOBS = {
    "packed": encode_blob(W),
    "unpacked": encode_shape(W.shape) + unpacked(0x2D, "<f", W),
    "unpacked, with gradients": unpacked(0x2D, "<f", W)
    + unpacked(0x35, "<f", -W)
    + encode_shape(W.shape),
    "in pieces": b"".join(delimited(5, row.tobytes()) for row in W) + encode_shape(W.shape),
    "double": encode_shape(W.shape) + delimited(8, W.astype("<f8").tobytes()),
    "unpacked double": encode_shape(W.shape) + unpacked(0x41, "<d", W),
    "four axes": legacy_shape(1, 1, 3, 10) + delimited(5, W.tobytes()),
    "unpacked shape": delimited(7, b"\x08\x03\x08\x0a") + delimited(5, W.tobytes()),
    "raw half": encode_shape(W.shape) + b"\x50\x02" + delimited(12, W.astype("<f2").tobytes()),
}
GENERATIONS = {
    "v0": lambda blob: delimited(2, delimited(1, delimited(1, b"y") + delimited(50, blob))),
    "v1": lambda blob: delimited(2, delimited(4, b"y") + b"\x28\x0e" + delimited(6, blob)),
    "v2": lambda blob: delimited(100, delimited(1, b"y") + delimited(7, blob)),
}


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("encoding", BLOBS)
def test_every_encoding(generation, encoding, tmp_path):
    graph = read(tmp_path, delimited(1, b"net") + GENERATIONS[generation](BLOBS[encoding])).graph()
    np.testing.assert_array_equal(run_graph(graph, {"x": ROW})["y"], ROW @ W.T)
    is_view_of_the_file = not graph.outputs[0].node.inputs[1].weights.array.flags.writeable
    assert is_view_of_the_file == (encoding != "in pieces")


def test_layers_with_one_name_take_their_weights_in_order(tmp_path):
    text = NET + layer("ReLU", "x", "r", name="y") + layer("InnerProduct", "r", "z", PRODUCT, "y")
    stored = [("y", "InnerProduct", [W]), ("y", "ReLU", []), ("y", "InnerProduct", [2 * W])]
    results = run_graph(read(tmp_path, encode_caffemodel(stored), text).graph(), {"x": ROW})
    np.testing.assert_array_equal([results["y"], results["z"] / 2], [ROW @ W.T] * 2)


@pytest.mark.parametrize("stored", [[("z", W)], [("y", W)], [("y", -W), ("z", W)]])
def test_shared_blobs_are_the_last_copy_in_the_file(stored, tmp_path):
    shared = [layer("InnerProduct", "x", top, 'param { name: "w" } ' + PRODUCT) for top in "yz"]
    weights = encode_caffemodel((name, "InnerProduct", [blob]) for name, blob in stored)
    graph = read(tmp_path, weights, input_layer("x", 1, 10) + "".join(shared)).graph()
    np.testing.assert_array_equal(list(run_graph(graph, {"x": ROW}).values()), [ROW @ W.T] * 2)


def test_blobs_in_the_prototxt(tmp_path):
    blobs = "blobs { shape { dim: 2 } data: [2, 3] }"
    graph = read_net(tmp_path, input_layer("x", 1, 2) + layer("Scale", "x", "y", blobs)).graph()
    assert run_graph(graph, {"x": np.ones((1, 2))})["y"].tolist() == [[2, 3]]


def test_a_bilinear_filler_needs_no_file(tmp_path):
    fields = 'num_output: 1 kernel_size: 4 bias_term: false weight_filler { type: "bilinear" }'
    up = layer("Deconvolution", "x", "y", f"convolution_param {{ {fields} }}")
    model = read_net(tmp_path, input_layer("x", 1, 1, 1, 1) + up)
    result = run_graph(model.graph(), {"x": np.full((1, 1, 1, 1), 16)})["y"]
    np.testing.assert_array_equal(result[0, 0], np.outer([1, 3, 3, 1], [1, 3, 3, 1]))
    assert "come from its filler" in model.warnings[0]


def test_a_constant_filler_counts_only_if_it_is_never_learned(tmp_path):
    def scaled(rate):
        body = f"param {{ lr_mult: {rate} }} scale_param {{ filler {{ value: 3 }} }}"
        return read_net(tmp_path, input_layer("x", 1, 10) + layer("Scale", "x", "y", body))

    np.testing.assert_array_equal(run_graph(scaled(0).graph(), {"x": ROW})["y"], 3 * ROW)
    with pytest.raises(ModelError, match="needs trained weights"):
        scaled(1).graph()


def test_absent_weights_name_the_file_and_the_setting(tmp_path):
    model = read_net(tmp_path, NET)
    assert model.outputs[0].node.shape == (1, 3)
    with pytest.raises(ModelError, match=r"save them as net\.caffemodel"):
        model.graph()
    source = caffe_source(tmp_path / "net.prototxt")._replace(
        settings_table="[models.net]", weight_candidates=("a.caffemodel", "b.caffemodel")
    )
    with pytest.raises(ModelError, match=r"(?s)'b\.caffemodel'.*weights = \"a\.caffemodel\""):
        read_model(source, ReadOptions()).graph()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x89HDF\r\n", "HDF5"),
        (GENERATIONS["v2"](BLOBS["packed"])[:-9], "truncated"),
        (
            GENERATIONS["v2"](encode_shape([2**40, 2**40]) + delimited(5, bytes(4))),
            "holds 1 values",
        ),
        (encode_caffemodel([("yy", "InnerProduct", [W])]), "no weights for it"),
        (encode_caffemodel([("y", "InnerProduct", [W.T])]), r"needs \[3, 10\].* has \[10, 3\]"),
        (encode_caffemodel([("y", "InnerProduct", [W, W[:, 0]])]), r"has \[3, 10\] and \[3\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_weights_stop_the_build_but_not_inspection(weights, message, tmp_path):
    model = read(tmp_path, weights)
    assert model.outputs[0].node.shape == (1, 3)
    with pytest.raises(ModelError, match=message):
        model.graph()


def test_mean_image(tmp_path):
    file = SourceFile(tmp_path / "mean.binaryproto", "mean.binaryproto")
    file.path.write_bytes(legacy_shape(1, 3, 2, 5) + delimited(5, W.tobytes()))
    np.testing.assert_array_equal(read_mean(file), W.reshape(3, 2, 5))
    file.path.write_bytes(encode_blob(W))
    with pytest.raises(ModelError, match="not a Caffe mean image"):
        read_mean(file)
