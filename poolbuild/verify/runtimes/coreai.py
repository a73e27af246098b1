"""Apple's own Core AI runtime, from the coreai-core wheel. On Linux it runs on the CPU.

There, a matrix product in fp16 is a plain loop that rounds its sum after every term. That loses
thirty times as much as one rounding, which would hide a fault of that size. So the layers of a
model with a long product are traced in a copy whose products sum in fp32.
"""

from __future__ import annotations

import asyncio
import functools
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


def run(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], *, sums_in_fp32: bool = False
) -> dict[str, Array]:
    function = _function(path, tuple(wanted), sums_in_fp32)
    if not wanted:
        return {}
    if TRUE_INPUT in function.desc.input_names:
        inputs = {**inputs, TRUE_INPUT: np.ones(1, bool)}
    fed = {
        name: NDArray(np.array(value, function.desc.input_descriptor(name).dtype, order="C"))
        for name, value in inputs.items()
    }
    results = asyncio.run(function(fed))
    return {tensor: np.array(results[tensor].numpy()) for tensor in wanted if tensor in results}


trace = functools.partial(run, sums_in_fp32=_SUMS_IN_HALF)


@kept
def _function(path: Path, wanted: tuple[str, ...], sums_in_fp32: bool) -> Any:
    asset = AIModelAsset.load(path)
    program = asset.program
    products = half_products(program) if sums_in_fp32 else []
    is_long = any(not 0 <= terms_of(product) <= _MOST_TERMS for product in products)
    if not wanted or (not is_long and output_names(program).issuperset(wanted)):
        return asyncio.run(_loaded(asset))
    if is_long:
        sum_in_fp32(program, products)
    show_tensors(program, wanted)
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_loaded(program.save_asset(Path(folder, "changed.aimodel"))))


async def _loaded(asset: Any) -> Any:
    async with asset.executable() as model:
        return model.load_function("main")
