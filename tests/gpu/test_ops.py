"""Random graphs, and each known fault of the GPU, against onnxruntime."""

import numpy as np
import pytest

from tests.conformance.gpu_forms import FAULTS, INT8_FAULTS
from tests.gpu.accelerator import assert_right_on_gpu, both_precisions
from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.random_graphs import RandomGraph

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("steps", [1, 3])
def test_random_graphs(steps, tmp_path):
    seeds, ran = range(1000 * steps, 1000 * steps + 120 // steps), 0
    for seed in seeds:
        graph = RandomGraph(seed, steps)
        path, feeds = graph.net.save(tmp_path, *graph.outputs), graph.net.feeds
        expected = run_onnxruntime(path, feeds)
        artifact = Artifact(path, "tflite")
        assert_right_on_gpu(artifact, feeds, expected, label=f"seed {seed}")
        contents = artifact.made.contents
        ran += sum(contents["ops"].values()) > sum(
            len(x["ops"]) for x in contents["off_accelerator"]
        )
    assert ran > 0.7 * len(seeds)


def built(fault, folder, **options):
    shape, layers = fault
    net = Net()
    layers(net, net.input(shape))
    path = net.save(folder)
    return Artifact(path, "tflite", **options), net.feeds, run_onnxruntime(path, net.feeds)


@both_precisions
@pytest.mark.parametrize("name", FAULTS)
def test_a_known_fault_is_avoided_without_leaving_the_gpu(name, in_fp32, tmp_path):
    artifact, feeds, expected = built(FAULTS[name], tmp_path)
    assert assert_right_on_gpu(artifact, feeds, expected, in_fp32) == []


@both_precisions
@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("name", INT8_FAULTS)
def test_narrow_weights_run_whole(name, precision, in_fp32, tmp_path):
    artifact, feeds, expected = built(INT8_FAULTS[name], tmp_path, precision=precision)
    assert assert_right_on_gpu(artifact, feeds, expected, in_fp32, tolerance=2e-2) == []


def test_indices_beyond_half_precision_are_exact(tmp_path):
    net = Net()
    x = net.input((1, 2, 70, 70), value=net.random.integers(-99, 99, (1, 2, 70, 70)).astype("f"))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    values, indices = net.MaxPool(x, outputs=2, **window)
    path = net.save(tmp_path, indices, net.MaxUnpool(values, indices, **window))
    expected = run_onnxruntime(path, net.feeds)
    assert_right_on_gpu(Artifact(path, "tflite"), net.feeds, expected, False, tolerance=1e-9)


@both_precisions
@pytest.mark.parametrize(
    "shapes",
    [(1, 3, (8, 20), (8, 20)), [(1, 3, 8, 8), (1, 3, 9, 14), (1, 3, 20, 11)]],
    ids=["a range", "a list"],
)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"dilations": [2, 2]}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("AveragePool", {"count_include_pad": 1, "ceil_mode": 1}),
    ],
)
def test_pools_of_flexible_sizes(op, attributes, shapes, in_fp32, tmp_path):
    net = Net()
    x = net.conv(net.input((1, 3, 8, 8), declared=(1, 3, "h", "w")), 3, 4, 1, 1)
    getattr(net, op)(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, **attributes)
    path = net.save(tmp_path)
    artifact = Artifact(path, "tflite", shapes={"x": shapes})
    for size in (8, 8), (9, 14), (20, 11):
        feeds = {"x": net.noise(1, 3, *size) - np.float32(1)}
        assert_right_on_gpu(artifact, feeds, run_onnxruntime(path, feeds), in_fp32)
