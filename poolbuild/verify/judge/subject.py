"""A saved artifact, whose tensors are read by their source's names and in its layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.axes import inverse
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.program import State
from poolbuild.ir.sizes import count, fixed_shape, is_flexible
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.runtimes.runtime_process import Runtime, RuntimeFailedError
from poolbuild.writers.base import Draft


class Subject:
    """The artifact under test, and the runtime that runs it."""

    def __init__(
        self, path: Path, draft: Draft, runtime: Runtime, function: str | None = None
    ) -> None:
        """A `function` that is not the default one shows only its outputs."""
        self._path, self._function = path, function
        self._draft = draft
        self.runtime = runtime
        # An artifact with one graph for each listed shape has a tensor in each of them.
        self._inner: dict[str | None, list[tuple[str, Node]]] = {}
        for node, name in () if function else draft.tensors.items():
            if node.origin.tensor and node.inputs and node.dtype != "tuple":
                self._inner.setdefault(node.origin.tensor, []).append((name, node))
        self._like_outputs = runtime.run
        self._visible: tuple[Graph | None, list[Node]] = None, []
        # What was traced along with the outputs, with the inputs and the names that were asked for.
        self._ahead: tuple[Feeds | None, set[str], Feeds] = None, set(), {}

    def outputs(
        self, trial: Trial, ahead: Sequence[Node], *, as_shipped: bool, in_one_run: bool = False
    ) -> Feeds:
        """`ahead` are nodes whose tensors will be wanted next, and may have to be `in_one_run`."""
        wanted = self._outputs_of(trial)
        if self._function:
            return self._outputs(self._called(self._fed(trial), wanted), trial)
        if in_one_run := in_one_run or self.runtime.traces_as_it_runs:
            wanted += [name for _, name, _ in self._places(trial.graph, ahead)]
        self._like_outputs = self.runtime.run if as_shipped else self.runtime.trace
        values = self._like_outputs(self._path, self._fed(trial), list(dict.fromkeys(wanted)))
        if in_one_run:
            self._ahead = trial.feeds, set(wanted), values
        return self._outputs(values, trial)

    def next_call(self, trial: Trial, states: Sequence[State], *, is_first: bool) -> Feeds:
        """Its outputs, where it takes its own states in place of the trial's."""
        draft = self._draft
        pairs = {draft.inputs[taken]: draft.outputs[given] for taken, given in states}
        # Only the trial can say at what size a flexible state starts.
        fed = {
            name: value
            for name, value in self._fed(trial).items()
            if name not in pairs or (is_first and trial.is_flexible)
        }
        wanted = self._outputs_of(trial)
        return self._outputs(
            self.runtime.call(self._path, self._function, fed, wanted, pairs, is_first), trial
        )

    def _called(self, fed: Feeds, wanted: Sequence[str]) -> Feeds:
        return self.runtime.call(self._path, self._function, fed, wanted, {}, is_first=True)

    def _outputs_of(self, trial: Trial) -> list[str]:
        return [self._draft.outputs[port.name] for port in trial.graph.outputs]

    def _outputs(self, values: Feeds, trial: Trial) -> Feeds:
        for own in self._outputs_of(trial):
            if own not in values:
                raise RuntimeFailedError(f"it has no output {own!r}")
        return {
            port.name: self._output(values, self._draft.outputs[port.name], port.node)
            for port in trial.graph.outputs
        }

    def forget(self) -> None:
        self._ahead = None, set(), {}

    def trace(self, trial: Trial, wanted: Sequence[str], *, like_outputs: bool = False) -> Feeds:
        feeds, asked, values = self._ahead
        if feeds is trial.feeds and asked.issuperset(wanted):
            return values
        run = self._like_outputs if like_outputs else self.runtime.trace
        fed, names = self._fed(trial), list(dict.fromkeys(wanted))
        return self._called(fed, names) if self._function else run(self._path, fed, names)

    def visible(self, graph: Graph) -> list[Node]:
        """The source's nodes that have a tensor in the artifact, in the source's order."""
        if self._visible[0] is not graph:
            outputs = {port.node for port in graph.outputs}
            shown = [
                (x.layer.number, x)
                for x in graph.nodes
                if x.layer and x.inputs and (x.origin.tensor in self._inner or x in outputs)
            ]
            self._visible = graph, [node for _, node in sorted(shown, key=lambda pair: pair[0])]
        return self._visible[1]

    def nearest(self, graph: Graph, nodes: Sequence[Node]) -> list[Node]:
        """Those of the nodes that are visible, and for the others the last ones before that are."""
        visible = self.visible(graph)
        steps = walk(nodes, set(visible).__contains__, graph.sources)
        needed = {*nodes, *(x for step in steps for x in graph.sources(step))}
        return [node for node in visible if node in needed]

    def tensors(
        self, trial: Trial, nodes: Sequence[Node], *, like_outputs: bool = False
    ) -> dict[Node, Array]:
        """The artifact's value of each of the source's nodes, where the runtime shows it.

        With `like_outputs`, they are rounded as they were on the way to the last `outputs`.
        """
        # An output is read at its port, so that nothing between it and the last layer is missed.
        ports = {port.node: port.name for port in trial.graph.outputs}
        outputs = {node: self._tensor_of(ports[node]) for node in nodes if node in ports}
        inner = self._places(trial.graph, nodes)
        wanted = [*(name for _, name, _ in inner), *outputs.values()]
        values = self.trace(trial, wanted, like_outputs=like_outputs) if wanted else {}
        found = {x: _as_in_source(values[name], own, x) for x, name, own in inner if name in values}
        return found | {
            node: self._output(values, own, node) for node, own in outputs.items() if own in values
        }

    def _fed(self, trial: Trial) -> Feeds:
        fed = {}
        for name, own in ((p.name, self._draft.inputs[p.name]) for p in trial.graph.inputs):
            axes = self._draft.port_axes.get(own)
            fed[own] = trial.feeds[name].transpose(np.argsort(axes)) if axes else trial.feeds[name]
        return fed

    def _places(self, graph: Graph, nodes: Sequence[Node]) -> list[tuple[Node, str, Node]]:
        """Each inner node, with the name and the node of its tensor in the artifact."""
        outputs = {port.node for port in graph.outputs}
        inner = (node for node in nodes if node not in outputs)
        return [(node, *place) for node in inner for place in self._inner[node.origin.tensor]]

    def _tensor_of(self, output: str) -> str:
        """Where a signature gives a cache its input's name, the tensor still has its own."""
        own = self._draft.outputs[output]
        is_shared = own in self._draft.inputs.values() and output in self._draft.tensors.values()
        return output if is_shared else own

    def _output(self, values: Feeds, own: str, node: Node) -> Array:
        value = _in_source_layout(values[own], self._draft.port_axes.get(own))
        # A classifier's scores are a plain list.
        is_list = (
            value.ndim == 1 and value.size == count(node.shape) and not is_flexible(node.shape)
        )
        return value.reshape(fixed_shape(node.shape)) if is_list else value


def known_values(trial: Trial, seen: Mapping[Node, Array]) -> dict[Node, Array]:
    """The inputs and the artifact's tensors, for the source's steps to go on from."""
    known = trial.given
    # A tensor of the wrong size is a fault of its own, and no later layer can be judged on it.
    with np.errstate(all="ignore"):
        for node, value in seen.items():
            if is_flexible(node.shape) and value.ndim == node.rank:
                known[node] = np.asarray(value, node.dtype)
            elif value.size == count(node.shape):
                known[node] = np.asarray(value, node.dtype).reshape(fixed_shape(node.shape))
    return known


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
    value, turned = _in_source_layout(value, own.origin.axes), source.origin.axes
    # A decoder's functions are judged as they were prepared, when some transposes had cancelled.
    return _in_source_layout(value, turned and inverse(turned))


def _in_source_layout(value: Array, axes: tuple[int, ...] | None) -> Array:
    return value.transpose(axes) if axes and len(axes) == value.ndim else value
