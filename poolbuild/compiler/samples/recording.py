"""A model's samples as calls in a row, so that a sample may leave the states out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from poolbuild.compiler.app.images import Normalization
from poolbuild.compiler.samples.feeds import load_sample
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.ir.program import State
from poolbuild.ir.running import correctly_rounded, run_graph
from poolbuild.ir.sizes import default
from poolbuild.ir.tensors import Array
from poolbuild.jobs import SourceFile


def zero_states(graph: Graph, states: Sequence[State]) -> dict[str, Array]:
    """At their default sizes."""
    names = {state.input for state in states}
    ports = (port for port in graph.inputs if port.name in names)
    return {x.name: np.zeros(tuple(map(default, x.node.shape)), x.dtype) for x in ports}


class Recording:
    """Loads samples in their order. A state that one lacks is what the call before gave."""

    def __init__(
        self, graph: Graph, images: Mapping[str, Normalization], states: Sequence[State]
    ) -> None:
        self._graph, self._images, self._states = graph, images, states
        self._carried = zero_states(graph, states)

    def load(self, file: SourceFile) -> dict[str, Array]:
        feeds = load_sample(file, self._graph, self._images, self._carried)
        if self._states:
            normalised = {name: image.of(feeds[name]) for name, image in self._images.items()}
            try:
                results = run_graph(self._graph, feeds | normalised, correctly_rounded)
            except ModelError as error:
                raise error.at(file=file.label) from None
            self._carried = {taken: results[given] for taken, given in self._states}
        return feeds
