"""What discovery must know about a file before a reader runs. Imports nothing heavy."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Identity(NamedTuple):
    # None if the file is no model; `reason` then says what it is.
    format: str | None
    reason: str = ""
    is_training: bool = False


def identify(path: Path) -> Identity:
    """Tell what a .prototxt, .pb or .json file holds."""
    return Identity("caffe" if path.suffix.lower() == ".prototxt" else "mmdnn")


def external_locations(graph_path: Path) -> list[str]:
    """An ONNX model's external data files, relative to its folder."""
    from poolbuild.readers.onnx.external import locations

    return locations(graph_path)
