"""Estimating how far rounding alone can move each element of a result.

No fixed threshold tells a wrong small value from a right one: a channel may be small because it
holds probabilities, or because large terms cancel in it, and only the second is noisy. So the
source's steps are run again with every value disturbed a little more than the precision would
disturb it. What that changes is the noise floor. Nothing overflows in these runs, so overflow in
an artifact is never excused.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import Evaluator, run_steps
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.reference import evaluated
from poolbuild.verify.rounding.disturbance import Disturbance, approximation_error
from poolbuild.verify.rounding.tolerances import Tolerances

# One run can leave an element in place by chance. That this many all do is a one in 10^7 event.
# An integer moves only if a float crosses a line, so it takes more.
_RUNS, _RUNS_FOR_INTEGERS = 16, 40


class Simulation:
    """The steps from the `known` values to `results`."""

    def __init__(
        self,
        graph: Graph,
        results: Sequence[Node],
        known: Mapping[Node, Array],
        evaluate: Evaluator = evaluated,
    ) -> None:
        self._graph, self._results, self._known, self._evaluate = graph, results, known, evaluate
        self._exact: dict[Node, Array] = {}
        self._noises: dict[tuple[object, ...], dict[Node, Array]] = {}

    def exact(self, node: Node) -> Array:
        self._exact = self._exact or self._run(self._known, self._evaluate)
        return self._exact[node]

    def noises(self, node: Node, limits: Tolerances) -> Iterator[Array]:
        """For one disturbed run after another, how far each element of a result moved."""
        last = node
        while isinstance(last.op, ops.Reshape | ops.Transpose) and last not in self._known:
            last = last.inputs[0]
        if last not in self._known and (error := approximation_error(last, limits.precision)):
            # Every run would show this much, so it takes none.
            yield np.array(error)
        for run in range(_RUNS if node.kind == "float" else _RUNS_FOR_INTEGERS):
            key = limits.precision, limits.sums, id(limits.rounding), run
            if key not in self._noises:
                self._noises[key] = self._noise(Disturbance(limits, run, self._evaluate))
            if node in self._noises[key]:
                yield self._noises[key][node]

    def _noise(self, disturbance: Disturbance) -> dict[Node, Array]:
        known = {node: disturbance.of_given(node, value) for node, value in self._known.items()}
        try:
            values = self._run(known, disturbance.evaluated)
        except ModelError:  # It moved an index out of its table.
            return {}
        # Where it changes a size that depends on the data, no element has a counterpart.
        alike = (x for x in self._results if values[x].shape == self.exact(x).shape)
        return {node: _distance(values[node], self.exact(node)) for node in alike}

    def _run(self, known: Mapping[Node, Array], evaluate: Evaluator) -> dict[Node, Array]:
        return run_steps(self._graph, self._results, known, evaluate)


def simulation_of(trial: Trial, evaluate: Evaluator = evaluated) -> Simulation:
    """Of the whole source."""
    outputs = [port.node for port in trial.graph.outputs]
    return Simulation(trial.graph, outputs, trial.given, evaluate)


def _distance(moved: Array, exact: Array) -> Array:
    with np.errstate(all="ignore"):
        by = np.abs(np.subtract(moved, exact, dtype=np.result_type(exact, np.float32)))
    return by if np.isfinite(by.max(initial=0)) else np.where(np.isfinite(by), by, 0)
