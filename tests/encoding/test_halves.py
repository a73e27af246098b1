import numpy as np
import pytest

from poolbuild.encoding.halves import rounded_by_adding, to_halves


def assert_as_numpy_casts(convert, values):
    with np.errstate(over="ignore"):
        ours, numpys = convert(values), values.astype(np.float16)
    np.testing.assert_array_equal(ours.view(np.uint16), numpys.view(np.uint16))


@pytest.mark.parametrize("ulps", [-1, 0, 1])
@pytest.mark.parametrize("share", [0, 0.5])
def test_every_half_and_every_tie_between_two(share, ulps):
    halves = np.arange(0x7800, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = halves[:-1] + np.diff(halves) * np.float32(share)
    values = np.maximum(values.view(np.int32) + ulps, 0).view(np.float32)
    assert_as_numpy_casts(rounded_by_adding, np.concatenate([values, -values]))


def test_random_bits_down_to_the_least_float():
    bits = np.random.default_rng(0).integers(0, np.float32(32768).view(np.uint32), 1 << 16)
    bits[::2] |= 1 << 31
    assert_as_numpy_casts(rounded_by_adding, bits.astype(np.uint32).view(np.float32))


@pytest.mark.parametrize("size", [0, 5, 5000, 70000])
@pytest.mark.parametrize("odd_one", [65504, 65520, -1e30, np.inf, np.nan])
def test_values_at_and_beyond_the_top_of_the_range(size, odd_one):
    values = np.linspace(-3, 3, size, dtype=np.float32)
    values[-1:] = odd_one
    assert_as_numpy_casts(to_halves, values)
