"""A build after one that had nothing to do must say what a whole one would."""

import os
import shutil
import time

import pytest

from poolbuild import api, build_models
from poolbuild.engine import idle_record
from poolbuild.engine.inputs import digests
from poolbuild.project.root import load_project
from tests.support.workspace import Workspace, onnx_net

SETTLING = 0.03
WEIGHTS = "build/a.mlpackage/Data/com.apple.CoreML/weights"


def recalled(project):
    return idle_record.recall(load_project(str(project.root)))


def settled_build(project):
    time.sleep(SETTLING)
    return build_models(root=project.root)


@pytest.fixture
def idle(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLING_NS", int(SETTLING * 1e9))
    project = Workspace(tmp_path / "project")
    monkeypatch.setattr(api, "_session", lambda *_: api.Session(executor=project.executor))
    project.configure('[models.misspelt]\nprecision = "fp32"')
    project.add_onnx("a", external="a.data")
    project.add_caffe("deep/er/b")
    project.write("models/c.pt", b"")
    (project.root / "models/linked").symlink_to(tmp_path / "elsewhere")
    assert project.build().ok and not recalled(project)
    whole = settled_build(project)
    assert recalled(project) == whole and whole.warnings
    return project


def edit_in_place(path):
    before = path.stat()
    with open(path, "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"\1\2\3\4")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def fill_the_link(project):
    (folder := project.root.parent / "elsewhere").mkdir()
    (folder / "new.onnx").write_bytes(onnx_net()[0])


CHANGES = {
    "a new model": lambda p: p.add_caffe("deep/er/new"),
    "a lost model": lambda p: shutil.rmtree(p.root / "models/deep/er"),
    "a link that comes to life": fill_the_link,
    "external data": lambda p: edit_in_place(p.root / "models/a.data"),
    "the settings": lambda p: p.configure('precision = "fp32"'),
    "a part of an artifact": lambda p: edit_in_place(p.root / WEIGHTS / "weight.bin"),
    "a file within an artifact": lambda p: p.write(f"{WEIGHTS}/more", ""),
    "a lost manifest": lambda p: (p.output / "a.manifest.json").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed(idle, change):
    before = recalled(idle)
    CHANGES[change](idle)
    assert not recalled(idle)
    assert settled_build(idle) != before
    outputs = {x: y for x, y in idle.outputs().items() if "set-aside" not in x}
    assert "link" in change or idle.clean_build().items() <= outputs.items()


@pytest.mark.parametrize("name", ["ledger", "journal", "scratch", "idle"])
def test_other_bookkeeping_voids_it(idle, name):
    idle.write(f"build/.poolbuild/{name}", "damaged")
    assert not recalled(idle)


def test_other_tools_void_it(idle, monkeypatch):
    monkeypatch.setattr(idle_record.tools, "distributions", lambda: ["numpy-9"])
    assert not recalled(idle)


def test_a_file_that_may_still_be_written_is_never_trusted(idle, monkeypatch):
    monkeypatch.setattr(digests, "SETTLING_NS", 60 * 10**9)
    idle.write("models/notes.txt", "")
    assert build_models(root=idle.root).ok
    assert not (idle.output / ".poolbuild/idle").exists()


def test_a_project_with_globs_of_files_is_always_planned(idle):
    idle.write("extra/one.txt", "1")
    idle.configure('[models.a]\nassets = ["extra/*"]')
    assert settled_build(idle).ok and settled_build(idle).ok and not recalled(idle)


def test_flags_go_past_it(idle):
    built = build_models(root=idle.root, targets=["onnx"])
    assert {model.status for model in built.models} == {"built", "skipped"}
