"""`assets` and `max-size`."""

import json
import os
import shutil

import jsonschema
import pytest

from poolbuild import UsageError, check_models, clean_models, convert_model
from poolbuild.engine.inputs import assets
from tests.support.workspace import POOLBUILD, REPOSITORY, files_under, statuses

pytestmark = pytest.mark.usefixtures("warm_workers")
COPIES = {"a.txt": b"cat\n", "b.txt": b"dog\n"}


@pytest.fixture
def net(project):
    project.add_onnx("vision/net")
    for name, content in COPIES.items():
        project.write(f"labels/{name}", content)
    project.configure('assets = ["labels/*.txt"]')
    assert project.build().ok
    return project


def copies(project):
    return files_under(project.output / "vision/net.assets")


def test_they_are_copied_and_listed(net):
    assert copies(net) == COPIES
    manifest = net.manifest("vision/net")
    jsonschema.validate(
        manifest, json.loads((REPOSITORY / "poolbuild/manifest.schema.json").read_bytes())
    )
    assert [(x["path"], x["source"], x["bytes"]) for x in manifest["assets"]] == [
        (f"build/vision/net.assets/{name}", f"labels/{name}", 4) for name in COPIES
    ]
    [model] = net.build().models
    assert model.status == "fresh" and model.assets == tuple(x["path"] for x in manifest["assets"])


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("tok/vocab.json", ["vocab.json"]),
        ("tok", ["tok/deep/merges.txt", "tok/vocab.json"]),
        ("./tok/", ["tok/deep/merges.txt", "tok/vocab.json"]),
        ("tok/**", ["deep/merges.txt", "vocab.json"]),
        ("tok/v*", ["vocab.json"]),
        ("t*/*.json", ["tok/vocab.json"]),
        ("**/merges.txt", ["tok/deep/merges.txt"]),
        ("tok/.env", [".env"]),
        ("odd[1]/x", ["x"]),
        ("tok\\deep\\*", ["merges.txt"]),
    ],
)
def test_a_copy_is_named_from_where_the_wildcards_start(project, pattern, names):
    project.add_caffe("vision/net")
    for path in ("vocab.json", "deep/merges.txt", ".env", ".DS_Store", "__pycache__/x.pyc"):
        project.write(f"tok/{path}", path)
    project.write("odd[1]/x", "")
    project.configure(f"assets = '{pattern}'")
    assert project.build().ok and list(copies(project)) == names
    assert statuses(project.build()) == {"vision/net": "fresh"}


def test_the_whole_project_can_be_named_and_holds_no_output(net):
    net.configure('assets = "."')
    assert net.build().ok and statuses(net.build()) == {"vision/net": "fresh"}
    assert "labels/a.txt" in copies(net) and net.outputs() == net.clean_build()


def test_a_change_converts_nothing_and_equals_a_clean_build(net):
    net.write("labels/a.txt", "cow\n")
    net.write("labels/c.txt", "hen\n")
    (net.root / "labels/b.txt").unlink()
    assert "labels/a.txt changed" in net.build(dry_run=True).models[0].reason
    assert copies(net) == COPIES
    assert statuses(net.build()) == {"vision/net": "restored"} and net.executor.jobs == []
    assert list(copies(net)) == ["a.txt", "c.txt"] and net.outputs() == net.clean_build()
    net.configure("")
    assert net.build().ok and net.outputs() == net.clean_build() and not copies(net)


def test_a_lost_copy_is_restored_and_an_edited_one_set_aside(net):
    shutil.rmtree(net.output / "vision/net.assets")
    assert net.build().models[0].warnings == () and copies(net) == COPIES
    net.write("build/vision/net.assets/a.txt", "mine")
    assert "set-aside" in net.build().models[0].warnings[0] and copies(net) == COPIES
    assert b"mine" in files_under(net.output / ".poolbuild/set-aside").values()


@pytest.mark.parametrize("loses_ledger", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
def test_clean_removes_only_what_was_written(net, loses_ledger, is_edited):
    if loses_ledger:
        (net.output / ".poolbuild/ledger").unlink()
    if is_edited:
        net.write("build/vision/net.assets/notes", "mine")
    clean_models(root=net.root)
    assert sorted(copies(net)) == (["a.txt", "b.txt", "notes"] if is_edited else [])
    assert bool(list(net.output.iterdir())) == is_edited


def test_they_follow_their_model(net):
    net.configure('assets = "labels/*"\n[models."*"]\nname = "N"\nvariants.b.precision = "fp32"')
    assert net.build().ok and net.outputs() == net.clean_build()
    assert sorted(x.name for x in net.output.rglob("*.assets")) == ["N-b.assets", "N.assets"]
    (net.root / "models/vision/net.onnx").unlink()
    assert net.build().ok and net.outputs() == {}


def test_a_failed_model_keeps_the_assets_of_its_last_artifact(net):
    net.write("models/vision/net.onnx", "")
    net.write("labels/a.txt", "cow\n")
    assert not net.build().ok and copies(net) == COPIES


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ('"label/*"', "'label/*' matches no file"),
        ('["labels/*", "other/*"]', "labels/a.txt and other/A.txt would both need the name"),
        ('["labels/*", "same/*"]', "labels/a.txt and same/a.txt would both need the name"),
        ('["labels", "file/labels"]', "would both need the name 'labels'"),
        ('"pointer.json"', "git lfs pull"),
        ('"link.txt"', "POOLBUILD_TRUSTED_FOLDERS"),
        ('"../secret"', "POOLBUILD_TRUSTED_FOLDERS"),
        ('".git/config"', "POOLBUILD_TRUSTED_FOLDERS"),
        ('"dangling"', "a link to a file that isn't there"),
        ('"build/vision/*.json"', "matches no file of yours"),
        ('"build/vision/net.assets/*"', "matches no file of yours"),
    ],
)
def test_what_is_refused(net, patterns, message):
    for path in ("other/A.txt", "same/a.txt", "file/labels", "../secret", ".git/config"):
        net.write(path, "x")
    net.write("pointer.json", "version https://git-lfs.github.com/spec/v1\n")
    (net.root / "link.txt").symlink_to("../secret")
    (net.root / "dangling").symlink_to("nothing")
    before = net.outputs()
    net.configure(f"assets = {patterns}")
    assert message in net.build().models[0].error and net.outputs() == before


def test_an_original_in_the_place_of_its_copy_is_never_taken_over(project):
    project.add_caffe("net")
    project.write("build/net.assets/a.txt", "mine")
    project.configure('assets = "build/net.assets/*"')
    assert not project.build().ok
    clean_models(root=project.root)
    assert project.outputs() == {"net.assets/a.txt": b"mine"}


def test_no_model_is_built_among_assets(net):
    net.add_caffe("vision/net.assets/other")
    assert "among the assets of the model 'vision/net'" in net.build().models[1].error
    assert copies(net) == COPIES


def test_a_change_while_copying_starts_again(net, monkeypatch):
    def copy_file(source, destination):
        net.write("labels/a.txt", "late")
        shutil.copyfile(source, destination)

    net.write("labels/a.txt", "early")
    monkeypatch.setattr(assets, "copy_file", copy_file)
    assert net.build().ok and copies(net)["a.txt"] == b"late"
    assert statuses(net.build()) == {"vision/net": "fresh"}


def test_they_are_locked(net):
    check_models(root=net.root, update=True)
    net.write("labels/a.txt", "horse\n")
    error = check_models(root=net.root).models[0].error
    assert "asset vision/net.assets/a.txt changed: size 4 B -> 6 B" in error
    assert "poolbuild's output" not in error


def test_make_sees_them_through_a_depfile(net):
    convert = f"{' '.join(POOLBUILD)} convert $< -o $@ --depfile $@.d --set 'assets=labels/*'"
    net.write("Makefile", f"out/n.onnx: models/vision/net.onnx\n\t{convert}\n-include out/*.d\n")
    folder = net.root / "out/n.assets"
    net.run("make")
    assert files_under(folder) == COPIES
    for change in (lambda: net.write("labels/c.txt", "hen"), (folder / "a.txt").unlink):
        net.run("make", "-q")
        change()
        net.run("make")
        assert files_under(folder) == files_under(net.root / "labels")


def test_convert_loses_no_file_to_its_assets(net, monkeypatch):
    monkeypatch.chdir(net.root)
    net.write("n.assets/notes", "mine")
    with pytest.raises(UsageError, match="would overwrite the source"):
        convert_model("models/vision/net.onnx", "n.mnn", settings={"assets": "n.assets/notes"})
    result = convert_model("models/vision/net.onnx", "n.mnn", settings={"assets": "labels/*"})
    assert "n.assets/notes" in result.warnings[-1] and files_under(net.root / "n.assets") == COPIES
    assert (net.root / ".poolbuild/set-aside/1/n.assets/notes").read_text() == "mine"


def test_an_artifact_over_max_size_fails_and_the_last_one_stays(project):
    project.add_onnx("net")
    project.configure('targets = ["onnx", "mlmodel"]\nfor.onnx.max-size = "4kB"')
    assert project.build().ok
    small = project.outputs()
    project.add_onnx("net", channels=32)
    for _ in range(2):
        error = project.build().models[0].error
        assert "over the max-size of 4 kB" in error and "layers are 'conv1' 36.9 kB" in error
        assert project.outputs()["net.onnx"] == small["net.onnx"]
    assert project.outputs()["net.mlmodel"] != small["net.mlmodel"]


@pytest.mark.parametrize("first", [(), ("mlmodel",)])
def test_max_size_holds_for_what_is_built_already_and_converts_nothing(project, first):
    project.add_onnx("net")
    project.configure('targets = ["onnx", "mlmodel"]')
    check_models(root=project.root, update=True)
    size = os.path.getsize(project.output / "net.onnx")
    for limit in (size, size - 1, size):
        project.configure(f'targets = ["onnx", "mlmodel"]\nfor.onnx.max-size = {limit}')
        project.build(targets=first)
        assert project.build().ok == (limit == size) and project.executor.jobs == []
    assert check_models(root=project.root).ok
    source, settings = project.root / "models/net.onnx", {"max-size": size - 1}
    assert "1 B over" in convert_model(source, project.root / "n.onnx", settings=settings).error
    assert not (project.root / "n.onnx").exists()
