import os
import signal

import pytest

from poolbuild.verify import verdicts
from poolbuild.verify.runtimes import lease
from poolbuild.verify.runtimes.runtime_process import Runtime
from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net
from tests.support.verdicts import verdicts_of


@pytest.fixture
def started(monkeypatch):
    """The runtimes' processes, in the order in which they start."""
    lease.stop_idle_runtimes()
    processes, start = [], Runtime._start
    monkeypatch.setattr(Runtime, "_start", lambda x: processes.append(start(x)) or processes[-1])
    return processes


def scaling(folder, factor):
    net = Net()
    net.Mul(net.input((2, 3)), factor)
    return Artifact(net.save(folder, name=f"times{factor}"), "onnx")


def test_a_runtime_serves_the_next_model_until_one_fails(tmp_path, started):
    double, triple = scaling(tmp_path, 2.0), scaling(tmp_path, 3.0)
    assert double.verdict().passed and triple.verdict().passed
    assert len(started) == 1
    assert not verdicts_of([double], [triple.path])[0].passed
    assert started[0].has_ended()
    assert double.verdict().passed and len(started) == 2


def test_a_runtime_that_died_while_idle_fails_no_model(tmp_path, started):
    double = scaling(tmp_path, 2.0)
    first = double.verdict()
    os.kill(started[0].pid, signal.SIGKILL)
    started[0].has_ended(wait=True)
    assert first.passed and double.verdict() == first


def test_no_runtime_stays_after_a_large_model(tmp_path, started, monkeypatch):
    monkeypatch.setattr(verdicts, "_SMALL_SOURCE_BYTES", 10)
    assert scaling(tmp_path, 2.0).verdict().passed
    assert started[0].has_ended()
