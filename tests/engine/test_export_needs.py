"""Which files an export needs, and what happens when they change under it."""

import json
import os
import sys

import pytest

from poolbuild import check_models
from tests.engine.exporting import SCRIPT, SETTINGS, all_are, fill, runs
from tests.support.workspace import POOLBUILD, onnx_net

pytestmark = pytest.mark.usefixtures("warm_workers")

# It leaves nothing in the project.
TIDY = SCRIPT.replace('"runs.log"', "os.devnull")


@pytest.fixture
def project(project):
    return fill(project)


def needing(project, *needs, more=""):
    project.configure(more + SETTINGS.replace('["export.py", "checkpoints/*"]', json.dumps(needs)))


def needs_of(project):
    return list(project.manifest("vision/net")["source"]["export"]["needs"])


@pytest.mark.parametrize(
    ("need", "hidden"),
    [
        ("checkpoints", "checkpoints/.config"),
        ("checkpoints/", "checkpoints/.hydra/config.yaml"),
        ("checkpoints/**", "checkpoints/deep/.config"),
        ("checkpoints/*", "checkpoints/.config"),
    ],
)
def test_a_hidden_file_is_a_need(project, need, hidden):
    needing(project, "export.py", need)
    project.write(hidden, "1")
    project.build()
    project.write(hidden, "2")
    assert project.build().models[0].reason == f"{hidden} changed" and runs(project) == 2


def test_the_whole_project_can_be_a_need(project, monkeypatch):
    project.write("export.py", TIDY)
    needing(project, ".", more='remote-cache = "team"\n')
    monkeypatch.setenv("POOLBUILD_CACHE_DIR", str(project.root / ".cache"))
    assert check_models(root=project.root, update=True).ok
    for name in (
        *(".git/index", ".venv/pyvenv.cfg", "env/pyvenv.cfg", ".mypy_cache/x", "Thumbs.db"),
        *(".export.py.swp", "checkpoints/.DS_Store", "checkpoints/.cache/huggingface/download/x"),
    ):
        project.write(name, "")
    os.mkfifo(project.root / ".pipe")
    (project.root / "checkpoints/up").symlink_to("..")
    result = check_models(root=project.root)
    assert result.ok and all_are(result, "fresh")
    expected = ["checkpoints/net.data", "checkpoints/net.pt", "export.py", "poolbuild.toml"]
    assert needs_of(project) == expected


def test_what_a_folder_leaves_out_is_a_need_if_it_is_named(project):
    project.write(".git/HEAD", "main")
    project.write(".venv/pyvenv.cfg", "")
    needing(project, ".git/HEAD", ".venv")
    assert project.build().ok and needs_of(project) == [".git/HEAD", ".venv/pyvenv.cfg"]


@pytest.mark.parametrize("need", ["build/made/net.pt", "build/*/*.pt", "build"])
def test_a_file_of_the_users_in_the_output_folder_is_a_need(project, need):
    needing(project, need)
    project.write("build/made/net.pt", "1")
    assert all_are(project.build(), "built") and all_are(project.build(), "fresh")
    project.write("build/made/net.pt", "2")
    assert project.build().models[0].reason == "build/made/net.pt changed"
    assert needs_of(project) == ["build/made/net.pt"]


@pytest.mark.parametrize(
    ("need", "words"),
    [
        ("build/plain.tflite", "name a source and not an artifact"),
        ("build/plain.mlpackage", "name a source and not an artifact"),
        ("poolbuild.lock", "can't be one of them"),
    ],
)
def test_what_poolbuild_writes_is_refused_as_a_need_whether_it_is_there_or_not(
    project, need, words
):
    project.add_onnx("plain")
    needing(project, need)
    for _ in range(2):
        plain, exported, _ = project.build().models
        assert plain.ok and words in exported.error
        project.write("poolbuild.lock", "{}")


NEW_WEIGHTS = onnx_net(1)[1]
MEDDLING = {
    "appears": ("open('checkpoints/extra', 'w').close()", "pass", "checkpoints/extra appeared"),
    "changes back": (
        "shutil.copy2('checkpoints/net.data', 'old'); shutil.copy2('new', 'checkpoints/net.data')",
        "shutil.copy2('old', 'checkpoints/net.data')",
        "checkpoints/net.data changed",
    ),
    "is moved back": (
        "os.rename('checkpoints/net.data', 'old'); shutil.copy('new', 'checkpoints/net.data')",
        "os.rename('old', 'checkpoints/net.data')",
        "checkpoints/net.data changed",
    ),
    "its folder is moved back": (
        "os.rename('checkpoints', 'old'); shutil.copytree('old', 'checkpoints'); "
        "shutil.copy('new', 'checkpoints/net.data')",
        "shutil.rmtree('checkpoints'); os.rename('old', 'checkpoints')",
        "checkpoints/net.data changed",
    ),
}


@pytest.mark.parametrize("how", MEDDLING)
def test_a_result_is_not_kept_if_a_need_was_meddled_with(project, how):
    before, after, words = MEDDLING[how]
    project.write("new", NEW_WEIGHTS)
    meddles = "import os, shutil\nif os.path.exists('new'): "
    project.write("export.py", f"{meddles}{before}\n{SCRIPT}\n{meddles}{after}")
    result = project.build()
    assert all_are(result, "failed") and f"was running while {words}" in result.models[0].error
    (project.root / "new").unlink()
    (project.root / "checkpoints/extra").unlink(missing_ok=True)
    assert all_are(project.build(targets=("onnx",)), "built") and runs(project) == 2
    assert NEW_WEIGHTS not in project.outputs()["vision/net.onnx"]


def test_a_command_may_link_its_needs_and_use_their_folder_for_scratch(project):
    needing(project, "export.py", "checkpoints")
    scratch = "os.chdir('checkpoints'); os.mkdir('__pycache__'); open('t', 'w'); os.remove('t')"
    project.write("export.py", SCRIPT.replace("shutil.copyfile", "os.link") + scratch)
    assert all_are(project.build(), "built")


@pytest.mark.parametrize("command", ["build", "clean"])
def test_an_export_that_builds_its_own_project_fails_instead_of_waiting(project, command):
    project.write("export.py", f"import os\nos.execv({sys.executable!r}, {[*POOLBUILD, command]})")
    shown = project.poolbuild("build", status=1, timeout=20).stderr
    assert "an export can't build, check or clean its own project" in shown


def test_an_export_may_build_another_project(project, tmp_path):
    other = tmp_path / "other"
    (other / "models").mkdir(parents=True)
    (other / "models/a.onnx").write_bytes(onnx_net()[0])
    build = f"import subprocess\nsubprocess.check_call({[*POOLBUILD, 'build']}, cwd={str(other)!r})"
    project.write("export.py", SCRIPT + build)
    assert project.build().ok and (other / "build/a.mlpackage").is_dir()
