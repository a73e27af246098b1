"""The guide's settings and Python. A script that copies a small decoder stands in for Optimum."""

import os

import pytest

from poolbuild import build_models
from tests.support.bundles import letters
from tests.support.decoders import greedy_tokens, saved
from tests.support.manual import example

GUIDE = "docs/language-models.md"


@pytest.fixture
def source(tmp_path, monkeypatch):
    (hub := tmp_path / "hub").mkdir()
    (hub / "tokenizer.json").write_text(letters().to_str())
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
