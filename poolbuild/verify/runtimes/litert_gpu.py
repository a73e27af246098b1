"""LiteRT's GPU accelerator. The ops that it lacks run on the CPU, but never all of them."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import GpuOptions, Options

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.litert_buffers import run_signature
from poolbuild.verify.runtimes.runtime_process import UnsuitedError
from poolbuild.verify.runtimes.tflite_file import exposing, subgraph_for

# LiteRT says only in its log whether the GPU took any op, which ones it left, and why it failed.
_GPU_STARTED = re.compile(r"Initializing \S+-based API")
_LEFT_OP = re.compile(r"^([A-Z][A-Z0-9_]+): ", re.MULTILINE)
_SHARE = re.compile(r"^(\d+|No) operations will run on the GPU", re.MULTILINE)
_LOG_LEVELS = {"ERROR", "INFO", "VERBOSE", "WARNING"}
_NO_DRIVER = (
    "LiteRT found no GPU: install a Vulkan driver. "
    "Without a GPU, Mesa's software driver will do: see docs/back-ends.md"
)
_NO_RESULT = (
    "LiteRT got no result from the GPU, as happens when a run takes minutes: "
    "try again on an idle machine, or on a faster GPU"
)


class GpuError(Exception):
    """The GPU can't run any of the file."""


class NoOpOnGpuError(GpuError, UnsuitedError):
    """There is a GPU, but the file leaves all its ops to the CPU."""


class Outcome(NamedTuple):
    """The results of a run, and the ops that the accelerator left to the CPU."""

    tensors: dict[str, Array]
    # The kinds of op that the GPU turned down.
    declined: list[str]
    # Whether it ran any op.
    is_used: bool
    # For each subgraph in which it turned an op down, how many it ran.
    shares: list[int]
    log: str


def name() -> str:
    return f"LiteRT {version('ai-edge-litert')} on the GPU"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    outcome = accelerated(path, inputs, wanted)
    if not outcome.is_used:
        ops = f" ({', '.join(outcome.declined)})" if outcome.declined else ""
        raise NoOpOnGpuError(f"LiteRT's GPU accelerator takes none of its ops{ops}")
    return outcome.tensors


def trace(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    return accelerated(path, inputs, wanted).tensors


def call(*_: object) -> dict[str, Array]:
    raise UnsuitedError("calls in a row are run only on the CPU")


def accelerated(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], *, in_fp32: bool = False
) -> Outcome:
    """Unless `in_fp32`, the GPU computes in its default precision, which is half."""
    log: list[str] = []
    with exposing(path, subgraph_for(path, inputs), wanted) as file:
        try:
            with _captured(log):
                results = _results(file.path, file.signature, inputs, in_fp32)
        except RuntimeError as error:
            raise GpuError(_cause(error, "".join(log))) from None
    left = sorted(set(_LEFT_OP.findall(log[0])) - _LOG_LEVELS)
    shares = [int(number.replace("No", "0")) for number in _SHARE.findall(log[0])]
    is_used = bool(_GPU_STARTED.search(log[0]))
    if not (is_used or left or file.is_kept_from_delegates):
        # Where the accelerator's own library is missing, LiteRT falls back without a word.
        raise GpuError(_NO_DRIVER)
    tensors = {each: (inputs | results)[each] for each in wanted if each in inputs | results}
    return Outcome(tensors, left, is_used, shares, log[0])


def _results(
    path: Path, signature: str | None, inputs: dict[str, Array], in_fp32: bool
) -> dict[str, Array]:
    both = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    options = Options(both, gpu_options=GpuOptions(enforce_f32=in_fp32))
    with CompiledModel.from_file(str(path), environment=_environment(), options=options) as model:
        key = signature or model.get_signature_by_index(0)["key"]
        return run_signature(model, key, inputs, model.get_output_tensor_details(key), {}, {})


@functools.cache
def _environment() -> Any:
    """One for the process, as opening the GPU takes longer than running a small model."""
    return Environment.create()


def _cause(error: RuntimeError, log: str) -> str:
    if "Failed to initialize WebGPU environment" in log:
        return _NO_DRIVER
    if "Failed to lock custom tensor buffer" in str(error):
        return _NO_RESULT
    errors = [line for line in log.splitlines() if re.match(r"ERROR: |E\d{4} ", line)]
    # The log calls it an error when the GPU only leaves an op to the CPU, so give both accounts.
    detail = " ".join([*errors[-3:], *str(error).split()])
    return f"LiteRT's GPU accelerator failed, so run this model on the CPU: {detail}"


@contextlib.contextmanager
def _captured(log: list[str]) -> Iterator[None]:
    """Adds to `log` what native code writes to the standard error stream meanwhile."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            log.append(file.read().decode(errors="replace"))
