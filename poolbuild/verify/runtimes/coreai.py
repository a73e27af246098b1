"""Apple's own Core AI runtime, from the coreai-core wheel. On Linux it runs on the CPU.

There, a matrix product in fp16 is a plain loop that rounds its sum after every term. That loses
thirty times as much as one rounding, which would hide a fault of that size. So the layers of a
model with a long product are traced in a copy whose products sum in fp32.
"""

from __future__ import annotations

import asyncio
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
from poolbuild.verify.runtimes.kept import kept

_SUMS_IN_HALF = sys.platform == "linux"
# A sum of more terms than this loses more than `verify` allows a layer.
_MOST_TERMS = 128


def name() -> str:
    return f"Apple's Core AI runtime (coreai-core {version('coreai-core')})"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    return _results(_as_shipped(path), inputs, wanted)


def trace(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    function = _showing(path, tuple(wanted)) if wanted else _as_shipped(path)
    return _results(function, inputs, wanted) if wanted else {}


def _results(function: Any, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    if TRUE_INPUT in function.desc.input_names:
        inputs = {**inputs, TRUE_INPUT: np.ones(1, bool)}
    fed = {
        name: NDArray(np.array(value, function.desc.input_descriptor(name).dtype, order="C"))
        for name, value in inputs.items()
    }
    results = asyncio.run(function(fed))
    return {tensor: np.array(results[tensor].numpy()) for tensor in wanted if tensor in results}


@kept
def _as_shipped(path: Path) -> Any:
    return asyncio.run(_loaded(AIModelAsset.load(path)))


@kept
def _showing(path: Path, wanted: tuple[str, ...]) -> Any:
    program = AIModelAsset.load(path).program
    products = half_products(program) if _SUMS_IN_HALF else []
    is_long = any(not 0 <= terms_of(product) <= _MOST_TERMS for product in products)
    if not is_long and output_names(program).issuperset(wanted):
        return _as_shipped(path)
    if is_long:
        sum_in_fp32(program, products)
    show_tensors(program, wanted)
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_loaded(program.save_asset(Path(folder, "changed.aimodel"))))


async def _loaded(asset: Any) -> Any:
    async with asset.executable() as model:
        return model.load_function("main")
