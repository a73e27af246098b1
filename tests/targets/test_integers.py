"""Integers wrap around and round as their source's do, in every target."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support.compiling import EVERY_TARGET, Artifact
from tests.support.onnx_nets import Net, run_onnx_reference, run_onnxruntime
from tests.support.op_catalogue import ints

pytestmark = pytest.mark.parametrize("target", EVERY_TARGET)


def assert_equal_as_floats(net, results, target, folder, judge=run_onnxruntime):
    """A port of a narrow type would wrap by itself, and hide a step that didn't."""
    path = net.save(folder, *(net.Cast(result, to=TensorProto.FLOAT) for result in results))
    actual = Artifact(path, target).run(net.feeds)
    for name, expected in judge(path, net.feeds).items():
        np.testing.assert_array_equal(actual[name].reshape(expected.shape), expected, name)


def bounded(net, name, values, most):
    """An input that is clipped, as mlmodel asks of those that it computes with."""
    values = np.int32(values)
    return net.Clip(net.input(values.shape, name, values), np.int32(-most), np.int32(most))


def test_bytes_wrap_wherever_they_came_from(target, tmp_path):
    net = Net()
    x = net.input((4,), value=np.array([100, 200, 200, 255], np.uint8))
    wide = bounded(net, "wide", [300, 256, -1, 44], 300)
    first, second = net.Split(x, num_outputs=2, outputs=2)
    results = [
        net.Add(second, second),
        net.Sub(first, second),
        net.Cast(x, to=TensorProto.INT32),
        net.Add(x, x),
        net.Add(net.Concat(x, x, axis=0), np.uint8(255)),
        net.CastLike(wide, x),
        net.Mul(net.CastLike(wide, x), x),
        net.Div(net.Add(x, x), np.uint8(3)),
    ]
    assert_equal_as_floats(net, results, target, tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_arithmetic(dtype, target, tmp_path):
    net, info = Net(), np.iinfo(dtype)
    values = net.random.integers(info.min, info.max, (2, 64), endpoint=True).astype("f")
    values[:, :2] = info.min, info.max
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    a, b = (
        net.Cast(net.input((64,), name, row), to=to) for name, row in zip("ab", values, strict=True)
    )
    results = [op(a, b) for op in (net.Add, net.Sub, net.Mul, net.Max)]
    results += [net.Abs(a), net.Less(results[0], a), net.Cast(results[2], to=TensorProto.INT8)]
    # onnxruntime has few kernels for 16-bit integers.
    assert_equal_as_floats(net, results, target, tmp_path, run_onnx_reference)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.sweep
def test_the_mean_of_integers_is_exact_at_every_count(dtype, target, tmp_path):
    net = Net()
    rows = np.repeat(np.array([[1], [-1], [7], [1000]], dtype), 128, axis=1)
    x = net.input((5, 128), value=np.vstack([rows, net.random.integers(-99, 99, 128, dtype)]))
    x = net.Clip(x, np.array(-1000, dtype), np.array(1000, dtype))
    means = [
        net.ReduceMean(net.Slice(x, ints(0), ints(cells), ints(1)), ints(1))
        for cells in range(1, 129)
    ]
    assert_equal_as_floats(net, [net.Concat(*means, axis=1)], target, tmp_path)


def test_quotients_remainders_and_powers(target, tmp_path):
    net = Net()
    a = bounded(net, "a", np.arange(-100, 101)[:, None], 100)
    b = bounded(net, "b", [-49, -7, -1, 3, 41, 98], 100)
    results = [net.Div(a, b), net.Mod(a, b), net.Mod(a, b, fmod=1), net.Pow(a, np.int32(3))]
    assert_equal_as_floats(net, results, target, tmp_path)
