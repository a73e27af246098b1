"""Content decides what is rebuilt."""

import os
import shutil
import time

import pytest

from poolbuild.engine import plan
from poolbuild.engine.inputs import digests, snapshot
from tests.support.workspace import onnx_net, statuses


@pytest.fixture
def built(project, monkeypatch):
    """Three models, built, with every digest remembered."""
    monkeypatch.setattr(digests, "SETTLING_NS", 30_000_000)
    project.add_onnx("a", 1)
    project.add_onnx("sub/b", 2, external="b.data")
    project.add_caffe("c")
    assert set(statuses(project.build()).values()) == {"built"}
    time.sleep(0.05)
    assert set(statuses(project.build()).values()) == {"fresh"}
    return project


def only_change(result):
    [model] = [model for model in result.models if model.status != "fresh"]
    return model.model, model.status, model.reason


def test_a_touch_rebuilds_nothing(built):
    for path in (built.root / "models").rglob("*"):
        os.utime(path)
    assert set(statuses(built.build()).values()) == {"fresh"}
    assert built.executor.jobs == []


def test_an_edit_that_keeps_size_and_mtime_then_its_undoing(built):
    path, before = built.root / "models/a.onnx", built.outputs()
    status = path.stat()
    built.add_onnx("a", 9)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert only_change(built.build()) == ("a", "built", "models/a.onnx changed")
    assert built.outputs() == built.clean_build() != before

    built.add_onnx("a", 1)
    assert only_change(built.build())[:2] == ("a", "restored")
    assert built.executor.jobs == []
    assert built.outputs() == before


def test_changed_external_data(built):
    built.write("models/sub/b.data", onnx_net(9)[1])
    assert only_change(built.build()) == ("sub/b", "built", "models/sub/b.data changed")


def test_a_changed_setting(built):
    built.configure('[models.a]\nprecision = "fp32"')
    assert only_change(built.build()) == ("a", "built", 'setting precision: unset -> "fp32"')


def test_spelling_out_a_default_converts_nothing(built):
    built.configure('[models.a]\nprecision = "fp16"')
    assert only_change(built.build())[:2] == ("a", "restored")


def test_another_poolbuild_is_a_reason(built, monkeypatch):
    monkeypatch.setattr(plan, "tools_digest", lambda: "another")
    assert {model.reason for model in built.build().models} == {
        "poolbuild or one of its libraries changed"
    }


def test_a_rename_restores_and_removes(built):
    (built.root / "models/sub").rename(built.root / "models/moved")
    result = built.build()
    assert (only_change(result)[:2], result.removed) == (("moved/b", "restored"), ("sub/b",))
    assert not (built.output / "sub").exists()
    assert built.outputs() == built.clean_build()


def test_a_build_of_some_models_leaves_the_others(built):
    before = built.outputs()
    (built.root / "models/a.onnx").unlink()
    assert statuses(built.build(models=("c",))) == {"c": "fresh"}
    assert built.outputs() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda out: shutil.rmtree(out / "a.mlpackage"),
        lambda out: (out / "a.mlpackage/Manifest.json").unlink(),
        lambda out: (out / "a.mlpackage/Manifest.json").write_text("{}"),
        lambda out: (out / "a.mlpackage/Data/stray").write_text(""),
        lambda out: (out / "a.manifest.json").write_text("{"),
        lambda out: (out / "a.manifest.json").unlink(),
    ],
)
@pytest.mark.parametrize("status", ["restored", "built"])
def test_damaged_outputs_come_back(built, damage, status):
    before = built.outputs()
    damage(built.output)
    if status == "built":
        shutil.rmtree(built.cache)
    assert only_change(built.build())[:2] == ("a", status)
    assert built.outputs() == before


def test_unchanged_bytes_are_not_rewritten(built):
    def stamps():
        paths = [built.output / "c.mlpackage", *(built.output / "c.mlpackage").rglob("*")]
        return [digests.signature(path.stat()) for path in paths]

    before, source = stamps(), built.root / "models/c.prototxt"
    source.write_text("# A remark.\n" + source.read_text())
    assert only_change(built.build())[:2] == ("c", "built")
    assert set(statuses(built.build(force=True)).values()) == {"built"}
    assert stamps() == before


def test_a_dry_run_foretells_and_writes_nothing(built):
    def everything():
        paths = [*built.output.rglob("*"), *built.cache.rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    built.add_caffe("c", 3)
    (built.root / "models/a.onnx").rename(built.root / "models/z.onnx")
    before = everything()
    foretold = built.build(dry_run=True, explain=True)
    assert everything() == before
    done = built.build()
    assert statuses(foretold) == statuses(done) == {"c": "built", "sub/b": "fresh", "z": "restored"}
    assert foretold.removed == done.removed == ("a",)
    assert foretold.models[0].changes == done.models[0].changes
    assert "kernel [2,2] -> [3,3]" in done.models[0].changes[0]


def test_a_failure_keeps_the_last_good_outputs_and_stops_no_other(built):
    before = built.outputs()
    built.write("models/a.onnx", b"not a model")
    built.add_caffe("d", 4)
    result = built.build()
    assert statuses(result) == {"a": "failed", "c": "fresh", "d": "built", "sub/b": "fresh"}
    assert result.models[0].error.startswith("models/a.onnx: ")
    assert before.items() <= built.outputs().items()
    assert statuses(built.build())["a"] == "failed"


def test_a_dangling_link_fails_and_keeps_its_outputs(built):
    before = built.outputs()
    (built.root / "models/a.onnx").unlink()
    (built.root / "models/a.onnx").symlink_to("absent")
    assert "git annex get" in built.build().models[0].error
    assert built.outputs() == before


def test_a_worker_starts_while_a_large_changed_source_is_hashed(project, monkeypatch):
    project.add_onnx("net")
    project.build()
    project.add_onnx("net", seed=1)
    events, hash_file = [], snapshot.hash_file
    monkeypatch.setattr(digests, "_LONG_READ_BYTES", 1)
    monkeypatch.setattr(project.executor, "prepare", lambda *_: events.append("start"))
    monkeypatch.setattr(snapshot, "hash_file", lambda x: events.append("hash") or hash_file(x))
    project.build(dry_run=True)
    assert events[0] == "hash"
    events.clear()
    assert statuses(project.build()) == {"net": "built"}
    assert events.index("start") < events.index("hash")
