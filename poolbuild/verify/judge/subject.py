"""A saved artifact, whose tensors are read by their source's names and in its layout."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, fixed_shape, is_flexible
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError
from poolbuild.writers.base import Draft


class Subject:
    """The artifact under test, and the runtime that runs it."""

    def __init__(self, path: Path, draft: Draft, runtime: Runtime) -> None:
        self._path = path
        self._draft = draft
        self.runtime = runtime
        # An artifact with one graph for each listed shape has a tensor in each of them.
        self._inner: dict[str | None, list[tuple[str, Node]]] = {}
        for node, name in draft.tensors.items():
            if node.origin.tensor and node.inputs and node.dtype != "tuple":
                self._inner.setdefault(node.origin.tensor, []).append((name, node))

    def run(self, trial: Trial, wanted: Sequence[str]) -> Feeds:
        fed = {}
        for name, own in self._draft.inputs.items():
            axes = self._draft.port_axes.get(own)
            fed[own] = trial.feeds[name].transpose(np.argsort(axes)) if axes else trial.feeds[name]
        return self.runtime.run(self._path, fed, list(dict.fromkeys(wanted)))

    def outputs(self, trial: Trial) -> Feeds:
        values = self.run(trial, list(self._draft.outputs.values()))
        for own in self._draft.outputs.values():
            if own not in values:
                raise RuntimeFailedError(f"it has no output {own!r}")
        return {
            port.name: self._output(values, port.name, port.node) for port in trial.graph.outputs
        }

    def visible(self, graph: Graph) -> list[Node]:
        """The source's nodes that have a tensor in the artifact, in the source's order."""
        outputs = {port.node for port in graph.outputs}
        shown = [
            (node.layer.number, node)
            for node in graph.nodes
            if node.layer and node.inputs and (node.origin.tensor in self._inner or node in outputs)
        ]
        return [node for _, node in sorted(shown, key=lambda pair: pair[0])]

    def tensors(self, trial: Trial, nodes: Sequence[Node]) -> dict[Node, Array]:
        """The artifact's value of each of the source's nodes, where the runtime shows it."""
        # An output is read at its port, so that nothing between it and the last layer is missed.
        ports = {port.node: port.name for port in trial.graph.outputs}
        outputs = {node: self._draft.outputs[ports[node]] for node in nodes if node in ports}
        inner = [
            (node, *place)
            for node in nodes
            if node not in ports
            for place in self._inner[node.origin.tensor]
        ]
        wanted = [*(name for _, name, _ in inner), *outputs.values()]
        values = self.run(trial, wanted) if wanted else {}
        found = {x: _as_in_source(values[name], own, x) for x, name, own in inner if name in values}
        return found | {
            node: self._output(values, ports[node], node)
            for node, own in outputs.items()
            if own in values
        }

    def _output(self, values: Feeds, name: str, node: Node) -> Array:
        own = self._draft.outputs[name]
        value = _in_source_layout(values[own], self._draft.port_axes.get(own))
        # A classifier's scores are a plain list.
        is_list = (
            value.ndim == 1 and value.size == count(node.shape) and not is_flexible(node.shape)
        )
        return value.reshape(fixed_shape(node.shape)) if is_list else value


def _as_in_source(value: Array, own: Node, source: Node) -> Array:
    """Either of the artifact's node and the source's may hold levels where the other has floats."""
    if value.ndim > own.rank and set(value.shape[: value.ndim - own.rank]) == {1}:
        # A step that is kept from the GPU has more axes.
        value = value.reshape(value.shape[value.ndim - own.rank :])
    if own.grid:
        # MNN holds floats until an integer kernel reads them.
        value = own.grid.values_of(own.grid.levels_of(value) if value.dtype.kind == "f" else value)
    if isinstance(source.op, ops.Quantize) and own.kind == "float":
        value = source.op.grid.levels_of(value)
    return _in_source_layout(value, own.origin.axes)


def _in_source_layout(value: Array, axes: tuple[int, ...] | None) -> Array:
    return value.transpose(axes) if axes and len(axes) == value.ndim else value
