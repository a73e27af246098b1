"""The table of back ends. Every case runs on each, with the options that an app gets by default."""

import itertools
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from poolbuild.ir.running import run_graph
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.targets import GENERAL_TARGETS, TARGETS
from tests.support.arm import OnArm
from tests.support.compiling import RUNNABLE_TARGETS, Artifact, needs_runtime, read, runtime

_jobs = itertools.count()


class BackEnd(NamedTuple):
    # None is poolbuild's own reference, which runs the graph as it was read.
    target: str | None
    # A module with a `run`, where the one that `verify` uses for the target sets options.
    runtime: str | OnArm | None = None
    precision: str = "fp32"
    # Whether the runtime computes in half precision.
    is_half: bool = False
    # The tests' marker, if it needs more than `make test` installs.
    marker: str | None = None

    def load(self, path, folder, options):
        """A function from inputs to outputs, by their source names. A refusal is a ModelError."""
        if self.target is None:
            return _reference(read(path, **options).graph())
        artifact = Artifact(path, self.target, folder, **{"precision": self.precision, **options})
        process = runtime(self.runtime or TARGETS[self.target].runtime)
        # As in an app, one loaded file takes all the inputs in turn.
        job = next(_jobs)

        def run(inputs):
            with mock.patch.object(process, "job", job):
                return artifact.run(inputs, process)

        return run


def _reference(graph):
    def run(inputs):
        values = run_graph(at_sizes_of(graph, inputs), inputs)
        return {port.name: np.asarray(values[port.name], port.dtype) for port in graph.outputs}

    return run


_OWN = "tests.conformance.runtimes"
BACK_ENDS = {
    "reference": BackEnd(None),
    **{target: BackEnd(target) for target in GENERAL_TARGETS},
    "onnx": BackEnd("onnx", f"{_OWN}.onnxruntime"),
}
# The same targets as apps run them on phones. Each refuses what its target does.
ON_DEVICES = {
    "mlpackage-fp16": BackEnd("mlpackage", precision="fp16", is_half=True),
    "aimodel-fp16": BackEnd("aimodel", precision="fp16", is_half=True),
    "tflite-gpu": BackEnd("tflite", f"{_OWN}.litert_gpu", is_half=True, marker="gpu"),
    "tflite-gpu-fp32": BackEnd("tflite", f"{_OWN}.litert_gpu_fp32", marker="gpu"),
    "tflite-arm": BackEnd("tflite", OnArm(TARGETS["tflite"].runtime), marker="arm"),
    "mnn-arm": BackEnd("mnn", OnArm(TARGETS["mnn"].runtime), marker="arm"),
    "mnn-arm-low": BackEnd("mnn", OnArm(f"{_OWN}.mnn_low"), is_half=True, marker="arm"),
}
RUNNABLE = [name for name, each in BACK_ENDS.items() if each.target in (None, *RUNNABLE_TARGETS)]


def as_parameters(back_ends):
    def marks(each):
        own = [getattr(pytest.mark, each.marker)] if each.marker else []
        return [needs_runtime(each.target), *own]

    return [pytest.param(name, marks=marks(each)) for name, each in back_ends.items()]
