"""The settings of docs/exporting.md for a folder of models, with Optimum itself (make test-zoo)."""

import os
import re
import shutil

import pytest

from tests.support.workspace import REPOSITORY, Workspace

pytestmark = pytest.mark.zoo


@pytest.mark.parametrize("name", ["whisper", "t5"])
def test_one_run_gives_the_models_and_their_tokenizer(tmp_path, monkeypatch, name):
    project, program = Workspace(tmp_path / "project"), tmp_path / "bin/optimum-cli"
    program.parent.mkdir()
    program.symlink_to(os.environ["OPTIMUM_CLI"])
    monkeypatch.setenv("PATH", os.pathsep.join([str(program.parent), os.environ["PATH"]]))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    blocks = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/exporting.md").read_text(), re.S)
    (project.root / "poolbuild.toml").unlink()
    project.write("pyproject.toml", next(x for x in blocks if "optimum-cli" in x))
    project.write("requirements.txt", "optimum-onnx==0.1.0\n")

    def build():
        models = project.json("build", name, "--target", "onnx", timeout=900)["models"]
        assert (project.output / f"{name}.assets/tokenizer.json").stat().st_size > 1_000_000
        return {model["model"]: model["status"] for model in models}

    names = [f"{name}/{x}_model" for x in ("encoder", "decoder", "decoder_with_past")]
    assert build() == dict.fromkeys(names, "built")
    # From here on, a second run would fail.
    program.unlink()
    assert build() == dict.fromkeys(names, "fresh")
    shutil.rmtree(project.output)
    assert build() == dict.fromkeys(names, "restored")
