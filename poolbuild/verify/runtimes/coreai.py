"""Apple's own Core AI runtime, from the coreai-core wheel. On Linux it runs on the CPU."""

from __future__ import annotations

import asyncio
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
    asset = AIModelAsset.load(path)
    outputs = {name for name, _ in asset.summary(include_statistics=False).function_outputs("main")}
    with tempfile.TemporaryDirectory() as folder:
        if not outputs.issuperset(wanted):
            show_tensors(program := asset.program, wanted)
            asset = program.save_asset(Path(folder, "shown.aimodel"))
        results = asyncio.run(_results(asset, inputs))
    return {tensor: results[tensor] for tensor in wanted if tensor in results}


async def _results(asset: Any, inputs: dict[str, Array]) -> dict[str, Array]:
    async with asset.executable() as model:
        function = model.load_function("main")
        fed = {
            name: NDArray(np.array(value, function.desc.input_descriptor(name).dtype, order="C"))
            for name, value in inputs.items()
        }
        return {name: np.array(value.numpy()) for name, value in (await function(fed)).items()}
