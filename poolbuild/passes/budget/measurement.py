"""The error of a plan on a model's samples, by the measure that `verify` uses.

Like `verify`, it doesn't count a choice that rounding settles the other way, such as the order of
two detections. Each run repeats the source's choices, and the scores behind them are compared.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.distance import Gap, dot
from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.tuples import tuple_value
from poolbuild.ir.running import Evaluator, in_double, run_graph, run_steps
from poolbuild.ir.specialising import at_sizes_of
from poolbuild.ir.tally import Tally
from poolbuild.ir.tensors import Array
from poolbuild.passes.budget.rehearsal import Rehearsal
from poolbuild.passes.precision.plan import Plan

# Loads the samples again, one at a time.
Samples: TypeAlias = Callable[[], Iterable[Mapping[str, Array]]]
_Choices: TypeAlias = dict[object, Array]

# Figures keep this many digits, which hides the last bits of the arithmetic.
_DIGITS = 3


class Errors(NamedTuple):
    """Of the worst output."""

    on_samples: float
    # Other inputs may pass the worst sample by as much as that passes a usual one.
    foreseen: float


class _Expected(NamedTuple):
    """What the source gives for one sample."""

    outputs: dict[str, Array]
    choices: _Choices


class Measurement:
    """It keeps the source's outputs for each sample, and no other tensor."""

    def __init__(self, graph: Graph, samples: Samples, rehearsal: Rehearsal) -> None:
        self._graph, self._samples, self._rehearsal = _with_float_outputs(graph), samples, rehearsal
        self._expected = [self._of_the_source(feeds) for feeds in samples()]
        self._peaks = {
            port.name: max(Gap(*[x.outputs[port.name]] * 2).peak for x in self._expected)
            for port in self._graph.outputs
        }

    def __len__(self) -> int:
        return len(self._expected)

    def _of_the_source(self, feeds: Mapping[str, Array]) -> _Expected:
        choices: _Choices = {}
        outputs = run_graph(at_sizes_of(self._graph, feeds), feeds, _choosing(in_double, choices))
        return _Expected({name: x.astype(np.float32) for name, x in outputs.items()}, choices)

    def errors(self, plan: Plan, limit: float, *, allows_outliers: bool, stops: bool) -> Errors:
        """If it `stops`, it does so at the first sample that is beyond the limit."""
        graph = self._rehearsal.quantized(self._graph, plan)
        tallies = {name: Tally[None](limit) for name in self._peaks}
        shares = {name: list[float]() for name in self._peaks}
        for feeds, (expected, choices) in zip(self._samples(), self._expected, strict=True):
            evaluate = _choosing(self._rehearsal.evaluator(plan), choices)
            for name, value in run_graph(at_sizes_of(graph, feeds), feeds, evaluate).items():
                gap = Gap(value, expected[name])
                # Here rounding is the cause of every difference.
                tallies[name].add(gap, None, [gap.differences])
                shares[name].append(gap.largest / (self._peaks[name] or 1))
                if stops and not allows_outliers and shares[name][-1] > limit:
                    return Errors(math.inf, math.inf)
        errors = (
            x.error_of_the_rest if allows_outliers and x.has_only_outliers else x.error
            for x in tallies.values()
        )
        foreseen = (2 * max(own) - statistics.median(own) for own in shares.values())
        return Errors(_coarse(max(errors, default=0)), _coarse(max(foreseen, default=0)))

    def squared_errors(self, plans: Sequence[Plan], count: int) -> list[float]:
        """On `count` of the samples. Only the steps after what a plan changes are run again."""
        totals, step = [0.0] * len(plans), max(len(self) // count, 1)
        chosen = islice(zip(self._samples(), self._expected, strict=True), 0, step * count, step)
        for feeds, expected in chosen:
            graph = at_sizes_of(self._graph, feeds)
            known = _values_to_reuse(graph, feeds)
            for at, plan in enumerate(plans):
                totals[at] += self._squared_error(graph, plan, known, expected)
        return list(map(_coarse, totals))

    def _squared_error(
        self, graph: Graph, plan: Plan, known: Mapping[Node, Array], expected: _Expected
    ) -> float:
        graph, changed = self._rehearsal.quantized(graph, plan), set[Node]()
        for node in graph.nodes:
            if plan.own(node) or not changed.isdisjoint(node.inputs):
                changed.add(node)
        results = [port.node for port in graph.outputs]
        kept = {node: value for node, value in known.items() if node not in changed}
        evaluate = _choosing(self._rehearsal.evaluator(plan), expected.choices)
        values, total = run_steps(graph, results, kept, evaluate), 0.0
        for port in graph.outputs:
            gap = Gap(values[port.node], expected.outputs[port.name])
            shares = np.minimum(gap.differences / (self._peaks[port.name] or 1), 1)
            total += dot(shares, shares) / (gap.size or 1)
        return total


def _coarse(figure: float) -> float:
    return float(f"{figure:.{_DIGITS}g}")


def _values_to_reuse(graph: Graph, feeds: Mapping[str, Array]) -> dict[Node, Array]:
    """A step in a loop has more values than one, so there only the inputs are known."""
    known = {port.node: np.asarray(feeds[port.name], port.node.dtype) for port in graph.inputs}
    if graph.has_control_flow:
        return known
    return known | run_steps(graph, [x for x in graph.nodes if x.inputs], known, in_double)


def _with_float_outputs(graph: Graph) -> Graph:
    """In place of an output of whole numbers, the floats that it is made from."""

    def is_last(node: Node) -> bool:
        return node.kind == "float" or isinstance(node.op, ops.Control)

    results = [port.node for port in graph.outputs]
    steps = (node for node in walk(results, is_last) if not is_last(node))
    behind = (x for node in steps if not isinstance(node.op, ops.SizeOf) for x in node.inputs)
    floats = dict.fromkeys(x for x in (*results, *behind) if x.kind == "float" and x.inputs)
    return graph.with_ports(graph.inputs, [Port(str(at), x) for at, x in enumerate(floats)])


def _choosing(evaluate: Evaluator, choices: _Choices) -> Evaluator:
    """For one run. It repeats each choice that is in `choices`, and adds the others."""
    turns = Counter[object]()

    def repeat(node: Node, inputs: Sequence[Array]) -> Array:
        value = evaluate(node, inputs)
        is_ranking = isinstance(node.op, ops.TopK | ops.NonMaxSuppression)
        is_whole = node.kind != "float" and node.dtype != "tuple" and not node.op.has("quantized")
        if not (is_ranking or (is_whole and any(x.kind == "float" for x in node.inputs))):
            return value
        step = node.layer, node.origin.tensor, node.op.name
        turns[step] += 1
        chosen = choices.setdefault((step, turns[step]), value)
        if isinstance(node.op, ops.TopK):
            return tuple_value(np.take_along_axis(inputs[0], chosen[1], -1), chosen[1])
        return chosen

    return repeat
