"""MNN's low precision, which is fp16 arithmetic on ARM."""

import numpy as np
import pytest

from tests.arm.back_ends import ARM_BACK_ENDS
from tests.conformance.cases import CASES
from tests.conformance.judging import outcome_of
from tests.conformance.refusals import pinned
from tests.support.onnx_nets import Net

pytestmark = pytest.mark.arm

LOW = ARM_BACK_ENDS["mnn-arm-low"]
_PORTS = "an input or an output is infinite, or beyond 65,504"
_MASK = "a mask is clipped to -65,504, which no longer swallows the scores"
_FLUSHED = "a step's result is too small for fp16, and its logarithm is taken"
_DIGITS = "it needs more than 11 bits"
BEYOND_HALF = {
    "edges/activations_at_extremes": _PORTS,
    "edges/almost_a_gelu": _DIGITS,
    "edges/clips_at_extremes": _PORTS,
    "edges/filled_scores_and_a_second_mask": _MASK,
    "edges/functions_at_extremes": _PORTS,
    "edges/infinities_in_what_is_kept": _PORTS,
    "edges/infinities_that_a_layer_makes": _PORTS,
    "edges/infinities_that_kernels_clip": _PORTS,
    "edges/large_floats_from_small_numbers": _PORTS,
    "edges/large_scores_of_a_few_classes": _DIGITS,
    "edges/logs_of_small_results": _FLUSHED,
    "edges/masked_rows": _PORTS,
    "edges/pads_of_no_rows": _PORTS,
    "edges/pairs_of_extremes": _PORTS,
    "edges/pools_that_formats_say_differently": _PORTS,
    "edges/remainders_of_large_floats": _PORTS,
    "examples/onnx/classifier": _DIGITS,
    "models/attention-filled-row-with-large-scores": _MASK,
    "models/log-of-small-softplus": _FLUSHED,
    "models/running-mean-with-count": "a count is beyond 65,504",
}


@pytest.mark.parametrize("name", CASES)
def test_case(name, tmp_path):
    outcome = outcome_of(CASES[name](tmp_path)._replace(tolerance=1e-2), LOW, tmp_path)
    assert bool(outcome.refused) == (LOW.target in pinned().get(name, ()))
    assert bool(outcome.wrong) == (name in BEYOND_HALF), outcome.wrong or "it is now right"


def result_of(net, back_end, folder, **options):
    (result,) = ARM_BACK_ENDS[back_end].load(net.save(folder), folder, options)(net.feeds).values()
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


@pytest.mark.parametrize("is_in_a_loop", [False, True])
def test_layers_that_are_kept_in_fp32_have_its_range_and_its_digits(is_in_a_loop, tmp_path):
    net = Net()
    x = net.input((16,), value=np.linspace(1, 2, 16, dtype="f"))

    def layers(x):
        return net.Sin(net.Mul(x, 123456.789, name="phase"), name="wave")

    if is_in_a_loop:
        net.loop(net.input((), "turns", np.array(1)), x, layers)
        net.nodes[-1].name = "loop"
    else:
        layers(x)
    expected = np.sin(net.feeds["x"] * np.float32(123456.789))
    names = tuple(f"{'loop/' * is_in_a_loop}{name}" for name in ("phase", "wave"))
    kept = result_of(net, "mnn-arm-low", tmp_path, keep_fp32=names)
    np.testing.assert_allclose(kept, expected, atol=1e-3)
    assert not np.allclose(result_of(net, "mnn-arm-low", tmp_path), expected, atol=0.1)
