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
from collections.abc import Mapping, Sequence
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
from poolbuild.ir.program import MAIN
from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.kept import kept
from poolbuild.verify.runtimes.streams import Stream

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
    return _arrays(_results(function, inputs, {}, {}), wanted)


trace = functools.partial(run, sums_in_fp32=_SUMS_IN_HALF)


class _Stream(Stream[Any]):
    """Every function gets the same array for a state."""

    def __init__(self, path: Path, states: Mapping[str, str]) -> None:
        super().__init__(path, states)
        self._functions = _functions(path)

    def step(
        self, function: str | None, inputs: dict[str, Array], wanted: Sequence[str]
    ) -> dict[str, Array]:
        chosen = self._functions[function] if function else _default(self._functions)
        return _arrays(_results(chosen, inputs, self.states, self.held), wanted)


call = _Stream.call


def _results(
    function: Any, inputs: dict[str, Array], states: Mapping[str, str], held: dict[str, Any]
) -> dict[str, Any]:
    """`held` gets the file's own states, and those of `states` that are ports."""

    def value(name: str, port: Any) -> Any:
        if name in inputs:
            return NDArray(np.array(inputs[name], port.dtype, order="C"))
        return held[name] if name in held else NDArray(np.zeros(port.shape, port.dtype))

    ports = function.desc
    fed = {name: value(name, ports.input_descriptor(name)) for name in ports.input_names}
    own = {name: value(name, ports.state_descriptor(name)) for name in ports.state_names}
    results: dict[str, Any] = asyncio.run(function(fed, own)) | own
    held |= own | {name: results[output] for name, output in states.items() if output in results}
    return results


def _arrays(results: dict[str, Any], wanted: Sequence[str]) -> dict[str, Array]:
    return {tensor: np.array(results[tensor].numpy()) for tensor in wanted if tensor in results}


@kept
def _function(path: Path, wanted: tuple[str, ...], sums_in_fp32: bool) -> Any:
    asset = AIModelAsset.load(path)
    program = asset.program
    products = half_products(program) if sums_in_fp32 else []
    is_long = any(not 0 <= terms_of(product) <= _MOST_TERMS for product in products)
    if not wanted or (not is_long and output_names(program).issuperset(wanted)):
        return _default(asyncio.run(_loaded(asset)))
    if is_long:
        sum_in_fp32(program, products)
    show_tensors(program, wanted)
    with tempfile.TemporaryDirectory() as folder:
        changed = program.save_asset(Path(folder, "changed.aimodel"))
        return _default(asyncio.run(_loaded(changed)))


@kept
def _functions(path: Path) -> dict[str, Any]:
    return asyncio.run(_loaded(AIModelAsset.load(path)))


async def _loaded(asset: Any) -> dict[str, Any]:
    async with asset.executable() as model:
        return {name: model.load_function(name) for name in model.function_names}


def _default(functions: dict[str, Any]) -> Any:
    return functions.get(MAIN) or next(iter(functions.values()))
