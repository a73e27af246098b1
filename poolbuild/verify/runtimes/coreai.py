"""Apple's own Core AI runtime, from the coreai-core wheel. On Linux it runs on the CPU.

There, a matrix product in fp16 is a plain loop that rounds its sum after every term. That loses
thirty times as much as one rounding, and takes minutes for a vision transformer. So a model with
a long product is verified as a copy whose products sum in fp32.
"""

from __future__ import annotations

import asyncio
import functools
import hashlib
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from coreai.authoring import AIModelAsset
from coreai.runtime import NDArray

from poolbuild.encoding.coreai import output_names, show_tensors
from poolbuild.encoding.coreai_products import (
    TRUE_INPUT,
    half_products,
    sum_in_fp32,
    terms_of,
)
from poolbuild.ir.tensors import Array

_SUMS_IN_HALF = sys.platform == "linux"
# A sum of more terms than this loses more than `verify` allows a layer.
_MOST_TERMS = 128


def name() -> str:
    change = ", long fp16 products summed in fp32" if _SUMS_IN_HALF else ""
    return f"Apple's Core AI runtime (coreai-core {version('coreai-core')}{change})"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    with open(path / "main.mlirb", "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    function = _function(path, digest, tuple(wanted))
    if TRUE_INPUT in function.desc.input_names:
        inputs = {**inputs, TRUE_INPUT: np.ones(1, bool)}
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
    program = asset.program
    shows_layers = not output_names(program).issuperset(wanted)
    products = half_products(program) if _SUMS_IN_HALF else []
    is_long = any(not 0 <= terms_of(product) <= _MOST_TERMS for product in products)
    with tempfile.TemporaryDirectory() as folder:
        if shows_layers or is_long:
            if is_long:
                sum_in_fp32(program, products)
            if shows_layers:
                show_tensors(program, wanted)
            asset = program.save_asset(Path(folder, "changed.aimodel"))
        return asyncio.run(_loaded(asset))


async def _loaded(asset: Any) -> Any:
    async with asset.executable() as model:
        return model.load_function("main")
