"""Apple's runtime on macOS, free to use the GPU and the Neural Engine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.coreml import CoreMlStream, has_apples_runtime, predict
from poolbuild.verify.runtimes.coreml import trace as trace
from poolbuild.verify.runtimes.runtime_process import UnsuitedError


def name() -> str:
    return "Apple's Core ML runtime on all compute units"


def run(path: Path, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    if not has_apples_runtime():
        raise UnsuitedError("coremltools can't reach Apple's runtime from this Python")
    return predict(path, inputs, wanted, "ALL")


class _Stream(CoreMlStream):
    units = "ALL"


call = _Stream.call
