"""A worker reads a large source while the engine hashes it."""

import time
from unittest import mock

import pytest

from poolbuild.compiler import parsed_source
from poolbuild.engine.execute import machine
from poolbuild.engine.inputs import digests
from tests.support.workspace import onnx_net


@pytest.fixture
def reads(project, monkeypatch):
    """Every source counts as large, and hints are followed in this process."""
    monkeypatch.setattr(digests, "_LONG_READ_BYTES", 1)
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    monkeypatch.setattr(parsed_source, "_read_ahead", {})
    monkeypatch.setattr(parsed_source, "read_model", mock.Mock(wraps=parsed_source.read_model))
    project.hints, project.after_hint = [], lambda: None

    def prepare(kind, count, hint=None):
        if hint:
            project.hints.append(hint)
            parsed_source.read_ahead(hint)
            project.after_hint()

    project.executor.prepare = prepare
    project.add_onnx("net", external="net.data")
    time.sleep(0.06)
    return parsed_source.read_model


def test_the_source_is_read_once(project, reads):
    assert project.build().ok
    assert len(project.hints) == reads.call_count == 1
    assert project.outputs() == project.clean_build()


def test_an_edit_after_the_hint_is_seen(project, reads):
    def replace_the_weights():
        project.write("new", onnx_net(1)[1]).replace(project.root / "models/net.data")

    project.after_hint = replace_the_weights
    assert project.build().ok and reads.call_count == 2
    assert project.outputs() == project.clean_build()


def test_one_job_keeps_to_one_core(project, reads):
    assert project.build(jobs=1).ok and not project.hints


def test_a_worker_goes_on_after_a_hint_that_it_cannot_read(project):
    project.write("models/net.onnx", bytes(1 << 24))
    time.sleep(0.06)
    done = project.poolbuild("build", status=1)
    assert "models/net.onnx" in done.stderr and "internal" not in done.stderr
