"""The Invoke front end, and `poolbuild init`, which sets it up."""

import json

import pytest

from poolbuild import init_project, tasks
from poolbuild.project.scaffold import TASKS
from tests.support.workspace import INVOKE, files_under

OWN_TASKS = "from invoke import Collection, task\n\n@task\ndef deploy(c):\n    pass\n"


@pytest.fixture
def invoke(project):
    project.add_caffe("net")
    init_project(project.root)
    return lambda *arguments, **options: project.run(*INVOKE, *arguments, **options)


def test_each_task_from_a_subfolder(project, invoke):
    def document(*arguments):
        return json.loads(invoke(*arguments, "--json", cwd=project.root / "models").stdout)

    flags = ["--model", "net", "--target", "mlpackage", "--target", "mlmodel", "--jobs", "2"]
    assert len(document("build-models", *flags)["models"][0]["artifacts"]) == 2
    assert document("verify-models")["models"][0]["verifications"][0]["passed"]
    assert document("check-models", "--update")["error"] is None
    inspection = document("inspect-model", "net.prototxt", "--input-shape", "data=1,2,8,8")
    assert (inspection["model"], inspection["pools"][0]["output_shape"]) == ("net", [1, 2, 4, 4])
    assert document("clean-models")["removed"] == ["net"]


def test_invokes_own_dry_flag_is_honoured(project, invoke):
    for arguments in (["build-models"], ["watch-models"], ["check-models", "--update"]):
        assert "would build net" in invoke("--dry", *arguments).stdout
    assert "would build net" in invoke("build-models", "--dry-run").stdout
    assert not project.output.exists() and not (project.root / "poolbuild.lock").exists()
    project.build()
    assert "would remove net" in invoke("clean-models", "--dry").stdout
    assert project.outputs()


def test_exit_statuses_pass_through(project, invoke):
    project.write("models/bad.onnx", "")
    assert "models/bad.onnx" in invoke("build-models", status=1).stderr
    assert "takes a number" in invoke("build-models", "--jobs", "many", status=2).stderr
    assert "unknown target" in invoke("build-models", "--target", "x", status=2).stderr


@pytest.mark.parametrize("collection", ["", "ns = Collection(deploy)"])
def test_init_only_adds(project, collection):
    (project.root / "poolbuild.toml").unlink()
    project.write("tasks.py", OWN_TASKS + "@task\ndef clean_models(c):\n    pass\n" + collection)
    project.write("pyproject.toml", '[project]\nname = "app"\n')
    project.write(".gitignore", "*.pyc")
    project.add_caffe("net")
    before = files_under(project.root)
    assert "left out the task clean_models" in project.poolbuild("init").stdout
    after = files_under(project.root)
    assert all(after[path].startswith(content) for path, content in before.items())
    assert after[".gitignore"].split() == [b"*.pyc", b"/build/"]
    assert init_project(project.root) == [] and files_under(project.root) == after
    assert "1 built" in project.run(*INVOKE, "deploy", "build-models").stdout


def test_init_adds_every_task():
    assert list(TASKS) == tasks.__all__
