"""The guide's settings and Python. A script that copies a small decoder stands in for Optimum."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from poolbuild import build_models
from tests.support.bundles import each_bundle, letters
from tests.support.chat_engines import OFFLINE
from tests.support.decoders import greedy_tokens, saved
from tests.support.manual import example

GUIDE = "docs/language-models.md"


@pytest.fixture
def source(tmp_path, monkeypatch):
    (hub := tmp_path / "hub").mkdir()
    (hub / "tokenizer.json").write_text(letters().to_str())
    (hub / "generation_config.json").write_text('{"eos_token_id": 49}')
    exporter = tmp_path / "optimum-cli"
    exporter.write_text('#!/bin/sh\nfor folder; do :; done\ncp hub/* "$folder"')
    exporter.chmod(0o755)
    (tmp_path / "requirements.txt").write_text("optimum-onnx")
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), os.environ["PATH"]]))
    monkeypatch.chdir(tmp_path)
    return saved(hub, "model")


def test_it_generates_the_sources_tokens_after_a_padded_prefill(source, tmp_path, capsys):
    settings = example(GUIDE, "toml", "optimum-cli").replace("int8-dynamic", "fp32")
    (tmp_path / "pyproject.toml").write_text(settings)
    assert build_models(root=tmp_path).ok
    exec(example(GUIDE, "python", "def generate"), guide := {})
    for prompt in ([3], [*range(50), *range(20)]):
        expected = greedy_tokens(source, prompt, 50)
        assert list(guide["generate"](prompt, 50)) == expected and len(set(expected)) > 3
    exec(example(GUIDE, "python", "Tokenizer"), guide)
    prompt = letters().encode("The capital of France is").ids
    assert capsys.readouterr().out.endswith(
        letters().decode(greedy_tokens(source, prompt, 20)) + "\n"
    )


@each_bundle
def test_a_chat_runtime_answers_with_the_sources_tokens(source, target, tmp_path):
    export, _ = example(GUIDE, "toml", "optimum-cli").split("\n\n")
    settings = example(GUIDE, "toml", "litertlm").replace("int4", "fp32").replace("2048", "48")
    (tmp_path / "pyproject.toml").write_text(f"{export}\n{settings}")
    assert build_models(root=tmp_path, targets=[target]).ok
    command = [sys.executable, "-c", example(GUIDE, "python", f"model.{target}")]
    isolation = OFFLINE if target == "litertlm" else ()
    shown = subprocess.run(
        [*isolation, *command], capture_output=True, text=True, check=True
    ).stdout
    prompt = letters().encode("What is the capital of France?").ids
    answer = letters().decode(greedy_tokens(source, prompt, 8)).split(">")[0]
    assert len(answer) > 3 and answer in shown


def test_the_loop_over_the_sources_own_ports(tmp_path, monkeypatch):
    (models := tmp_path / "models").mkdir()
    source = saved(models, "chat")
    (tmp_path / "pyproject.toml").write_text(
        example(GUIDE, "toml", "models.chat").replace("1023", "40")
    )
    monkeypatch.chdir(tmp_path)
    assert build_models().ok
    tokenizer = SimpleNamespace(encode=lambda text: [3, 1, 4], decode=str)
    guide = {"np": np, "Interpreter": Interpreter, "tokenizer": tokenizer}
    exec(example(GUIDE, "python", "build/chat.tflite"), guide)
    assert guide["tokens"][3:] == greedy_tokens(source, [3, 1, 4], 20)
