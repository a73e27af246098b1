"""Quantised pools round as their source's do, to within one step."""

import numpy as np
import pytest

from tests.support.compiling import EVERY_TARGET, Artifact
from tests.support.onnx_nets import Net, run_onnxruntime

WINDOWS = {
    "plain": {"kernel_shape": [2, 2], "strides": [2, 2]},
    "padded": {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    "lopsided": {"kernel_shape": [3, 2], "pads": [0, 1, 2, 0]},
    "overhang": {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    "same": {"kernel_shape": [4, 4], "strides": [3, 3], "auto_pad": "SAME_UPPER"},
}
# The scale and zero point of the input, and of the result.
GRIDS = {
    "kept": ((0.03, np.int8(-20)), (0.03, np.int8(-20))),
    "finer": ((0.03, np.int8(11)), (0.011, np.int8(-7))),
    "unsigned": ((0.02, np.uint8(140)), (0.017, np.uint8(100))),
}


def levels(net, grid):
    """The input lies on the grid already, so that only the pools round."""
    values = net.random.integers(-100, 100, (1, 5, 10, 12)) * grid[0]
    return net.QuantizeLinear(net.input(values.shape, value=values.astype("f")), *grid)


def pools(net, x):
    for window in WINDOWS.values():
        yield net.MaxPool(x, **window)
        yield net.AveragePool(x, **window)
        yield net.AveragePool(x, **window, count_include_pad=1)
    yield net.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2])
    yield net.GlobalAveragePool(x)
    yield net.GlobalMaxPool(x)


def assert_within_a_step(net, results, target, folder):
    path = net.save(folder, *results)
    actual = Artifact(path, target, precision=None).run(net.feeds)
    for name, expected in run_onnxruntime(path, net.feeds).items():
        assert np.abs(actual[name].astype(int) - expected).max() <= 1, name


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("grids", GRIDS.values(), ids=GRIDS)
def test_between_quantise_and_dequantise(grids, target, tmp_path):
    net, (before, after) = Net(), grids
    x = net.DequantizeLinear(levels(net, before), *before)
    results = [net.QuantizeLinear(pooled, *after) for pooled in pools(net, x)]
    assert_within_a_step(net, results, target, tmp_path)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_onnxruntimes_own_ops(target, tmp_path):
    net, (before, after) = Net(), GRIDS["unsigned"]
    x, own = levels(net, before), {"domain": "com.microsoft"}
    results = [net.QLinearGlobalAveragePool(x, *before, *after, **own)]
    for name in ("plain", "padded", "lopsided"):
        results.append(net.MaxPool(x, **WINDOWS[name]))
        results += [
            net.QLinearAveragePool(x, *before, *after, **WINDOWS[name], count_include_pad=n, **own)
            for n in (0, 1)
        ]
    assert_within_a_step(net, results, target, tmp_path)
