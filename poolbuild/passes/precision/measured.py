"""Finding the layers that half precision gets wrong on real inputs.

Each sample is run exactly, and again with every step rounded as the artifact would round it. Both
runs compute in double precision, so that the choice doesn't depend on the processor.

Before: y = log(square(x)), all in fp16, where a sample makes the square overflow
After:  the same steps, with the layers that make and take that value marked to stay in fp32
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from poolbuild.errors import listing
from poolbuild.ir import causes, ops
from poolbuild.ir.blocks import main_block
from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.running import run_graph
from poolbuild.ir.sizes import is_flexible
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tensors import LARGEST_HALF, Array
from poolbuild.passes.precision import keep_in_fp32
from poolbuild.passes.precision.half import single_precision_nodes

Feeds: TypeAlias = dict[str, Array]

# Half of the range is kept in reserve for inputs that are larger than the samples.
_LARGEST_SAFE = LARGEST_HALF / 2
# Errors are shares of a tensor's largest value. Rounding alone leaves about the first.
_ROUNDING, _NOTICEABLE, _TOLERATED = 1e-3, 5e-3, 1e-2
# A step is to blame if it makes the error this many times larger.
_AMPLIFICATION = 4
# How many steps before a culprit may be kept in fp32 with it.
_DEEPEST_REPAIR = 8


def with_measured_layers_in_fp32(graph: Graph, samples: Iterable[Feeds], notes: list[str]) -> Graph:
    overflowing: set[Layer] = set()
    drifting: set[Layer] = set()
    worst = 0.0
    for feeds in samples:
        sized = at_sizes_of(graph, feeds)
        if sized.counts or sized.has_control_flow:
            overflowing |= _overflowing_anywhere(sized, feeds)
            sized = _before_any_choice(sized)
        trial = _Trial(sized, feeds, overflowing | drifting)
        overflowing |= trial.keep_overflowing()
        drifting |= trial.keep_drifting()
        worst = max(worst, trial.error)
    for layers, why in ((overflowing, "overflow"), (drifting - overflowing, "drift")):
        if names := [layer.name for layer in sorted(layers) if layer.name]:
            notes.append(
                f"on the samples, fp16 would {why} in {listing(names, most=50)}; "
                + ("that layer stays" if len(names) == 1 else "those layers stay")
                + " in fp32"
            )
    if worst > 10 * _TOLERATED:
        notes.append(
            "on the samples, fp16's rounding builds up until an output is off by over a tenth of "
            'its largest value: try precision = "fp32"'
        )
    return keep_in_fp32(graph, overflowing | drifting, causes.SAMPLES)


def _overflowing_anywhere(graph: Graph, feeds: Feeds) -> set[Layer]:
    """The layers that make or take a value out of range, inside branches and loops too."""
    found: set[Layer] = set()
    kept = single_precision_nodes(graph, [])

    def watched(node: Node, inputs: Sequence[Array]) -> Array:
        value = node.op.fold(inputs, node.dtype)
        computed = (
            x for x, source in zip(inputs, node.inputs, strict=True) if not source.is_constant
        )
        if node.layer and node not in kept and max(map(_peak, (value, *computed))) > _LARGEST_SAFE:
            found.add(node.layer)
        return value

    run_graph(graph, feeds, watched)
    return found


def _before_any_choice(graph: Graph) -> Graph:
    """The part that always runs, on fixed sizes. Drift can be followed only there."""
    plain: set[Node] = {port.node for port in graph.inputs}
    for node in main_block(graph).nodes:
        if plain.issuperset(graph.sources(node)) and not is_flexible(node.shape):
            plain.update([] if isinstance(node.op, ops.Control | ops.Sizes) else [node])
    read = [x for node in graph.nodes if node not in plain for x in node.inputs]
    ends = dict.fromkeys([*(port.node for port in graph.outputs), *read])
    return Graph(
        graph.inputs, [Port("", x) for x in ends if x in plain and x.kind == "float" and x.inputs]
    )


class _Trial:
    """One sample, in a graph of fixed sizes."""

    def __init__(self, graph: Graph, feeds: Feeds, kept: set[Layer]) -> None:
        """`kept` has the layers that earlier samples needed in fp32."""
        self._graph = graph
        self._steps = [node for node in graph.nodes if node.inputs]
        self._fed = {port.node: feeds[port.name].astype(port.node.dtype) for port in graph.inputs}
        self._kept = set(single_precision_nodes(graph, []))
        self._keep(kept)
        self._exact = self._run(set(self._steps))
        # What is left in the outputs, once the layers are chosen.
        self.error = 0.0

    def keep_overflowing(self) -> set[Layer]:
        """The layers that make a value out of range, and those that take it."""
        large = {node for node, value in self._exact.items() if _peak(value) > _LARGEST_SAFE}
        touched = (x for x in self._steps if x in large or not large.isdisjoint(x.inputs))
        return self._keep({x.layer for x in touched if x.layer and x not in self._kept})

    def keep_drifting(self) -> set[Layer]:
        """The layers that magnify rounding errors, as far as that shows in the outputs."""
        self.error = self._output_error(self._kept)
        if self.error <= _TOLERATED:
            return set()
        repairs = self._repairs()
        self.error = self._output_error(self._kept.union(*repairs))
        allowed = max(_TOLERATED, 1.25 * self.error)
        for repair in repairs[:]:
            others = [other for other in repairs if other is not repair]
            if self._output_error(self._kept.union(*others)) <= allowed:
                repairs = others
        return self._keep({x.layer for repair in repairs for x in repair if x.layer})

    def _keep(self, layers: set[Layer]) -> set[Layer]:
        self._kept.update(node for node in self._steps if node.layer in layers)
        return layers

    def _run(self, kept: set[Node]) -> dict[Node, Array]:
        values = dict(self._fed)
        for node in self._steps:
            values[node] = _computed(node, values, is_half=node not in kept)
        return values

    def _error(self, node: Node, values: Mapping[Node, Array]) -> float:
        return _distance(values[node], self._exact[node]) if node in self._exact else 0

    def _output_error(self, kept: set[Node]) -> float:
        values = self._run(kept)
        return max((self._error(port.node, values) for port in self._graph.outputs), default=0)

    def _repairs(self) -> list[set[Node]]:
        """For each step that magnifies the error, the fewest steps to keep in fp32 with it."""
        values, kept = dict(self._fed), set(self._kept)
        errors: dict[Node, float] = {}
        repairs = []
        for node in self._steps:
            values[node] = _computed(node, values, is_half=node not in kept)
            before = max(_ROUNDING, *(errors.get(source, 0) for source in node.inputs))
            if self._error(node, values) > max(_NOTICEABLE, _AMPLIFICATION * before):
                redone = self._repaired(node, values)
                repairs += [set(redone) - kept] if set(redone) - kept else []
                values.update(redone)
                kept.update(redone)
            errors[node] = self._error(node, values)
        return repairs

    def _repaired(self, node: Node, values: dict[Node, Array]) -> dict[Node, Array]:
        """The steps up to the node again, in fp32, from as far back as it takes. Or none."""
        best: dict[Node, Array] = {}
        least = self._error(node, values) / _AMPLIFICATION
        steps = {node}
        for _ in range(_DEEPEST_REPAIR):
            redone: dict[Node, Array] = {}
            for step in walk([node], stop=lambda other: other not in steps):
                redone[step] = _computed(step, ChainMap(redone, values), is_half=False)
            error = self._error(node, redone)
            if error < least:
                best, least = redone, error / 2
            if error <= _NOTICEABLE:
                return redone
            steps.update([source for step in steps for source in step.inputs if source.inputs])
        return best


def _computed(node: Node, values: Mapping[Node, Array], *, is_half: bool) -> Array:
    inputs = [source.value if source.is_constant else values[source] for source in node.inputs]
    if isinstance(node.op, ops.FakeQuantize):
        # Its rounding would turn the least error into a whole step, and pass for drift.
        return np.clip(inputs[0], node.op.grid.low, node.op.grid.high)
    if not is_half:
        return node.op.fold(inputs, node.dtype)
    return _rounded(node.op.fold([_rounded(value) for value in inputs], node.dtype))


def _rounded(value: Array) -> Array:
    with np.errstate(over="ignore"):
        return value.astype(np.float16).astype(np.float32) if value.dtype.kind == "f" else value


def _peak(value: Array) -> float:
    is_float = value.dtype.kind == "f"
    return float(np.abs(value).max(initial=0, where=np.isfinite(value))) if is_float else 0


def _distance(value: Array, exact: Array) -> float:
    """The largest difference over the largest value. For integers, the share that differ."""
    if exact.dtype == object:
        return 0  # A tuple's elements are measured where they are picked.
    if exact.dtype.kind != "f":
        return float(np.mean(value != exact))
    # A mask's huge values would hide every other.
    counts = np.abs(exact) < 1e30
    difference = float(np.abs(value[counts] - exact[counts]).max(initial=0))
    return math.inf if math.isnan(difference) else difference / (_peak(exact[counts]) or 1)
