"""Apple's own Core AI runtime, from the coreai-core wheel. On Linux it runs on the CPU."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from coreai.authoring import AIModelAsset
from coreai.runtime import NDArray

from poolbuild.encoding.coreai import show_tensors
from poolbuild.ir.tensors import Array


def name() -> str:
    return f"Apple's Core AI runtime (coreai-core {version('coreai-core')})"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    with open(path / "main.mlirb", "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    function = _function(path, digest, tuple(wanted))
    fed = {
        name: NDArray(np.array(value, function.desc.input_descriptor(name).dtype, order="C"))
        for name, value in inputs.items()
    }
    results = asyncio.run(function(fed))
    return {tensor: np.array(results[tensor].numpy()) for tensor in wanted if tensor in results}


# Compiling takes longer than running. `verify` asks in turn for the outputs and for inner tensors.
@functools.lru_cache(maxsize=2)
def _function(path: Path, digest: bytes, wanted: tuple[str, ...]) -> Any:
    asset = AIModelAsset.load(path)
    outputs = {name for name, _ in asset.summary(include_statistics=False).function_outputs("main")}
    with tempfile.TemporaryDirectory() as folder:
        if not outputs.issuperset(wanted):
            show_tensors(program := asset.program, wanted)
            asset = program.save_asset(Path(folder, "shown.aimodel"))
        return asyncio.run(_loaded(asset))


async def _loaded(asset: Any) -> Any:
    async with asset.executable() as model:
        return model.load_function("main")
