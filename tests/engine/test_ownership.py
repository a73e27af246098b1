"""poolbuild deletes only what it wrote."""

import shutil

import pytest

from poolbuild import clean_models
from poolbuild.engine import files
from poolbuild.engine.outputs.ledger import Ledger
from tests.engine.workspace import files_under, statuses


def test_clean_leaves_what_others_wrote(project):
    project.add_caffe("sub/a")
    project.add_caffe("other/b")
    project.write("build/sub/notes.txt", "mine")
    project.build()
    project.build(pools_only=True)
    assert clean_models(root=project.root).removed == ("other/b", "sub/a")
    assert sorted(path.name for path in project.output.rglob("*")) == ["notes.txt", "sub"]
    assert set(statuses(project.build()).values()) == {"restored"}


def test_clean_empties_only_our_part_of_the_cache(project):
    project.add_caffe("a")
    project.build()
    (project.cache / "notes.txt").write_text("mine")
    clean_models(root=project.root, cache=True)
    assert files_under(project.cache) == {"notes.txt": b"mine"}


def test_something_in_the_way_is_set_aside_and_survives_clean(project):
    project.add_caffe("a")
    project.write("build/a.mlpackage/precious", "mine")
    [warning] = [line for line in project.build().models[0].warnings if "didn't write" in line]
    assert project.outputs() == project.clean_build()
    clean_models(root=project.root)
    assert (project.root / warning.split()[-1] / "precious").read_text() == "mine"


def test_a_link_at_an_output_is_replaced_not_followed(project):
    project.add_caffe("a")
    project.build()
    precious = project.write("elsewhere/precious", "mine")
    shutil.rmtree(project.output / "a.mlpackage")
    (project.output / "a.mlpackage").symlink_to(precious.parent)
    assert statuses(project.build()) == {"a": "restored"}
    assert files_under(precious.parent) == {"precious": b"mine"}


def test_a_source_that_links_to_its_own_output_is_refused(project):
    project.add_onnx("a").rename(project.write("build/a.onnx", ""))
    (project.root / "models/a.onnx").symlink_to("../build/a.onnx")
    before = project.outputs()
    assert "is also its source" in project.build(targets=("onnx",)).models[0].error
    assert project.outputs() == before


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_text("junk")])
def test_without_a_ledger_the_manifests_say_what_is_ours(project, lose):
    project.add_caffe("changed")
    gone = project.add_caffe("gone")
    project.build()
    lose(project.output / ".poolbuild/ledger")
    gone.unlink()
    project.add_caffe("changed", 3)
    assert project.build().removed == ("gone",)
    assert project.outputs() == project.clean_build()
    assert not (project.output / ".poolbuild/set-aside").exists()


def test_the_journal_covers_a_build_that_never_saved_its_ledger(project, monkeypatch):
    project.add_caffe("a")
    project.build()
    source = project.add_caffe("b")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "save", lambda *_, **__: None)
        project.build()
    source.unlink()
    assert project.build().removed == ("b",)
    assert project.outputs() == project.clean_build()


def test_a_journal_cannot_reach_outside_the_output(project):
    source = project.add_caffe("a")
    project.write(
        "build/.poolbuild/journal", f'[1, "x", ["../models/a.prototxt", "{source}"]]\n[1,'
    )
    assert project.build().ok
    assert source.exists()


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_folder_replaces_a_folder(project, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    new, old = project.write("swap/new/a", "new").parent, project.write("swap/old/b", "old").parent
    files.put_in_place(str(new), str(old))
    assert files_under(old.parent) == {"old/a": b"new"}
