"""The manual's commands, settings and Python, with small models in place of published ones.

tests/apps runs the exports with PyTorch and Optimum, and tests/frontends the rules for Make.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from poolbuild import build_models, convert_model
from poolbuild.project.root import load_project
from tests.support.manual import example, examples
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints
from tests.support.tutorial import follow_tutorial
from tests.support.workspace import REPOSITORY, Workspace

PAGES = ["README.md", *sorted(f"docs/{x.name}" for x in (REPOSITORY / "docs").glob("*.md"))]
PROGRAMS = Path(sys.executable).parent
ENCODER = REPOSITORY / "models/onnx/encoder.onnx"

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Workspace(tmp_path / "project")
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PATH", f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}")
    return project


def shell(commands):
    done = subprocess.run(["sh", "-ec", commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def run(page, holding, **names):
    exec(example(f"docs/{page}.md", "python", holding), names)
    return names


@pytest.mark.parametrize("page", PAGES)
def test_the_settings_are_valid(page, tmp_path):
    for text in examples(page, "toml"):
        is_whole = "[tool.poolbuild" in text
        (tmp_path / "pyproject.toml").write_text(text if is_whole else "")
        (tmp_path / "poolbuild.toml").unlink(missing_ok=True)
        if not is_whole:
            (tmp_path / "poolbuild.toml").write_text(text)
        assert load_project(str(tmp_path)).settings_file


def test_the_tutorial(tmp_path):
    model = onnx.load(ENCODER)
    for port in model.graph.input:
        batch, length = port.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch_size", "sequence_length"
    # The example has 64 positions, and the tutorial asks for 128.
    table = next(node.input[0] for node in model.graph.node if node.name == "gather6")
    (positions,) = (x for x in model.graph.initializer if x.name == table)
    positions.dims[0], positions.raw_data = 128, positions.raw_data * 2
    onnx.save(model, tmp_path / "published.onnx")
    (tmp_path / "curl").write_text(f'#!/bin/sh\ncp "{tmp_path}/published.onnx" "$3"')
    (tmp_path / "curl").chmod(0o755)
    follow_tutorial(tmp_path, tmp_path, PROGRAMS)


def test_an_encoder_gives_its_sources_embeddings(project):
    project.write("models/onnx/encoder.onnx", ENCODER.read_bytes())
    shell(example("docs/language-models.md", "sh", "encoder.tflite"))
    found = run("language-models", "encoder.tflite")
    ids = np.pad(found["ids"][:1], [(0, 0), (0, 12)])
    expected = run_onnxruntime(ENCODER, {"input_ids": ids, "attention_mask": (ids > 0) * 1})
    np.testing.assert_allclose(found["embeddings"][:1], expected["embedding"], atol=1e-4)


@pytest.mark.parametrize(
    ("page", "holding", "says"),
    [("targets", "classifier.onnx", "built"), ("architecture", "DEBUG", "overhang=[1, 1]")],
)
def test_a_conversion(project, page, holding, says):
    shutil.copytree(REPOSITORY / "models/caffe", project.root / "models/caffe")
    assert says in shell(example(f"docs/{page}.md", "sh", holding))


def test_shards_and_a_packages_digest(project):
    for index in range(2):
        project.add_onnx(f"net{index or ''}", index)
    shell("poolbuild check --update")
    assert "verified build/net1" in shell(example("docs/make-and-ci.md", "sh", "--shard"))
    digest = project.manifest("net")["artifacts"][0]["sha256"]
    assert digest in shell(example("docs/manifest.md", "sh", "sha256sum"))


def test_the_python_api(project, capsys):
    other = Workspace(project.root / "path/to/project")
    shutil.copyfile(other.add_onnx("vision/net"), "net.onnx")
    run("commands", "import poolbuild")
    assert capsys.readouterr().out == "vision/net built None\n" and Path("net.mlpackage").exists()
    assert run("commands", "poolbuild.tasks")["build_models"].name == "build_models"


@pytest.mark.parametrize(
    ("target", "name"), [("tflite", "outputs"), ("circle", "outputs"), ("mnn", "scores")]
)
def test_calling_a_file(project, target, name):
    if target == "circle" and sys.version_info >= (3, 13):
        pytest.skip("onert has no wheel for this Python")
    net = Net()
    source = net.save(project.root, net.GlobalAveragePool(net.input((1, 3, 224, 224), "input")))
    assert convert_model(source, f"build/resnet50.{target}").ok
    pixels = net.feeds["input"]
    found = run("targets", f"resnet50.{target}", pixels=pixels)[name]
    values = list(found.values()) if target == "tflite" else found
    np.testing.assert_allclose(np.ravel(values), pixels.mean((0, 2, 3)), atol=1e-5)


def test_a_state_goes_from_call_to_call(project):
    net = Net()
    sound, state = net.input((1, 576), "input"), net.input((2, 1, 128), "state")
    rate = net.Cast(net.input((), "sr", np.array(16000)), to=1)
    step = net.Add(net.ReduceMean(sound, ints(1)), rate)
    net.save(project.root / "models", net.Add(state, step, outputs=["stateN"]), name="silero_vad")
    (project.root / "poolbuild.toml").unlink()
    project.write("pyproject.toml", example("docs/speech-and-detection.md", "toml", "silero"))
    assert build_models(targets=["tflite"]).ok
    assert (run("speech-and-detection", "silero")["state"] == 10 * 16000).all()


def test_the_script_that_downloads(project, monkeypatch):
    hub = {("owner/name", "model.onnx", "main"): ENCODER}
    client = SimpleNamespace(hf_hub_download=lambda *file, revision: hub[(*file, revision)])
    monkeypatch.setitem(sys.modules, "huggingface_hub", client)
    monkeypatch.setattr(sys, "argv", ["download.py", "owner/name", "main", "model.onnx", "out"])
    run("exporting", "hf_hub_download")
    assert Path("out").read_bytes() == ENCODER.read_bytes()


def test_the_code_for_developers_is_the_projects_own():
    def compact(text):
        return re.sub(r"#.*|\s", "", text)

    code = compact("".join(file.read_text() for file in REPOSITORY.glob("poolbuild/**/*.py")))
    for text in (x for x in examples("docs/development.md", "python") if "@case" not in x):
        assert [line for line in text.splitlines() if compact(line) not in code] == []


def test_the_net_for_a_new_op(tmp_path):
    net = Net(opset=19)
    outputs = run("development", "@case", case=lambda function: function)["bitwise_not"](net)
    (result,) = run_onnxruntime(net.save(tmp_path, *outputs), net.feeds).values()
    np.testing.assert_array_equal(result, -1 - np.floor(*net.feeds.values()))
