"""Looking inside an artifact for the layer at which it leaves its source.

Each layer is judged on the artifact's own inputs to it. Rounding then doesn't build up, so the
limit can be tight at any precision, and a fault stands out even where later layers would hide it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.distance import Gap, Part, is_same_shape
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.tensors import LARGEST_HALF, Array
from poolbuild.targets import QUANTIZED
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.judge.bands import bands_of
from poolbuild.verify.judge.effort import Scope
from poolbuild.verify.judge.subject import Subject, known_values
from poolbuild.verify.rounding.disturbance import format_of, only_picks
from poolbuild.verify.rounding.simulation import Simulation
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
    """One tensor of the artifact, and the tensors before it from which the source gets there."""

    node: Node
    actual: Array
    before: dict[Node, Array]

    @property
    def layer(self) -> Layer:
        # Where layers were fused, only the last one's tensor is left, and the first did the work.
        steps = walk([self.node], self.before.__contains__)
        return next(x.layer for x in steps if x.layer and (x is self.node or not x.op.moves_data))


def non_numbers(actual: Array, expected: Array) -> str:
    """The word for NaN or for infinity, if the artifact has one where the source has a number."""
    if actual.dtype.kind != "f":
        return ""
    if (np.isnan(actual) & ~np.isnan(expected)).any():
        return "NaN"
    return "infinity" if (np.isinf(actual) & np.isfinite(expected)).any() else ""


class Inspector:
    """Judges the layers of one artifact."""

    def __init__(self, subject: Subject, limits: Tolerances) -> None:
        self._subject, self._limits, self._is_half = subject, limits, limits.precision != "fp32"
        # Whether rounding excused a step that was further off than an output may be.
        self.was_lenient = False
        self._last_plan: tuple[object, list[Node], list[Node]] = None, [], []

    def needed(self, trial: Trial, scope: Scope) -> list[Node]:
        """The nodes whose tensors it takes to judge those layers."""
        return self._plan(trial.graph, scope)[1]

    def first_wrong(self, trial: Trial, scope: Scope) -> tuple[Divergence | None, Feeds]:
        """Also gives the outputs that it came by. Raises RuntimeFailedError if it can't look."""
        (judged, needed), self.was_lenient = self._plan(trial.graph, scope), False
        seen = self._subject.tensors(trial, needed)
        if 2 * len(seen.keys() & judged) < len(judged):
            raise RuntimeFailedError("it doesn't show their tensors")
        outputs = {port.node: port.name for port in trial.graph.outputs if port.node in seen}
        doubtful = (
            step
            for step in _steps(trial, seen, judged)
            if step.node in outputs or not self._is_right_in_bands(step, trial)
        )
        faults = (self._fault(step, trial) for step in doubtful)
        return next(filter(None, faults), None), {name: seen[x] for x, name in outputs.items()}

    def to_blame(self, trial: Trial, *, for_non_numbers: bool = False) -> Divergence | None:
        """Where the outputs are wrong or missing: the first layer that can be the cause."""
        nodes = self._subject.visible(trial.graph)
        seen: dict[Node, Array] = {}
        # The first `works` of them are known to run, and the first `fails` not to.
        works, fails, length = 0, len(nodes) + 1, len(nodes)
        while fails - works > 1:
            try:
                seen, works = self._subject.tensors(trial, nodes[:length]), length
            except RuntimeFailedError:
                fails = length
            length = (works + fails) // 2
        costly = None
        for step in _steps(trial, seen, nodes):
            if (simulation := _simulation(step, trial)) is None:
                continue
            if fault := self._difference(step, simulation, trial):
                return Divergence(step.layer, fault)
            expected = simulation.exact(step.node)
            if for_non_numbers and (kind := non_numbers(step.actual, expected)):
                return Divergence(step.layer, f"gives {kind}", needs_precision=True)
            costly = costly or self._as_costly(step, expected)
        broken = nodes[works].layer if works < len(nodes) else None
        if broken and (works or _loads(self._subject, trial)):
            return Divergence(broken, "doesn't run")
        with suppress(ModelError):  # The reference can't run the source on these inputs.
            costly = costly or self._first_to_stray(trial, seen)
        return costly

    def _first_to_stray(self, trial: Trial, seen: dict[Node, Array]) -> Divergence | None:
        """Where each layer is right by itself, the one at which rounding has grown too large."""
        if self._limits.precision in QUANTIZED:
            return None
        floats = [x for x in self._subject.visible(trial.graph) if x in seen and x.kind == "float"]
        source = Simulation(trial.graph, floats, trial.given)
        for node in floats:
            pair = seen[node], source.exact(node)
            gap = Gap(*pair) if is_same_shape(*pair) else None
            # A mask that is beyond half precision is replaced on purpose.
            is_mask = gap and gap.peak >= LARGEST_HALF and not non_numbers(*pair) and self._is_half
            if node.layer and gap and gap.error > self._limits.outputs and not is_mask:
                fault = (
                    f"gives {kind}" if (kind := non_numbers(*pair)) else "lets rounding build up"
                )
                return Divergence(node.layer, fault, needs_precision=True)
        return None

    def _plan(self, graph: Graph, scope: Scope) -> tuple[list[Node], list[Node]]:
        if self._last_plan[0] != (graph, scope):
            visible = self._subject.visible(graph)
            judged = visible if scope.among is None else holding(scope.among, visible, graph)
            read = [*judged, *(x for node in judged for x in graph.sources(node))]
            self._last_plan = (graph, scope), judged, self._subject.nearest(graph, read)
        return self._last_plan[1:]

    def _is_right_in_bands(self, step: _Step, trial: Trial) -> bool:
        """False also for a step that has none. Bands only spare work: a fault takes the whole."""
        bands = bands_of(step.node, step.before) if step.actual.shape == step.node.shape else []
        parts = (_Step(band.node, step.actual[band.place], band.known) for band in bands)
        simulations = ((part, _simulation(part, trial)) for part in parts)
        return bool(bands) and all(
            simulation and not self._difference(part, simulation, trial)
            for part, simulation in simulations
        )

    def _fault(self, step: _Step, trial: Trial) -> Divergence | None:
        simulation = _simulation(step, trial)
        fault = self._difference(step, simulation, trial) if simulation else ""
        return Divergence(step.layer, fault) if fault else None

    def _difference(self, step: _Step, simulation: Simulation, trial: Trial) -> str:
        """In words, if it is more than rounding explains."""
        node, limits = step.node, self._limits
        actual, expected = (comparable(x, node) for x in (step.actual, simulation.exact(node)))
        if not is_same_shape(actual, expected):
            return f"gives {list(actual.shape)}, not {list(expected.shape)}"
        if node.op.moves_data and np.array_equal(actual, expected):
            return ""
        gap = Gap(actual, expected)
        if gap.is_float and max(gap.largest, gap.peak) >= LARGEST_HALF:
            actual = _without_overflow(actual, expected, trial, limits)
            gap = Gap(actual, expected)
        floor = format_of(limits.precision).smallest
        # Without arithmetic there is nothing to round, so even a tie has one right outcome.
        is_exact = not self._is_half and all(
            x.is_constant or only_picks(x) or x.op.has("jumps")
            for x in walk([node], step.before.__contains__)
        )
        part = gap.wrong_part(
            limits.layer, floor, () if is_exact else simulation.noises(node, limits)
        )
        self.was_lenient |= gap.error > limits.outputs
        return _in_words(part, actual, expected) if part else ""

    def _as_costly(self, step: _Step, expected: Array) -> Divergence | None:
        # What quantising costs is ranked apart, by what it does to the outputs.
        if self._limits.precision in QUANTIZED:
            return None
        if (error := Gap(step.actual, expected).error) <= _COSTLY * self._limits.layer:
            return None
        kind = non_numbers(step.actual, expected)
        loss = "an infinity" if math.isinf(error) else f"{error:.2g}"
        fault = f"gives {kind}" if kind else f"loses {loss} to rounding"
        return Divergence(step.layer, fault, needs_precision=True)


def holding(among: Collection[Node], visible: list[Node], graph: Graph) -> list[Node]:
    """The first visible nodes at or after these."""
    shown, found = set(visible), set(among)
    for node in graph.nodes if found else ():
        if any(x in found and x not in shown for x in node.inputs):
            found.add(node)
    return [node for node in visible if node in found]


def _steps(trial: Trial, seen: dict[Node, Array], judged: Sequence[Node]) -> Iterator[_Step]:
    known, sources = known_values(trial, seen), trial.graph.sources
    for node in (node for node in judged if node in seen):
        steps = [node, *walk(sources(node), known.__contains__, sources)]
        before = {x: known[x] for step in steps for x in sources(step) if x in known}
        if not any(isinstance(step.op, ops.Random) for step in steps):
            yield _Step(node, seen[node], before)


def _simulation(step: _Step, trial: Trial) -> Simulation | None:
    simulation = Simulation(trial.graph, [step.node], step.before)
    try:
        simulation.exact(step.node)
    except ModelError:  # A wrong index, from a layer that is reported itself.
        return None
    return simulation


def _without_overflow(actual: Array, expected: Array, trial: Trial, limits: Tolerances) -> Array:
    """Overflow between layers can be harmless, as in a mask, so it is the outputs that tell."""
    is_excused = ~np.isfinite(expected)
    if limits.precision != "fp32":
        is_huge = np.where(expected < 0, -actual, actual) >= _LEAST_MASK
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
        subject.trace(trial, [])
    except RuntimeFailedError:
        return False
    return True
