"""MNN in its mode for low memory, where it keeps weights narrow and quantises their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes import mnn

_LOW = 2


def name() -> str:
    return f"{mnn.name()} with low memory"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    return mnn.run(path, inputs, wanted, memory=_LOW)
