"""Each target's form of 4-bit weights, in its own runtime. Core ML's values are our evaluator's."""

import numpy as np
import onnx
import pytest

from tests.support.compiling import RUNNABLE_TARGETS, Artifact, assert_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import tflite_ops, weights_in


def plainly_rounded(weights):
    """To the nearest of 15 levels, in blocks of 32."""
    blocks = weights.reshape(-1, 32)
    steps = np.abs(blocks).max(1, keepdims=True) / 7
    return (np.rint(blocks / steps) * steps).reshape(weights.shape)


def error_of(weights, target, folder, **options):
    """That of the stored weights, as a share of that of plain rounding."""
    net = Net()
    net.Gemm(net.input((weights.shape[1],) * 2), weights, transB=1)
    artifact = Artifact(net.save(folder), target, precision="int4", **options)
    errors = (x - weights for x in (weights_in(artifact), plainly_rounded(weights)))
    return np.divide(*map(np.linalg.norm, errors)), artifact


@pytest.mark.parametrize(("target", "most"), [("tflite", 0.91), ("mnn", 0.84), ("onnx", 0.84)])
def test_searching_beats_plain_rounding_and_zero_points_gain_more(target, most, tmp_path):
    assert error_of(Net().weights(64, 128), target, tmp_path)[0] < most


@pytest.mark.parametrize("target", ["mnn", "onnx"])
def test_zero_points_follow_weights_of_one_sign(target, tmp_path):
    assert error_of(np.abs(Net().weights(64, 128)), target, tmp_path)[0] < 0.55


def test_onnx_stores_its_zero_points_in_four_bits(tmp_path):
    _, artifact = error_of(Net().weights(64, 128), "onnx", tmp_path)
    stored = onnx.load(artifact.path).graph.initializer
    sizes = [np.prod(x.dims) for x in stored if x.data_type == onnx.TensorProto.INT4]
    assert sorted(sizes) == [64 * 4, 64 * 128]


@pytest.mark.parametrize("target", [x for x in ("mlpackage", "aimodel") if x in RUNNABLE_TARGETS])
def test_a_table_has_sixteen_values_for_eight_rows_and_is_smaller(target, tmp_path):
    weights = Net().weights(128, 256)
    error, tables = error_of(weights, target, tmp_path, int4_form="tables")
    _, blocks = error_of(weights, target, tmp_path)
    assert error < 1.05 and max(len(set(x)) for x in weights_in(tables).reshape(-1, 8 * 256)) == 16
    assert tables.made.contents["layer_precisions"] == blocks.made.contents["layer_precisions"]
    sizes = [sum(file.size for file in x.made.files) for x in (tables, blocks)]
    assert sizes[0] < sizes[1]


def test_rows_of_unlike_sizes_get_a_table_each(tmp_path):
    weights = Net().weights(32, 256) * np.float32(2.0 ** -(np.arange(32)[:, None] % 8))
    _, artifact = error_of(weights, "mlpackage", tmp_path, int4_form="tables")
    errors = np.linalg.norm(weights_in(artifact) - weights, axis=1)
    assert (errors < 0.13 * np.linalg.norm(weights, axis=1)).all()


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((1, 64, 7, 6), (1, 1), {}),
        ((2, 32, 7, 6), (3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 32, 8, 9), (3, 2), {"pads": [0, 1, 2, 0], "strides": [2, 3], "dilations": [2, 1]}),
        ((1, 64, 9, 9), (1, 1), {"strides": [2, 2]}),
        ((1, 32, 11), (5,), {"pads": [4, 0]}),
    ],
)
def test_tflite_convolves_in_four_bits(shape, kernel, attributes, tmp_path):
    net = Net()
    # 4 bits hold these exactly, so only the rounding of the input is left.
    weights = net.random.integers(-7, 8, (32, shape[1], *kernel)).astype("f")
    weights[:, ::32], weights[:, 1::32] = 7, -8
    weights *= 2.0 ** net.random.integers(-3, 1, (32, 1, *kernel))
    net.Relu(net.Conv(net.input(shape), weights, net.noise(32), **attributes))
    artifact = Artifact(path := net.save(tmp_path), "tflite", precision="int4")
    kernels = [(name, taken) for name, taken, _ in tflite_ops(artifact.path) if "int4" in taken]
    assert kernels == [("FULLY_CONNECTED", "float32 int4 float32")]
    (actual,), (expected,) = (
        artifact.run(net.feeds).values(),
        run_onnxruntime(path, net.feeds).values(),
    )
    assert_close(actual, expected, 0.015)
