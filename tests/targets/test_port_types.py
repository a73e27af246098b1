"""What the build says about inputs and outputs whose type a target lacks."""

import numpy as np

from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net


def test_inputs_of_one_type_share_a_warning(tmp_path):
    net = Net()
    ids, mask = (net.input((3,), name, np.arange(3)) for name in ("ids", "mask"))
    net.Cast(net.Mul(ids, mask), to=1)
    warnings = Artifact(net.save(tmp_path), "mlpackage").made.warnings
    assert warnings == ("inputs 'ids', 'mask' are int32 in mlpackage, which has no int64",)
