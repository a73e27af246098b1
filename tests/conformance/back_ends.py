"""The table of back ends. Every case runs on each, with the options that an app gets by default."""

from typing import NamedTuple

import numpy as np
import pytest

from poolbuild.ir.running import run_graph
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.targets import TARGETS
from tests.support.compiling import RUNNABLE_TARGETS, Artifact, needs_runtime, read, runtime


class BackEnd(NamedTuple):
    # None is poolbuild's own reference, which runs the graph as it was read.
    target: str | None
    # A module with a `run`, where the one that `verify` uses for the target sets options.
    runtime: str | None = None

    def load(self, path, folder, options):
        """A function from inputs to outputs, by their source names. A refusal is a ModelError."""
        if self.target is None:
            return _reference(read(path, **options).graph())
        artifact = Artifact(path, self.target, folder, **options)
        process = runtime(self.runtime or TARGETS[self.target].runtime)
        return lambda inputs: artifact.run(inputs, process)


def _reference(graph):
    def run(inputs):
        values = run_graph(at_sizes_of(graph, inputs), inputs)
        return {port.name: np.asarray(values[port.name], port.dtype) for port in graph.outputs}

    return run


BACK_ENDS = {
    "reference": BackEnd(None),
    **{target: BackEnd(target) for target in TARGETS},
    "mnn": BackEnd("mnn", "tests.conformance.runtimes.mnn"),
    "onnx": BackEnd("onnx", "tests.conformance.runtimes.onnxruntime"),
}
RUNNABLE = [name for name, each in BACK_ENDS.items() if each.target in (None, *RUNNABLE_TARGETS)]
EVERY_BACK_END = [
    pytest.param(name, marks=needs_runtime(each.target)) for name, each in BACK_ENDS.items()
]
