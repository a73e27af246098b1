"""The published models that are measured, each exported on first use."""

import subprocess
import sys
from pathlib import Path

from tests.support.workspace import REPOSITORY

CORPUS = REPOSITORY.parent / "shared" / "corpus"


def made(path: str) -> Path:
    subprocess.run(["make", "--silent", path], cwd=REPOSITORY, stdout=sys.stderr, check=True)
    return REPOSITORY / path


def from_zoo(name: str) -> Path:
    """One of torchvision's networks."""
    return made(f".work/zoo/legacy/{name}.onnx")


def from_hub(name: str, exporter: str = "legacy") -> Path:
    return made(f".work/transformers/{exporter}/{name}.onnx")


def from_zoo_or_hub(name: str) -> Path:
    return from_hub(name) if name == "minilm" else from_zoo(name)


def from_corpus(folder: str) -> Path | None:
    """None where the corpus is absent."""
    graphs = (x for x in (CORPUS / folder).glob("*") if x.suffix in (".onnx", ".prototxt"))
    return next(graphs, None)


def python_with_torch() -> Path:
    return made(".work/torch/.installed").with_name("bin") / "python"
