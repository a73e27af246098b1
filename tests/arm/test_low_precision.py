"""MNN's low precision, which is fp16 arithmetic on ARM."""

import numpy as np
import pytest

from tests.conformance.back_ends import ON_DEVICES
from tests.support.onnx_nets import Net

pytestmark = pytest.mark.arm


def result_of(net, back_end, folder, **options):
    (result,) = ON_DEVICES[back_end].load(net.save(folder), folder, options)(net.feeds).values()
    return result


@pytest.mark.parametrize(("back_end", "dtype"), [("mnn-arm", "f4"), ("mnn-arm-low", "f2")])
def test_it_rounds_as_its_type_does(back_end, dtype, tmp_path):
    net = Net()
    net.Add(net.input((64,), "a"), net.input((64,), "b"))
    a, b = (x.astype(dtype) for x in net.feeds.values())
    np.testing.assert_array_equal(result_of(net, back_end, tmp_path), a + b)


@pytest.mark.parametrize(("back_end", "total"), [("mnn-arm", 4096), ("mnn-arm-low", 2048)])
def test_products_are_summed_in_its_type(back_end, total, tmp_path):
    """In fp16, 2048 + 1 is 2048. With only its storage in fp16, the sum would be exact."""
    net, ones = Net(), np.ones((4096, 2), "f")
    net.MatMul(net.input(ones.T.shape, "a", ones.T), net.input(ones.shape, "b", ones))
    assert (result_of(net, back_end, tmp_path) == total).all()


def two_layers(factor, last, is_in_a_loop):
    """The net, and the names of its layers. `last` gets the net, the product and the input."""
    net = Net()
    x = net.input((16,), value=np.linspace(1, 2, 16, dtype="f"))

    def layers(x):
        return last(net, net.Mul(x, factor, name="product"), x)

    if is_in_a_loop:
        net.loop(net.input((), "turns", np.array(1)), x, layers)
        net.nodes[-1].name = "loop"
    else:
        layers(x)
    return net, tuple(f"{'loop/' * is_in_a_loop}{name}" for name in ("product", "last"))


@pytest.mark.parametrize("is_in_a_loop", [False, True])
def test_a_phase_has_the_range_of_fp32_even_with_no_setting(is_in_a_loop, tmp_path):
    net, names = two_layers(123456.789, lambda net, y, _: net.Sin(y, name="last"), is_in_a_loop)
    expected = np.sin(net.feeds["x"] * np.float32(123456.789))
    for kept in (names, ()):
        actual = result_of(net, "mnn-arm-low", tmp_path, keep_fp32=kept)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("is_in_a_loop", [False, True])
def test_layers_that_are_kept_in_fp32_have_its_digits(is_in_a_loop, tmp_path):
    net, names = two_layers(1.0001, lambda net, y, x: net.Sub(y, x, name="last"), is_in_a_loop)
    expected = net.feeds["x"] * 1e-4
    kept = result_of(net, "mnn-arm-low", tmp_path, keep_fp32=names)
    np.testing.assert_allclose(kept, expected, rtol=0.01)
    assert not np.allclose(result_of(net, "mnn-arm-low", tmp_path), expected, rtol=0.5)
