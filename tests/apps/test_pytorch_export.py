"""The script and the settings of docs/exporting.md, with PyTorch itself (make test-zoo)."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.workspace import REPOSITORY, Workspace

pytestmark = pytest.mark.zoo

TRAIN = """
import sys, torch, torchvision
torch.manual_seed(int(sys.argv[1]))
torch.save(torchvision.models.resnet18(num_classes=10).state_dict(), "checkpoints/classifier.pt")
"""


def first_block(language):
    page = (REPOSITORY / "docs/exporting.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_a_checkpoint_builds_to_three_targets_and_is_exported_once(tmp_path, monkeypatch):
    python = os.environ["PYTORCH_PYTHON"]
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(python), os.environ["PATH"]]))
    project, other = Workspace(tmp_path / "project"), Workspace(tmp_path / "other")
    (project.root / "poolbuild.toml").unlink()
    project.write("pyproject.toml", first_block("toml"))
    count = "open('runs.log', 'a').write('.')\n"
    project.write("export/classifier.py", count + first_block("python"))
    project.write("requirements.txt", "torch\n")
    (project.root / "checkpoints").mkdir()

    def train(seed):
        subprocess.run([python, "-c", TRAIN, str(seed)], cwd=project.root, check=True)

    def status_and_runs(checkout, command="build"):
        [model] = checkout.json(command, timeout=600)["models"]
        assert len(model["artifacts"]) == 3
        log = checkout.root / "runs.log"
        return model["status"], len(log.read_text()) if log.exists() else 0

    train(0)
    shutil.rmtree(other.root)
    shutil.copytree(project.root, other.root)
    assert status_and_runs(project, "verify") == ("built", 1)
    assert len(project.manifest("classifier")["source"]["files"]) == 2, "it has external data"
    assert status_and_runs(project) == ("fresh", 1)
    assert status_and_runs(other) == ("restored", 0) and other.outputs() == project.outputs()
    train(1)
    assert status_and_runs(project) == ("built", 2) and other.outputs() != project.outputs()
