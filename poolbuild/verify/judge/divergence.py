"""Looking inside an artifact for the layer at which it leaves its source.

Each layer is judged on the artifact's own inputs to it. Rounding then doesn't build up, so the
limit can be tight at any precision, and a fault stands out even where later layers would hide it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.sizes import count, fixed_shape, is_flexible
from poolbuild.ir.tensors import LARGEST_HALF, Array
from poolbuild.targets import QUANTIZED
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.judge.distance import Gap, Part, is_same_shape
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.simulation import Simulation, smallest_value
from poolbuild.verify.rounding.source_levels import comparable
from poolbuild.verify.rounding.tolerances import Tolerances
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError

# Where no layer is wrong, one whose rounding moves its result by this many limits is the cause.
_COSTLY = 2
# A mask that half precision can't hold may be given any value from this size up.
_LEAST_MASK = 1e3


class Divergence(NamedTuple):
    """The layer at which an artifact stops matching its source."""

    layer: Layer
    # What is wrong with its result, as in "this layer ...".
    fault: str
    # It computes the right thing, in too few bits.
    needs_precision: bool = False


class _Step(NamedTuple):
    """One tensor of the artifact, and how the source gets there from the tensors before it."""

    node: Node
    actual: Array
    simulation: Simulation

    @property
    def expected(self) -> Array:
        return self.simulation.exact(self.node)

    @property
    def layer(self) -> Layer:
        # Where layers were fused, only the last one's tensor is left, and the first did the work.
        steps = (x for x in self.simulation.steps if x is self.node or not x.op.moves_data)
        return next(step.layer for step in steps if step.layer)


def non_numbers(actual: Array, expected: Array) -> str:
    """The word for NaN or for infinity, if the artifact has one where the source has a number."""
    if actual.dtype.kind != "f":
        return ""
    if (np.isnan(actual) & ~np.isnan(expected)).any():
        return "NaN"
    return "infinity" if (np.isinf(actual) & np.isfinite(expected)).any() else ""


def first_wrong_layer(
    subject: Subject, trial: Trial, limits: Tolerances, among: Collection[Node] | None = None
) -> Divergence | None:
    """Judges every layer, or just those with a node `among` these.

    Raises RuntimeFailedError if the runtime won't show their tensors.
    """
    visible = subject.visible(trial.graph)
    judged = visible if among is None else _holding(among, visible, trial)
    others = set(visible).difference(judged)
    sources = trial.graph.sources
    needed = {
        x for node in walk(judged, others.__contains__, sources) for x in (node, *sources(node))
    }
    seen = subject.tensors(trial, [node for node in visible if node in needed])
    if 2 * len(seen.keys() & judged) < len(judged):
        raise RuntimeFailedError("it doesn't show their tensors")
    faults = (_fault(step, trial, limits) for step in _steps(trial, seen, judged))
    return next(filter(None, faults), None)


def layer_to_blame(
    subject: Subject, trial: Trial, limits: Tolerances, *, for_non_numbers: bool = False
) -> Divergence | None:
    """Where the outputs are wrong or missing: the first layer that can be the cause."""
    nodes = subject.visible(trial.graph)
    seen: dict[Node, Array] = {}
    # The first `works` of them are known to run, and the first `fails` not to.
    works, fails, length = 0, len(nodes) + 1, len(nodes)
    while fails - works > 1:
        try:
            seen, works = subject.tensors(trial, nodes[:length]), length
        except RuntimeFailedError:
            fails = length
        length = (works + fails) // 2
    costly = None
    # What quantising costs is ranked apart, by what it does to the outputs.
    most_loss = math.inf if limits.precision in QUANTIZED else _COSTLY * limits.layer
    for step in _steps(trial, seen, nodes):
        if fault := _fault(step, trial, limits):
            return fault
        if for_non_numbers and (kind := non_numbers(step.actual, step.expected)):
            return Divergence(step.layer, f"gives {kind}", needs_precision=True)
        if not costly and (error := Gap(step.actual, step.expected).error) > most_loss:
            kind = non_numbers(step.actual, step.expected)
            fault_words = f"gives {kind}" if kind else f"loses {error:.2g} to rounding"
            costly = Divergence(step.layer, fault_words, needs_precision=True)
    broken = nodes[works].layer if works < len(nodes) else None
    if broken and (works or _loads(subject, trial)):
        return Divergence(broken, "doesn't run")
    return costly


def _holding(among: Collection[Node], visible: list[Node], trial: Trial) -> list[Node]:
    """The first visible nodes at or after these."""
    shown, found = set(visible), set(among)
    for node in trial.graph.nodes:
        if any(x in found and x not in shown for x in node.inputs):
            found.add(node)
    return [node for node in visible if node in found]


def _steps(trial: Trial, seen: dict[Node, Array], judged: Sequence[Node]) -> Iterator[_Step]:
    known = {
        port.node: np.asarray(trial.source_feeds[port.name], port.node.dtype)
        for port in trial.graph.inputs
    }
    # A tensor of the wrong size is a fault of its own, and no later layer can be judged on it.
    with np.errstate(all="ignore"):
        for node, value in seen.items():
            if is_flexible(node.shape) and value.ndim == node.rank:
                known[node] = np.asarray(value, node.dtype)
            elif value.size == count(node.shape):
                known[node] = np.asarray(value, node.dtype).reshape(fixed_shape(node.shape))
    sources = trial.graph.sources
    for node in (node for node in judged if node in seen):
        steps = walk([node], lambda other: other is not node and other in known, sources)  # noqa: B023
        before = {
            x: known[x] for step in steps for x in sources(step) if x in known and x is not node
        }
        step = _Step(node, seen[node], Simulation(trial.graph, [node], before))
        try:
            step.simulation.exact(node)
        except ModelError:  # A wrong index, from a layer that is reported itself.
            continue
        yield step


def _fault(step: _Step, trial: Trial, limits: Tolerances) -> Divergence | None:
    actual, expected = (comparable(x, step.node) for x in (step.actual, step.expected))
    if not is_same_shape(actual, expected):
        return Divergence(step.layer, f"gives {list(actual.shape)}, not {list(expected.shape)}")
    if step.node.kind == "float":
        actual = _without_overflow(actual, expected, trial, limits)
    noises = step.simulation.noises(step.node, limits)
    part = Gap(actual, expected).wrong_part(limits.layer, smallest_value(limits.precision), noises)
    return Divergence(step.layer, _in_words(part, actual, expected)) if part else None


def _without_overflow(actual: Array, expected: Array, trial: Trial, limits: Tolerances) -> Array:
    """Overflow between layers can be harmless, as in a mask, so it is the outputs that tell."""
    if np.isfinite(actual).all() and np.abs(expected).max(initial=0) < LARGEST_HALF:
        return actual
    is_excused = ~np.isfinite(expected)
    if limits.precision != "fp32":
        is_huge = np.sign(expected) * actual >= _LEAST_MASK
        is_excused |= is_huge & (np.abs(expected) >= LARGEST_HALF)
    if trial.is_extreme:
        is_excused |= ~np.isfinite(actual)
    return np.where(is_excused, expected, actual)


def _in_words(part: Part, actual: Array, expected: Array) -> str:
    kind = non_numbers(actual, expected) if math.isinf(part.error) else ""
    return f"gives {kind}" if kind else f"is {part}"


def _loads(subject: Subject, trial: Trial) -> bool:
    """Whether the file itself is sound, so that a failure can be laid at a layer's door."""
    try:
        subject.run(trial, [])
    except RuntimeFailedError:
        return False
    return True
