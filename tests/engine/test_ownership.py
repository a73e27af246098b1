"""poolbuild deletes only what it wrote."""

import shutil

import pytest

from poolbuild import UsageError, clean_models, convert_model
from poolbuild.engine import whole_files
from poolbuild.engine.outputs.ledger import Ledger
from tests.support.workspace import Workspace, files_under, statuses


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
        monkeypatch.setattr(whole_files, "_exchange", lambda *_: False)
    new, old = project.write("swap/new/a", "new").parent, project.write("swap/old/b", "old").parent
    whole_files.put_in_place(str(new), str(old))
    assert files_under(old.parent) == {"old/a": b"new"}


def put_inside(output):
    (output / "a.mlpackage/Data/notes.txt").write_text("mine")


def put_hidden_inside(output):
    (output / "a.mlpackage/._notes").write_text("mine")


def edit_inside(output):
    (output / "a.mlpackage/Manifest.json").write_text("mine")


def put_folder_in_place(output):
    (output / "a.onnx").unlink()
    (output / "a.onnx").mkdir()
    (output / "a.onnx/notes.txt").write_text("mine")


def put_file_in_place(output):
    shutil.rmtree(output / "a.mlpackage")
    (output / "a.mlpackage").write_text("mine")


def overwrite_artifact(output):
    (output / "a.onnx").write_text("mine")


def overwrite_manifest(output):
    (output / "a.manifest.json").write_text("mine")


def rebuild(project):
    project.add_caffe("a", 3)
    return project.build()


def clean(project):
    return clean_models(root=project.root)


def switch_branch(project):
    (project.root / "models/a.prototxt").unlink()
    return project.build()


def change_targets(project):
    project.configure('targets = ["mnn"]')
    return project.build()


def change_name(project):
    project.configure('targets = ["mlpackage", "onnx"]\nmodels.a.name = "b"')
    return project.build()


def contents(folder):
    """Those of hidden folders too."""
    return [path.read_bytes() for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("command", [rebuild, clean, switch_branch, change_targets, change_name])
@pytest.mark.parametrize(
    "accident",
    [
        put_inside,
        put_hidden_inside,
        edit_inside,
        put_folder_in_place,
        put_file_in_place,
        overwrite_artifact,
        overwrite_manifest,
    ],
)
def test_a_users_bytes_at_an_output_are_kept_with_a_warning(project, accident, command):
    project.configure('targets = ["mlpackage", "onnx"]')
    project.add_caffe("a")
    project.build()
    accident(project.output)
    result = command(project)
    warnings = [*result.warnings, *(each for model in result.models for each in model.warnings)]
    assert result.ok and b"mine" in contents(project.output)
    assert len(warnings) == 1 and "build/a." in warnings[0]
    assert clean(project).warnings == ()
    assert contents(project.output).count(b"mine") == 1


@pytest.mark.parametrize("command", [rebuild, clean, switch_branch])
def test_litter_in_a_package_goes_with_it(project, command):
    project.add_caffe("a")
    project.build()
    for name in (".DS_Store", "Data/Thumbs.db", "._Manifest.json"):
        project.write(f"build/a.mlpackage/{name}", "litter")
    assert "warnings=('" not in str(command(project))
    assert b"litter" not in contents(project.output)


def test_what_was_set_aside_is_never_overwritten(project):
    project.add_caffe("a")
    for text in ("first", "second", "third"):
        project.write("build/a.manifest.json", text)
        project.build()
    kept = files_under(project.output / ".poolbuild/set-aside")
    assert sorted(kept.values()) == [b"first", b"second", b"third"]


def test_a_file_where_a_folder_is_needed_fails_the_model(project):
    project.add_caffe("sub/a")
    project.write("build/sub", "mine")
    assert "build/sub lies where its outputs need a folder" in project.build().models[0].error
    assert project.outputs() == {"sub": b"mine"}


def test_convert_sets_aside_a_package_that_holds_a_users_file(project):
    source, package = project.add_caffe("a"), project.root / "app/a.mlpackage"
    convert_model(source, package)
    (package / ".DS_Store").write_text("litter")
    assert convert_model(source, package).warnings == ()
    converted = files_under(package)
    put_inside(package.parent)
    [warning] = convert_model(source, package).warnings
    assert files_under(package) == converted
    assert (project.root / warning.split()[-1] / "Data/notes.txt").read_text() == "mine"


@pytest.fixture
def neighbour(project, tmp_path):
    """Another project with the same output folder, in which `project` has built."""
    other = Workspace(tmp_path / "other")
    for each, name in ((project, "a"), (other, "b")):
        each.configure('output = "../shared"')
        each.add_caffe(name)
    project.build()
    return other


@pytest.mark.parametrize("command", [Workspace.build, clean])
def test_a_second_project_may_not_use_the_output_folder(project, neighbour, tmp_path, command):
    before = files_under(tmp_path / "shared")
    with pytest.raises(UsageError, match=r"project in '\.\./project' builds into"):
        command(neighbour)
    assert files_under(tmp_path / "shared") == before
    assert statuses(project.build()) == {"a": "fresh"}


@pytest.mark.parametrize(
    "leave",
    [clean, lambda project: project.configure(""), lambda project: shutil.rmtree(project.root)],
)
def test_an_output_folder_is_free_once_its_project_has_left(project, neighbour, leave):
    leave(project)
    assert statuses(neighbour.build()) == {"b": "restored"}


@pytest.mark.parametrize("victim", ["its own", "another model's", "a new one"])
def test_a_link_never_leads_an_output_among_the_sources(project, victim):
    project.configure('targets = ["onnx"]')
    project.add_onnx("sub/a")
    if victim == "another model's":
        project.add_onnx("elsewhere/a", 1)
    (project.root / "models/elsewhere").mkdir(exist_ok=True)
    project.output.mkdir()
    folder = "sub" if victim == "its own" else "elsewhere"
    (project.output / "sub").symlink_to(f"../models/{folder}")
    before = files_under(project.root / "models")
    assert "remove the link" in project.build().models[-1].error
    clean(project)
    assert files_under(project.root / "models") == before


def test_an_output_that_became_a_source_stays(project):
    project.configure('targets = ["onnx"]')
    source = project.add_caffe("a")
    project.build()
    source.unlink()
    (project.root / "models/b.onnx").symlink_to("../build/a.onnx")
    result = project.build()
    assert statuses(result) == {"b": "built"}
    assert result.warnings == ("left build/a.onnx alone, as a model reads it",)
