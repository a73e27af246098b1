"""Measuring the range of each tensor on a model's samples.

The samples are run in double precision, one at a time. Processors and thread counts differ only in
the last bits of that, and nothing that is kept from the run is so fine.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import Evaluator, run_graph
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Ranges
from poolbuild.passes.quantize.activations import tensors_to_measure
from poolbuild.passes.quantize.equalising import channel_name, links_in
from poolbuild.passes.quantize.histograms import Histogram, rounded_range
from poolbuild.passes.quantize.roles import is_weighted, keeps_grid, only_user

_WITH_ROOM = "\nwith room"


class Calibrator:
    """Give it each sample with `add`, from any thread, and then ask for the `ranges`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = tensors_to_measure(graph)
        self._histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
        # Those that are counted as their only reader sees them.
        self._flattened = {x.origin.tensor for x in graph.nodes if _is_read_in_part(x, graph)}
        self._linked = {link.tensor.origin.tensor for link in links_in(graph)}
        # For each of those, the lowest and the highest value of each channel.
        self._channels: dict[str, tuple[Array, Array]] = {}
        self._lock = threading.Lock()

    def add(self, feeds: Mapping[str, Array], evaluate: Evaluator) -> None:
        for name, values in feeds.items():
            if values.dtype.kind == "f" and np.isnan(values).any():
                raise ModelError(f"{name!r} holds NaN", "replace the sample, or leave it out")
        sized = at_sizes_of(self._graph, feeds)
        for port in sized.inputs:
            self._count(port.node, feeds[port.name])
        run_graph(sized, feeds, partial(self._watched, evaluate))

    def _watched(self, evaluate: Evaluator, node: Node, inputs: Sequence[Array]) -> Array:
        value = evaluate(node, inputs)
        if node.dtype != "tuple" and not (self._is_flattened(node) and np.isfinite(value).all()):
            self._count(node, value)
        for at in (at for at, x in enumerate(node.inputs) if self._is_flattened(x)):
            self._count(node.inputs[at], _what_matters(node.op, inputs, at))
        return value

    def _is_flattened(self, node: Node) -> bool:
        return node.origin.tensor in self._flattened and node.origin.tensor is not None

    def _count(self, node: Node, value: Array) -> None:
        if (name := node.origin.tensor) is None or name not in self._names:
            return
        histogram = Histogram.of(value)
        if not histogram.is_finite and is_weighted(node):
            raise ModelError(
                "on this sample the layer gives NaN or infinity, so it has no range",
                "replace the sample, or leave it out",
                layer=node.layer.name if node.layer else None,
            )
        with self._lock:
            self._histograms[name].add(histogram)
        if name in self._linked and histogram.is_finite:
            self._count_channels(name, value)

    def _count_channels(self, name: str, value: Array) -> None:
        others = (0, *range(2, value.ndim))
        lows, highs = value.min(others, initial=0), value.max(others, initial=0)
        with self._lock:
            before = self._channels.get(name, (lows, highs))
            self._channels[name] = np.minimum(before[0], lows), np.maximum(before[1], highs)

    def ranges(self) -> dict[str, tuple[float, float]]:
        """By each tensor's name in the source. A tensor that no sample reached has none."""
        unclipped = _tensors_behind_outputs(self._graph) | _summaries(self._graph)
        of_tensors = {
            name: histogram.roomy_range() if name in unclipped else histogram.best_range()
            for name, histogram in sorted(self._histograms.items())
            if histogram.is_finite
        }
        roomy = {x + _WITH_ROOM: self._histograms[x].roomy_range() for x in of_tensors}
        return (
            of_tensors
            | roomy
            | {
                channel_name(name, at): rounded_range(float(low), float(high))
                for name, ends in sorted(self._channels.items())
                for at, (low, high) in enumerate(zip(*ends, strict=True))
            }
        )


def with_room(ranges: Ranges) -> Ranges:
    """Those that clip nothing. They suit a bound on the largest error, and not the least mean.

    The channels' ranges are left out, so none is enlarged: other inputs could overflow such a one.
    """
    roomy = (each for each in ranges if each[0].endswith(_WITH_ROOM))
    return tuple((name.removesuffix(_WITH_ROOM), low, high) for name, low, high in roomy)


def _is_read_in_part(node: Node, graph: Graph) -> bool:
    """Whether it is a layer whose only reader gives one result for all values beyond some."""
    user = only_user(node, graph) if is_weighted(node) else None
    if user and user.op.name == "add":
        return bool((after := only_user(user, graph)) and after.op.name == "relu")
    return bool(user and (user.op.name == "hard_swish" or isinstance(user.op, ops.HardSigmoid)))


def _what_matters(reader: ops.Op, inputs: Sequence[Array], at: int) -> Array:
    """The values nearest to 0 that would give the same result."""
    if isinstance(reader, ops.HardSigmoid):
        ends = np.array([-reader.beta, 1 - reader.beta, 0]) / (reader.alpha or 1)
        return inputs[at].clip(ends.min(), ends.max())
    lowest = np.minimum(-inputs[1 - at], 0) if reader.name == "add" else -3
    return np.asarray(np.maximum(inputs[at], lowest))


def _summaries(graph: Graph) -> set[str | None]:
    """Those with one value for each channel, as after a global pool. Their largest matter most."""
    tensors = (x for x in graph.nodes if x.dtype != "tuple" and x.rank > 1)
    return {x.origin.tensor for x in tensors if all(size == 1 for size in x.shape[2:])}


def _tensors_behind_outputs(graph: Graph) -> set[str | None]:
    """An output's largest values are rare, and they are the answer, so they are never clipped."""
    found = {port.node for port in graph.outputs}
    for node in reversed(graph.nodes):
        is_monotone = isinstance(node.op, ops.Softmax | ops.ArgReduce | ops.Concat | ops.Unary)
        if node in found and (is_monotone or keeps_grid(node)):
            found.update(node.inputs)
    return {node.origin.tensor for node in found}
