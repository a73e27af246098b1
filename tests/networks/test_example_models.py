"""The models in models/, end to end in every target."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import poolbuild
from tests.support.compiling import EVERY_TARGET, WRITABLE_TARGETS

pytestmark = pytest.mark.usefixtures("warm_workers")

ROOT = Path(__file__).parents[2]


def contents(folder):
    files = (
        path for path in folder.rglob("*") if path.is_file() and ".poolbuild" not in path.parts
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def checkout(folder):
    shutil.copytree(ROOT / "models", folder / "models")
    (folder / "poolbuild.toml").write_text(f"targets = {WRITABLE_TARGETS}")
    return folder


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_they_verify(target, tmp_path):
    result = poolbuild.build_models(root=checkout(tmp_path), targets=[target], verify=True)
    assert [model.error for model in result.models] == [None] * 6
    assert all(model.verifications[0].passed for model in result.models)


def test_every_target_gives_the_same_bytes_in_another_folder(tmp_path, monkeypatch):
    builds = []
    for name, seed, jobs, locale in (("one", "1", "1", "C"), ("an other/ünï", "2", "2", "C.UTF-8")):
        for key, value in (
            ("PYTHONHASHSEED", seed),
            ("LC_ALL", locale),
            ("POOLBUILD_CACHE_DIR", str(tmp_path / seed)),
        ):
            monkeypatch.setenv(key, value)
        root = checkout(tmp_path / name)
        for mode in ([], ["--pools-only"]):
            subprocess.run(
                [sys.executable, "-m", "poolbuild", "build", "--jobs", jobs, *mode],
                cwd=root,
                check=True,
            )
        builds.append(contents(root / "build"))
    assert builds[0] == builds[1]
    assert {f"onnx/classifier.{target}" for target in WRITABLE_TARGETS} <= {
        "/".join(n.split("/")[:2]) for n in builds[0]
    }


def test_the_script_writes_the_same_files(tmp_path):
    subprocess.run([sys.executable, "-m", "scripts.example_models", tmp_path], cwd=ROOT, check=True)
    assert contents(tmp_path).keys() == contents(ROOT / "models").keys()
