"""Running a saved .tflite on the GPU, in fp32 and in the half precision that is its default."""

import numpy as np
import pytest

from poolbuild.verify.runtimes import litert_gpu
from tests.support.compiling import assert_close

both_precisions = pytest.mark.parametrize("in_fp32", [True, False], ids=["fp32", "default"])
# In half precision the lowest float is -65,504 or -inf. No other expected value is this low.
_AS_LOW_AS_HALF_GOES = -30_000


def assert_right_on_gpu(artifact, feeds, expected, in_fp32=True, tolerance=None, label=""):
    """Only the outputs in `expected` are computed. Gives the kinds of op that the GPU declined."""
    fed = {own: feeds[name] for name, own in artifact.made.inputs.items()}
    wanted = [artifact.made.outputs[name] for name in expected]
    outcome = litert_gpu.accelerated(artifact.path, fed, wanted, in_fp32=in_fp32)
    results, declined = outcome.tensors, outcome.declined
    for own, (name, values) in zip(wanted, expected.items(), strict=True):
        pair = [np.asarray(x, np.float64) for x in (results[own], values)]
        is_lowest = pair[1] < _AS_LOW_AS_HALF_GOES
        # These are checked on their own, or they would set the scale for all the others.
        ceiling = values[is_lowest] * 0.999 if in_fp32 else _AS_LOW_AS_HALF_GOES
        assert pair[0].shape == pair[1].shape, f"{label} {name}"
        assert (pair[0][is_lowest] <= ceiling).all(), f"{label} {name}"
        actual, rest = (np.where(is_lowest, 0, x) for x in pair)
        assert_close(actual, rest, tolerance or (2e-4 if in_fp32 else 1e-2), f"{label} {name}")
    return declined
