"""Installs into new environments, which needs a package index and the model hub."""

import shutil
import sys

import pytest

from tests.support.tutorial import follow_tutorial
from tests.support.workspace import REPOSITORY

pytestmark = pytest.mark.services
# Installing takes minutes where nothing is cached.
SLOW = {"timeout": 1200, "env": {"PYTHONPATH": ""}}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_poolbuild_builds_another_project(project, tmp_path, origin):
    programs = tmp_path / "environment/bin"
    project.run(sys.executable, "-m", "venv", str(programs.parent), **SLOW)
    pip = str(programs / "pip")
    if origin == "wheel":
        project.run(pip, "wheel", "--no-deps", "-w", str(tmp_path), str(REPOSITORY), **SLOW)
        [requirement] = map(str, tmp_path.glob("poolbuild-*.whl"))
    else:
        # Beside an extra, older pips take no URL without a host.
        requirement = REPOSITORY.as_uri().replace("file://", "git+file://localhost")
    project.run(pip, "install", "--no-compile", requirement, **SLOW)

    project.write("tasks.py", "from poolbuild.tasks import build_models, verify_models\n")
    project.add_onnx("vision/a", external="a.data")
    project.add_caffe("b")
    assert "2 built" in project.run(str(programs / "invoke"), "build-models", **SLOW).stdout
    assert "2 fresh" in project.run(str(programs / "poolbuild"), "build", **SLOW).stdout
    assert list(programs.parent.glob("lib/*/site-packages/poolbuild/manifest.schema.json"))
    assert (project.output / "vision/a.mlpackage/Manifest.json").exists()

    with_runtimes = (
        f"{requirement}[verify]" if origin == "wheel" else f"poolbuild[verify] @ {requirement}"
    )
    project.run(pip, "install", "--no-compile", with_runtimes, **SLOW)
    assert "2 fresh" in project.run(str(programs / "poolbuild"), "build", "--verify", **SLOW).stdout
    follow_tutorial(tmp_path, programs)
    shutil.rmtree(programs.parent)
