"""What the build says about inputs and outputs whose type a target lacks."""

import numpy as np
import pytest

from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net


@pytest.mark.parametrize(
    ("target", "change"),
    [
        ("mlpackage", "int32 in mlpackage, which has no int64"),
        ("tflite", "int64 in tflite, but values must fit in an int32"),
    ],
)
def test_inputs_of_one_type_share_a_warning(target, change, tmp_path):
    net = Net()
    ids, mask = (net.input((3,), name, np.arange(3)) for name in ("ids", "mask"))
    net.Cast(net.Mul(ids, mask), to=1)
    warnings = Artifact(net.save(tmp_path), target).made.warnings
    assert warnings == (f"inputs 'ids', 'mask' are {change}",)
