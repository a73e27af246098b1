"""Calls in a row to a saved artifact, with states that its runtime's process keeps."""

import numpy as np
import pytest

from poolbuild.targets import TARGETS
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError
from tests.support.compiling import EVERY_TARGET, Artifact, assert_close, runtime
from tests.support.onnx_nets import Net


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_state_starts_as_zeros_and_is_kept(target, tmp_path):
    net = Net()
    total = net.Add(net.input((2, 3), "x"), net.input((2, 3), "total"))
    y = net.Sin(total)
    artifact = Artifact(net.save(tmp_path, y, total), target)
    process, names = runtime(TARGETS[target].runtime), artifact.made.outputs
    rows, states = net.noise(4, 2, 3), {"total": names[total]}
    with pytest.raises(RuntimeFailedError, match="states were lost"):
        process.call(artifact.path, None, {"x": rows[0]}, [names[y]], states, False)
    for _ in range(2):
        for turn, x in enumerate(rows):
            given = process.call(artifact.path, None, {"x": x}, [names[y]], states, turn == 0)
            assert_close(given[names[y]], np.sin(rows[: turn + 1].sum(0)))
