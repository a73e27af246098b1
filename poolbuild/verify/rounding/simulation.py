"""Estimating how far rounding alone can move each element of a result.

No fixed threshold tells a wrong small value from a right one: a channel may be small because it
holds probabilities, or because large terms cancel in it, and only the second is noisy. So the
source's steps are run again with every value disturbed a little more than the precision would
disturb it. What that changes is the noise floor. Nothing overflows in these runs, so overflow in
an artifact is never excused.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.running import evaluated, run_steps
from poolbuild.ir.tensors import EXACT_IN_FLOAT, SMALLEST_NORMAL_HALF, Array
from poolbuild.verify.rounding.imitation import OUTPUTS_AXIS, Imitation
from poolbuild.verify.rounding.tolerances import Tolerances

# One run can leave an element in place by chance. That this many all do is a one in 10^7 event.
_RUNS = 16


class _Format(NamedTuple):
    """How coarsely a float format rounds."""

    # A value is moved by up to this share of itself.
    relative: float
    # Values below this may be flushed to zero.
    smallest: float
    # Whole numbers up to this are exact.
    exact: float


# Single precision is given 32 times its own rounding, as runtimes sum in any order.
_SINGLE = _Format(2.0**-19, 2.0**-126, EXACT_IN_FLOAT)
_HALF = _Format(2.0**-10, SMALLEST_NORMAL_HALF, 2048)
# Runtimes build these from terms near 1, so the error doesn't shrink with the result.
_APPROXIMATED = {
    *("sigmoid", "hard_sigmoid", "tanh", "erf", "softplus", "elu", "sin", "cos", "log"),
    *("gelu", "silu", "hard_swish", "softmax"),
}
# A score with a mask this low added to it is the mask's value exactly, at any precision.
_ABSORBING = -1e8


def _format_of(precision: str) -> _Format:
    """The floats of a quantised artifact are halves in Core ML."""
    return _SINGLE if precision == "fp32" else _HALF


def smallest_value(precision: str) -> float:
    return _format_of(precision).smallest


class Simulation:
    """The steps from the `known` values to `results`."""

    def __init__(self, graph: Graph, results: Sequence[Node], known: Mapping[Node, Array]) -> None:
        self._graph, self._results, self._known = graph, results, known
        self.steps = walk(results, stop=known.__contains__)
        self._exact: dict[Node, Array] = {}
        self._noises: dict[tuple[object, ...], dict[Node, Array]] = {}

    def exact(self, node: Node) -> Array:
        self._exact = self._exact or self._run(None)
        return self._exact[node]

    def noises(self, node: Node, limits: Tolerances) -> Iterator[Array]:
        """For one disturbed run after another, how far each element of a result moved."""
        for run in range(_RUNS):
            key = limits.precision, id(limits.rounding), run
            if key not in self._noises:
                self._noises[key] = self._noise(_Disturbance(limits, run))
            if node in self._noises[key]:
                yield self._noises[key][node]

    def _noise(self, disturbance: _Disturbance) -> dict[Node, Array]:
        try:
            values = self._run(disturbance)
        except ModelError:  # It moved an index out of its table.
            return {}
        # Where it changes a size that depends on the data, no element has a counterpart.
        alike = (x for x in self._results if values[x].shape == self.exact(x).shape)
        with np.errstate(all="ignore"):
            moved = {x: abs(values[x].astype(np.float64) - self.exact(x)) for x in alike}
        return {node: np.where(np.isfinite(by), by, 0) for node, by in moved.items()}

    def _run(self, disturbance: _Disturbance | None) -> dict[Node, Array]:
        if not disturbance:
            return run_steps(self._graph, self._results, self._known, evaluated)
        known = {node: disturbance.of_given(node, value) for node, value in self._known.items()}
        return run_steps(self._graph, self._results, known, disturbance.evaluated)


class _Disturbance:
    """Evaluates nodes with random errors of the size that a precision would cause."""

    def __init__(self, limits: Tolerances, run: int) -> None:
        self._format = _format_of(limits.precision)
        self._random = np.random.default_rng(run)
        # The first run rounds exactly: equal weights all go one way, as random moves never would.
        self._quantized = Imitation(limits.rounding, self._draw if run else None)

    def evaluated(self, node: Node, inputs: Sequence[Array]) -> Array:
        result = self._in_floats(node, self._quantized.inputs(node, inputs))
        return self._quantized.result(node, result)

    def of_given(self, node: Node, value: Array) -> Array:
        return self._quantized.on_grid(node, self._of_value(value))

    def _in_floats(self, node: Node, inputs: Sequence[Array]) -> Array:
        if type(node.op) in OUTPUTS_AXIS and node.inputs[1].is_constant:
            inputs = [inputs[0], self._of_weights(inputs[1]), *inputs[2:]]
        if isinstance(node.op, ops.Recurrent):
            learned = map(self._of_weights, inputs[1:3])
            parts = evaluated(node, [inputs[0], *learned, *inputs[3:]])
            return tuple_value(*(x + self._format.relative * self._draw(x.shape) for x in parts))
        result = evaluated(node, inputs)
        if node.kind != "float" or node.op.moves_data or node.is_constant:
            return result
        if node.op.name in _APPROXIMATED:
            # A softmax is accurate in its small values, but for how its runtime takes exp.
            size = (_SINGLE if node.op.name == "softmax" else self._format).relative
            result = np.asarray(result + size * self._draw(result.shape))
        return self._of_value(result)

    def _of_value(self, value: Array) -> Array:
        if value.dtype.kind != "f":
            return value
        is_exact = (value == np.rint(value)) & (np.abs(value) <= self._format.exact)
        with np.errstate(all="ignore"):
            # Part of it is the same for every element, because a long sum's error doesn't cancel.
            shares = self._draw(value.shape) + self._draw(()) / 2
            moved = value + shares * self._steps(value)
        is_kept = is_exact | (value < _ABSORBING) | ~np.isfinite(moved)
        return np.where(is_kept, value, moved).astype(value.dtype, copy=False)

    def _of_weights(self, weights: Array) -> Array:
        with np.errstate(all="ignore"):
            moves = self._draw(weights.shape) * self._steps(weights) * (weights != 0)
            return np.asarray(weights + moves)

    def _steps(self, value: Array) -> Array:
        return np.asarray(np.maximum(np.abs(value), self._format.smallest) * self._format.relative)

    def _draw(self, shape: tuple[int, ...]) -> Array:
        """From -1 to 1."""
        return np.asarray(self._random.random(shape, np.float32) * 2 - 1)
