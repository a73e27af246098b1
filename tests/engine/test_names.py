"""The `name` setting, and the settings that name files."""

import json
import shutil

import pytest

from poolbuild import UsageError, check_models, clean_models
from tests.support.workspace import statuses


def names(**by_model):
    return "".join(
        f"[models.{model}]\nname = {json.dumps(name)}\n" for model, name in by_model.items()
    )


def test_it_names_every_output_in_the_models_own_folder(project):
    project.add_caffe("faces/deploy")
    project.configure('[models."faces/deploy"]\nname = "FaceNet"')
    project.build()
    assert statuses(project.build(pools_only=True)) == {"faces/deploy": "built"}
    written = sorted(path.name for path in (project.output / "faces").iterdir())
    assert written == ["FaceNet.manifest.json", "FaceNet.mlpackage", "FaceNet.pools"]
    manifest = project.manifest("faces/FaceNet")
    assert (manifest["model"], manifest["settings"]) == ("faces/deploy", {"name": "FaceNet"})
    assert check_models(root=project.root, update=True).ok and check_models(root=project.root).ok
    assert clean_models(root=project.root).removed == ("faces/deploy",)


@pytest.mark.parametrize("models", [(), ("a",)])
def test_a_new_name_restores_and_removes_the_old_outputs(project, models):
    project.add_onnx("a")
    project.build()
    for settings in (names(a="one"), names(a="two"), ""):
        project.configure(settings)
        result = project.build(models=models)
        assert (statuses(result), result.removed) == ({"a": "restored"}, ())
        assert result.models[0].reason == "setting name changed"
        assert project.outputs() == project.clean_build()


def test_models_may_swap_names(project):
    project.add_onnx("a", 1)
    project.add_onnx("b", 2)
    project.build()
    project.configure(names(a="b", b="a"))
    result = project.build()
    assert [(model.status, model.warnings) for model in result.models] == [("restored", ())] * 2
    assert project.outputs() == project.clean_build()


@pytest.mark.parametrize("settings", [names(a="b"), names(a="c", b="c")])
def test_a_collision_names_both_and_loses_nothing(project, settings):
    project.add_onnx("a", 1)
    project.add_onnx("b", 2)
    project.build()
    before = project.outputs()
    project.configure(settings)
    result = project.build()
    assert statuses(result) == {"a": "failed", "b": "failed"}
    assert all("models/a.onnx and models/b.onnx" in model.error for model in result.models)
    assert project.outputs() == before


def test_named_outputs_are_still_ours_without_the_bookkeeping(project):
    project.add_onnx("a")
    project.configure(names(a="one"))
    project.build()
    shutil.rmtree(project.output / ".poolbuild")
    clean_models(root=project.root)
    assert project.outputs() == {}


@pytest.mark.parametrize(
    "name", ["../x", "/x", "a/b", "a\\b", "..", ".poolbuild", "", "x.mnn", "x" * 300]
)
def test_it_is_a_plain_file_name(project, name):
    project.configure(names(a=name))
    with pytest.raises(UsageError, match="name: "):
        project.build()


def test_the_manifest_shows_labels_and_weights_by_relative_paths(project):
    project.add_caffe("net", size=2)
    project.add_onnx("other")
    labels = project.write("labels.txt", "cat\ndog\n")
    project.write("trained/net.caffemodel", "")
    project.configure(
        f'[models."*"]\nweights = "trained/net.caffemodel"\n[models.net]\nlabels = "{labels}"'
    )
    assert project.build(pools_only=True).ok
    expected = {"labels": "labels.txt", "weights": "trained/net.caffemodel"}
    assert project.manifest("net")["settings"] == expected
    assert project.manifest("other")["settings"] == {}
