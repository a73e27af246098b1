"""Integer products in onnxruntime, with levels so large that x86 without VNNI would clip them."""

import numpy as np
import pytest

from poolbuild.verify.runtimes import onnxruntime
from poolbuild.verify.runtimes.exact_products import make_products_exact
from tests.support.onnx_nets import Net

MICROSOFT = {"domain": "com.microsoft"}
DATA = np.full((2, 32), 255, np.uint8)
WEIGHTS = np.tile(np.array([127, 120, -128, 90], np.int8), (32, 1))
SUMS = DATA.astype(int) @ WEIGHTS
DATA_GRID, WEIGHT_GRID = (1.0, np.uint8(0)), (1.0, np.int8(0))
RESULT_GRID = 8192.0, np.uint8(128)
LEVELS = np.rint(SUMS / 8192) + 128


def as_convolution(net, x):
    return net.Reshape(x, np.array([2, 32, 1, 1])), WEIGHTS.T.reshape(4, 32, 1, 1)


def conv_integer(net, x):
    return net.ConvInteger(*as_convolution(net, x), np.uint8(0))


def qlinear_conv(net, x):
    x, weights = as_convolution(net, x)
    return net.QLinearConv(x, *DATA_GRID, weights, *WEIGHT_GRID, *RESULT_GRID)


def in_a_branch(net, x):
    branch = {
        name: net.body(lambda: [net.MatMulInteger(x, WEIGHTS)])
        for name in ("then_branch", "else_branch")
    }
    return net.If(np.True_, **branch)


PRODUCTS = {
    "no zero point": (lambda net, x: net.MatMulInteger(x, WEIGHTS), SUMS),
    "zero points": (
        lambda net, x: net.MatMulInteger(x, WEIGHTS, None, np.arange(4, dtype=np.int8)),
        DATA.astype(int) @ (WEIGHTS - np.arange(4)),
    ),
    "in a branch": (in_a_branch, SUMS),
    "ConvInteger": (conv_integer, SUMS),
    "QLinearConv": (qlinear_conv, LEVELS),
    "QLinearMatMul": (
        lambda net, x: net.QLinearMatMul(x, *DATA_GRID, WEIGHTS, *WEIGHT_GRID, *RESULT_GRID),
        LEVELS,
    ),
    "QGemm": (lambda net, x: net.QGemm(x, *DATA_GRID, WEIGHTS, *WEIGHT_GRID, **MICROSOFT), SUMS),
    "MatMulIntegerToFloat": (
        lambda net, x: net.MatMulIntegerToFloat(x, WEIGHTS, 1.0, np.ones(4, "f"), **MICROSOFT),
        SUMS,
    ),
    "DynamicQuantizeMatMul": (
        lambda net, x: net.DynamicQuantizeMatMul(
            net.Cast(x, to=1), WEIGHTS, np.ones(4, "f"), **MICROSOFT
        ),
        SUMS,
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_sums_are_exact(name, tmp_path):
    net, (product, expected) = Net(), PRODUCTS[name]
    result = product(net, net.input(DATA.shape, value=DATA))
    found = onnxruntime.run(net.save(tmp_path), net.feeds, [result])[result]
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)

    # On other processors the sums are right even if nothing was rewritten.
    model = net.model(result)
    make_products_exact(model.graph)
    assert model != net.model(result)


def test_an_lstm_gives_what_its_unsigned_twin_gives(tmp_path):
    results = []
    for dtype, zero in ((np.int8, 0), (np.uint8, 128)):
        net = Net()
        x = net.input((3, 1, 32), value=np.ones((3, 1, 32), "f"))
        w, r = ((net.random.integers(90, 128, (1, n, 64)) + zero).astype(dtype) for n in (32, 16))
        grid = np.full(1, 1e-4, "f"), np.full(1, zero, dtype)
        y = net.DynamicQuantizeLSTM(x, w, r, *[None] * 5, *grid, *grid, hidden_size=16, **MICROSOFT)
        results.append(onnxruntime.run(net.save(tmp_path), net.feeds, [y])[y])
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_signed_data_is_left_alone(tmp_path):
    net, data = Net(), np.full((2, 32), 127, np.int8)
    y = net.MatMulInteger(net.input(data.shape, value=data), WEIGHTS)
    found = onnxruntime.run(net.save(tmp_path), net.feeds, [y])[y]
    np.testing.assert_array_equal(found, data.astype(int) @ WEIGHTS)
