"""Outputs that follow from a choice, such as a threshold, a top-k or a rounding to whole numbers.

Two scores that nearly tie can change places by rounding alone. The outputs then hold other items,
or another number of them, and no tolerance can say whether they are right. So the source is run
again with each such tie settled the artifact's way, and the outputs must match that run. A tie has
to be one in the source's own values: a tensor and its own maximum don't tie, they are the same.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.blocks import Block, main_block
from poolbuild.ir.distance import MARGIN, Gap
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.running import Evaluator, run_steps
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.judge.subject import Subject, known_values
from poolbuild.verify.reference import evaluated
from poolbuild.verify.rounding.disturbance import format_of
from poolbuild.verify.rounding.simulation import Simulation, simulation_of
from poolbuild.verify.rounding.tolerances import Tolerances

_RANKS = (ops.ArgReduce, ops.MaxIndices, ops.NonMaxSuppression, ops.TopK)
# Two values within this many roundings of each other tie, whatever computed them.
_ROUNDINGS = 4


class Replay(NamedTuple):
    """The source, run with the artifact's outcome of each tie."""

    simulation: Simulation
    # The choices with such ties.
    settled: list[Node]
    # The first layer that chooses otherwise than the source where there is no tie.
    unexplained: Layer | None


def choices_in(graph: Graph) -> list[Node]:
    """The steps that turn floats into one of a few outcomes, outside loops."""
    return _choices_of(main_block(graph))


def _choices_of(block: Block) -> list[Node]:
    found = []
    for node in block.steps:
        if isinstance(node.op, ops.If):
            found += [x for branch in block.inner[node] for x in _choices_of(branch)]
        elif node.layer and any(x.kind == "float" for x in node.inputs[:2]) and _chooses(node.op):
            found.append(node)
    return found


def after(graph: Graph, nodes: Sequence[Node]) -> set[Node]:
    """These nodes, and all that depends on them."""
    found = set(nodes)
    for node in graph.nodes if found else ():
        if not found.isdisjoint(graph.sources(node)):
            found.add(node)
    return found


def _chooses(op: ops.Op) -> bool:
    is_to_whole = isinstance(op, ops.Cast) and op.to != "float32"
    return is_to_whole or op.name == "sign" or op.has("jumps") or _orders(op)


def _orders(op: ops.Op) -> bool:
    return op.has("compares") or isinstance(op, _RANKS)


def replay(subject: Subject, trial: Trial, choices: list[Node], limits: Tolerances) -> Replay:
    """Raises RuntimeFailedError or ModelError where the artifact's choices can't be told."""
    # A choice in a branch is reached through its If, and only if that branch is taken.
    chosen = after(trial.graph, choices).intersection(main_block(trial.graph).steps)
    ends = [
        x for x in trial.graph.nodes if x in chosen and (x in choices or isinstance(x.op, ops.If))
    ]
    replayer = _Replayer(trial, _as_the_artifact_has_them(subject, trial, choices, ends), limits)
    run_steps(trial.graph, ends, trial.given, replayer.examining(choices))
    simulation = simulation_of(trial, replayer.evaluated)
    return Replay(simulation, replayer.settled, next(iter(replayer.unexplained), None))


def _as_the_artifact_has_them(
    subject: Subject, trial: Trial, choices: list[Node], ends: list[Node]
) -> dict[Node, Array]:
    """Each choice and its operands: as shown, or computed from the nearest tensors that are."""
    wanted = [*ends, *(x for end in ends if end in choices for x in end.inputs)]
    seen = subject.tensors(trial, subject.nearest(trial.graph, wanted), like_outputs=True)
    by_identity = {_identity(choice): choice for choice in choices}
    found: dict[Node, Array] = {}

    def noting(node: Node, inputs: Sequence[Array]) -> Array:
        value = evaluated(node, inputs)
        if _chooses(node.op) and (choice := by_identity.get(_identity(node))):
            found.update(zip([choice, *choice.inputs], [value, *inputs], strict=True))
        return value

    return run_steps(trial.graph, wanted, known_values(trial, seen), noting) | found


def _identity(node: Node) -> object:
    """A run makes a new node for one whose sizes depend on the data."""
    return node.op.name, node.inputs, node.origin


class _Replayer:
    """Goes through the choices in order, so that each sees the outcomes of those before it."""

    def __init__(self, trial: Trial, theirs: dict[Node, Array], limits: Tolerances) -> None:
        self._trial, self._theirs, self._limits = trial, theirs, limits
        self._format = format_of(limits.precision)
        self._outcomes: dict[object, Array] = {}
        self.settled: list[Node] = []
        self.unexplained: list[Layer] = []

    def evaluated(self, node: Node, inputs: Sequence[Array]) -> Array:
        """With the outcome of each choice that has been examined."""
        outcome = self._outcomes.get(_identity(node)) if _chooses(node.op) else None
        if outcome is None:
            return evaluated(node, inputs)
        if isinstance(node.op, ops.TopK):
            return tuple_value(np.take_along_axis(inputs[0], outcome[1], 1), outcome[1])
        return outcome

    def examining(self, choices: list[Node]) -> Evaluator:
        pending = {_identity(choice): choice for choice in choices if choice in self._theirs}

        def evaluate(node: Node, inputs: Sequence[Array]) -> Array:
            if _chooses(node.op) and (choice := pending.pop(_identity(node), None)):
                self._examine(choice, inputs, evaluated(node, inputs))
            return self.evaluated(node, inputs)

        return evaluate

    def _examine(self, choice: Node, inputs: Sequence[Array], own: Array) -> None:
        outcome, theirs = own, self._theirs[choice]
        positions = int(isinstance(choice.op, ops.TopK))
        ours, others = (x[positions] if x.dtype == object else x for x in (own, theirs))
        is_same = np.array_equal(ours, others, equal_nan=choice.kind == "float")
        # After one that is no tie, the two have parted ways.
        if not is_same and not self.unexplained:
            if self._is_tie(choice, inputs, own):
                outcome = theirs
                self.settled.append(choice)
            elif choice.layer:
                self.unexplained.append(choice.layer)
        self._outcomes[_identity(choice)] = outcome

    def _is_tie(self, choice: Node, inputs: Sequence[Array], own: Array) -> bool:
        theirs = self._theirs[choice]
        if isinstance(choice.op, _RANKS):
            pairs = zip(choice.inputs, inputs, strict=True)
            return all(self._is_only_rounded(x, value) for x, value in pairs if x.kind == "float")
        if theirs.shape != own.shape:
            return False
        with np.errstate(all="ignore"):
            if choice.op.has("compares"):
                return self._is_near_the_line(choice, inputs[0], inputs[1], is_tie=own == theirs)
            return self._is_near_a_step(choice, inputs[0], is_tie=own == theirs)

    def _is_only_rounded(self, scores: Node, exact: Array) -> bool:
        """If so, whatever they rank otherwise was as close as that in the source."""
        if self._theirs[scores].shape != exact.shape:
            return False
        gap = Gap(self._theirs[scores], exact)
        limit, floor = _ROUNDINGS * self._format.relative, self._format.smallest
        return gap.largest <= self._widest_tie(exact) and not gap.wrong_part(
            limit, floor, self._noises(scores)
        )

    def _is_near_the_line(self, comparison: Node, a: Array, b: Array, is_tie: Array) -> bool:
        lead = a - b
        near = _ROUNDINGS * self._format.relative * np.maximum(np.abs(a), np.abs(b)) * (lead != 0)
        difference = Node(
            ops.Binary("sub"), comparison.inputs, comparison.type._replace(dtype="float32")
        )
        widest = self._widest_tie(lead) if lead.size > 1 else np.inf
        for slack in chain([near], (MARGIN * noise for noise in self._noises(difference))):
            is_tie = is_tie | ((np.abs(lead) <= np.minimum(slack, widest)) & (slack > 0))
            if is_tie.all():
                return True
        return False

    def _is_near_a_step(self, rounding: Node, x: Array, is_tie: Array) -> bool:
        theirs, near = self._theirs[rounding], _ROUNDINGS * self._format.relative * np.abs(x)
        for slack in chain([near], (MARGIN * noise for noise in self._noises(rounding.inputs[0]))):
            # Where rounding is coarser than the steps, every value would be a tie.
            nearest_zero = np.clip(0, x - (reach := np.minimum(slack, 0.5)), x + reach)
            for moved in (x - reach, x + reach, nearest_zero):
                is_tie = is_tie | (evaluated(rounding, [moved]) == theirs)
            if is_tie.all():
                return True
        return False

    def _widest_tie(self, scores: Array) -> float:
        """Where rounding is as large as the differences between scores, the choice is lost.

        On a made-up input, all scores may well tie.
        """
        if not self._trial.file:
            return np.inf
        finite = scores[np.isfinite(scores)]
        spread = float(np.ptp(finite) or np.abs(finite).max()) if finite.size else 0.0
        return self._limits.outputs * spread

    def _noises(self, node: Node) -> Iterator[Array]:
        trial = self._trial
        return Simulation(trial.graph, [node], trial.given, self.evaluated).noises(
            node, self._limits
        )
