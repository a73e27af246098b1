"""MMdnn's .npy is a pickle: arrays load as every Python wrote them, and nothing else does."""

import collections
import io
import pickle

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.jobs import ReadOptions
from poolbuild.readers.dispatch import read_model
from tests.support.caffe_nets import run_graph
from tests.support.mmdnn_nets import data_input, node, write_graph

W = np.arange(6, dtype=np.float32).reshape(3, 2)
ROW = np.array([[1, 10, 100]], np.float32)
DENSE = node("y", "FullyConnected", "x", units=2)


def npy(layers, protocol=3):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|O", "fortran_order": False, "shape": ()}
    )
    return header.getvalue() + pickle.dumps(np.array(layers, dtype=object), protocol)


def read(folder, content, op=DENSE):
    source = write_graph(folder / "net.json", [data_input("x", 3), op])
    source.files["weights"].path.write_bytes(content)
    return read_model(source, ReadOptions())


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("stored", [W, np.asfortranarray(W), W.astype(">f8"), W.astype("f2")])
def test_arrays_in_every_protocol_and_layout(protocol, stored, tmp_path):
    layers = {"y": {"weights": stored}, "other": {"a": np.float32(1), "b": 2**40, "c": None}}
    graph = read(tmp_path, npy(layers, protocol)).graph()
    np.testing.assert_array_equal(run_graph(graph, {"x": ROW})["y"], ROW @ W)


def test_python_2_strings_and_numpy_1_names(tmp_path):
    content = npy({"y": {"weights": W}}).replace(b"numpy._core", b"numpy.core")
    content = content.replace(b"X\x07\0\0\0weights", b"U\x07weights").replace(b"C\x18", b"U\x18")
    graph = read(tmp_path, content).graph()
    np.testing.assert_array_equal(run_graph(graph, {"x": ROW})["y"], ROW @ W)
    is_view_of_the_file = not graph.outputs[0].node.inputs[1].weights.array.flags.writeable
    assert is_view_of_the_file


def test_a_lone_caffe_scale_has_its_trained_values_not_its_fillers(tmp_path):
    scale = node("y", "Affine", "x", use_scale=True, use_bias=True, gamma=1.0, beta=0.0)
    graph = read(tmp_path, npy({"y": [W[:, 0], W[:, 1]]}), scale).graph()
    assert run_graph(graph, {"x": ROW})["y"].tolist() == [[1, 23, 405]]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_calls_a_function_is_refused_and_not_run(protocol, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(ModelError, match=r"asks for '_?io\.open'"):
        read(tmp_path, npy({"y": MakesAFile()}, protocol)).graph()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"not an array at all", "no .npy header"),
        (npy({"y": {"weights": W}})[:-20], "cut short"),
        (npy({"y": collections.Counter()}), "'collections.Counter'"),
        (npy({"y": {"weights": W.astype(object)}}), "holds more than arrays"),
        (npy({"z": {"weights": W}}), "no weights for it"),
        (npy({"y": {"weights": W.T}}), r"needs 'weights \[3, 2\]'.*has 'weights \[2, 3\]'"),
        (npy({"y": {"weights": W, "mask": W}}), "don't fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_weights_stop_the_build_but_not_inspection(content, message, tmp_path):
    model = read(tmp_path, content)
    assert model.outputs[0].node.shape == (1, 2)
    with pytest.raises(ModelError, match=message):
        model.graph()
