"""LiteRT's GPU accelerator. The ops that it lacks run on the CPU, but never all of them."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import GpuOptions, Options

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.runtime_process import UnsuitedError
from poolbuild.verify.runtimes.tflite_file import exposing

# LiteRT says only in its log whether the GPU took any op, which ones it left, and why it failed.
_GPU_STARTED = re.compile(r"Initializing \S+-based API")
_LEFT_OP = re.compile(r"^([A-Z][A-Z0-9_]+): ", re.MULTILINE)
_LOG_LEVELS = {"ERROR", "INFO", "VERBOSE", "WARNING"}
_NO_DRIVER = (
    "LiteRT found no GPU: install a Vulkan driver. "
    "Without a GPU, Mesa's software driver will do: see docs/back-ends.md"
)
_NO_RESULT = (
    "LiteRT got no result from the GPU, as happens when a run takes minutes: "
    "try again on an idle machine, or on a faster GPU"
)
_COMPUTED_SHAPES = (
    "LiteRT's GPU accelerator can't load a file that computes shapes as it runs: "
    "give each flexible axis one size, or a list of them, in sizes or input-shapes"
)


class GpuError(Exception):
    """The GPU can't run any of the file."""


class NoOpOnGpuError(GpuError, UnsuitedError):
    """There is a GPU, but it lacks every op that the file needs, or the file computes shapes."""


class Outcome(NamedTuple):
    """The results of a run, and the ops that the accelerator left to the CPU."""

    tensors: dict[str, Array]
    # The kinds of op that the GPU turned down. Empty if it ran the whole file.
    declined: list[str]


def name() -> str:
    return f"LiteRT {version('ai-edge-litert')} on the GPU"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    return accelerated(path, inputs, wanted).tensors


def accelerated(
    path: Path, inputs: dict[str, Array], wanted: Sequence[str], *, in_fp32: bool = True
) -> Outcome:
    """Unless `in_fp32`, the GPU computes in its default precision, which is half."""
    log: list[str] = []
    with exposing(path, inputs, wanted) as file:
        try:
            with _captured(log):
                results = inputs | _results(file.path, file.signature, inputs, in_fp32)
        except RuntimeError as error:
            cause = _cause(error, "".join(log))
            raise (NoOpOnGpuError if cause == _COMPUTED_SHAPES else GpuError)(cause) from None
    left = sorted(set(_LEFT_OP.findall(log[0])) - _LOG_LEVELS)
    if not _GPU_STARTED.search(log[0]):
        if not left:
            # Where the accelerator's own library is missing, LiteRT falls back without a word.
            raise GpuError(_NO_DRIVER)
        lacks = f"LiteRT's GPU accelerator takes none of its ops ({', '.join(left)})"
        raise NoOpOnGpuError(f"{lacks}: run this model on the CPU")
    return Outcome({each: results[each] for each in wanted if each in results}, left)


def _results(
    path: Path, signature: str | None, inputs: dict[str, Array], in_fp32: bool
) -> dict[str, Array]:
    both = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    options = Options(both, gpu_options=GpuOptions(enforce_f32=in_fp32))
    with CompiledModel.from_file(str(path), environment=_environment(), options=options) as model:
        key = signature or model.get_signature_by_index(0)["key"]
        ports = model.get_input_tensor_details(key)
        for tensor, port in ports.items():
            if tuple(port["shape"]) != inputs[tensor].shape:
                model.resize_input_tensor_by_name(key, tensor, inputs[tensor].shape)
        fed = {tensor: model.create_input_buffer_by_name(key, tensor) for tensor in ports}
        for tensor, buffer in fed.items():
            values = np.ascontiguousarray(inputs[tensor], ports[tensor]["dtype"])
            # As bytes, because LiteRT's Python buffers know only some element types.
            buffer.write(values.reshape(-1).view(np.int8))
        ports = model.get_output_tensor_details(key)
        given = {tensor: model.create_output_buffer_by_name(key, tensor) for tensor in ports}
        model.run_by_name(key, fed, given)
        return {tensor: _read(buffer, ports[tensor]) for tensor, buffer in given.items()}


def _read(buffer: Any, port: dict[str, Any]) -> Array:
    dtype, shape = np.dtype(port["dtype"]), port["shape"]
    data = buffer.read(math.prod(shape) * dtype.itemsize, np.int8)
    return np.asarray(data.view(dtype).reshape(shape))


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
    # LiteRT logs this cause once in a process. It has a line for any other cause each time.
    if "Failed to modify graph" in str(error) and not errors:
        return _COMPUTED_SHAPES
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
