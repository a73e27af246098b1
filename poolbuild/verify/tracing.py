"""Looking inside an artifact for the layer at which it leaves its source.

Each layer is judged on the artifact's own inputs to it. Rounding then doesn't build up, and a
wrong pool stands out even where later layers would average its fault away.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poolbuild.ir.graph import evaluated, walk
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.sizes import count, fixed_shape
from poolbuild.ir.tensors import Array
from poolbuild.verify.distance import relative_error
from poolbuild.verify.isolation import Runtime, RuntimeFailedError
from poolbuild.verify.samples import Feeds
from poolbuild.verify.trials import Trial
from poolbuild.writers.base import Draft


class Divergence(NamedTuple):
    layer: Layer
    error: float


class Subject:
    """A saved artifact, whose tensors are read by their source's names and in its layout."""

    def __init__(self, path: Path, draft: Draft, runtime: Runtime) -> None:
        self._path = path
        self._draft = draft
        self._runtime = runtime
        # An artifact with one graph for each listed shape has a tensor in each of them.
        self.inner: dict[str, list[tuple[str, tuple[int, ...] | None]]] = {}
        for node, name in draft.tensors.items():
            if node.origin.tensor and node.inputs:
                self.inner.setdefault(node.origin.tensor, []).append((name, node.origin.axes))

    def run(self, trial: Trial, wanted: Sequence[str]) -> Feeds:
        fed = {}
        for name, own in self._draft.inputs.items():
            axes = self._draft.port_axes.get(own)
            fed[own] = trial.feeds[name].transpose(np.argsort(axes)) if axes else trial.feeds[name]
        return self._runtime.run(self._path, fed, list(dict.fromkeys(wanted)))

    def outputs(self, trial: Trial) -> Feeds:
        values = self.run(trial, list(self._draft.outputs.values()))
        results = {}
        for name, own in self._draft.outputs.items():
            if own not in values:
                raise RuntimeFailedError(f"it has no output {own!r}")
            results[name] = _in_source_layout(values[own], self._draft.port_axes.get(own))
            if results[name].ndim == 1 and results[name].size == trial.expected[name].size:
                # A classifier's scores are a plain list.
                results[name] = results[name].reshape(trial.expected[name].shape)
        return results

    def tensors(self, trial: Trial, nodes: Sequence[Node]) -> dict[Node, Array]:
        """The artifact's value of each of the source's nodes, where the runtime shows it."""
        places = [
            (node, *place) for node in nodes for place in self.inner[node.origin.tensor or ""]
        ]
        values = self.run(trial, [name for _, name, _ in places]) if places else {}
        return {
            node: _in_source_layout(values[name], axes)
            for node, name, axes in places
            if name in values
        }


def _in_source_layout(value: Array, axes: tuple[int, ...] | None) -> Array:
    return value.transpose(axes) if axes and len(axes) == value.ndim else value


def _visible(subject: Subject, nodes: Iterable[Node]) -> list[Node]:
    shown = {node: None for node in nodes if node.origin.tensor in subject.inner and node.layer}
    return sorted(shown, key=lambda node: node.layer.number if node.layer else 0)


def _divergences(
    trial: Trial, seen: dict[Node, Array], judged: Iterable[Node]
) -> Iterator[Divergence]:
    known = {port.node: trial.source_feeds[port.name] for port in trial.graph.inputs} | seen
    for node in judged:
        values: dict[Node, Array] = {}
        steps = walk([node], stop=lambda other: other is not node and other in known)  # noqa: B023
        for step in steps:
            inputs = [values[x] if x in values else _as_input(known[x], x) for x in step.inputs]
            values[step] = evaluated(step, inputs)
        # Where layers were fused, only the last one's tensor is left, and the first did the work.
        layer = next(step.layer for step in steps if step.layer and not _only_moves(step, node))
        yield Divergence(layer, relative_error(seen[node], values[node]))


def _only_moves(step: Node, last: Node) -> bool:
    return step.op.moves_data and step is not last


def _as_input(value: Array, node: Node) -> Array:
    return np.asarray(value, node.dtype).reshape(fixed_shape(node.shape))


def first_wrong_pool(subject: Subject, trial: Trial, tolerance: float) -> Divergence | None:
    pools = [pool for pool in trial.model.pools if pool.outputs[0] in trial.graph.uses]
    judged = _visible(subject, (pool.outputs[0] for pool in pools))
    needed = walk(
        judged, stop=lambda node: node not in judged and node.origin.tensor in subject.inner
    )
    seen = subject.tensors(
        trial, _visible(subject, [*judged, *(x for n in needed for x in n.inputs)])
    )
    return _first_beyond(trial, seen, [node for node in judged if node in seen], tolerance)


def first_wrong_layer(subject: Subject, trial: Trial, tolerance: float) -> Divergence | None:
    nodes = _visible(subject, trial.graph.nodes)
    seen: dict[Node, Array] = {}
    # The first `works` of them are known to run, and the first `fails` not to.
    works, fails, length = 0, len(nodes) + 1, len(nodes)
    while fails - works > 1:
        try:
            seen, works = subject.tensors(trial, nodes[:length]), length
        except RuntimeFailedError:
            fails = length
        length = (works + fails) // 2
    found = _first_beyond(trial, seen, [node for node in nodes if node in seen], tolerance)
    broken = (
        nodes[works].layer if works < len(nodes) and (works or _loads(subject, trial)) else None
    )
    return found or (Divergence(broken, np.inf) if broken else None)


def _loads(subject: Subject, trial: Trial) -> bool:
    """Whether the file itself is sound, so that a failure can be laid at a layer's door."""
    try:
        subject.run(trial, [])
    except RuntimeFailedError:
        return False
    return True


def _first_beyond(
    trial: Trial, seen: dict[Node, Array], judged: list[Node], tolerance: float
) -> Divergence | None:
    for node, value in seen.items():
        if value.size != count(node.shape):
            # Nothing after a tensor of the wrong size can be judged.
            judged = [other for other in judged if other is node or node not in walk([other])]
            judged += [] if node in judged else [node]
    return next((d for d in _divergences(trial, seen, judged) if d.error > tolerance), None)
