"""Outputs that follow from a choice, such as a threshold, a top-k or a branch.

Two scores that nearly tie can change places by rounding alone. The outputs then hold other items,
or another number of them, and no tolerance can say whether they are right. They are accepted if
the scores are close to the source's, and every layer is right on the artifact's own inputs to it.
"""

from __future__ import annotations

from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import evaluated, run_steps
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.judge.distance import Gap, is_same_shape
from poolbuild.verify.judge.divergence import first_wrong_layer
from poolbuild.verify.judge.subject import Subject
from poolbuild.verify.rounding.tolerances import Tolerances
from poolbuild.verify.runtimes.runtime_process import RuntimeFailedError

_CHOOSING = (ops.If, ops.NonMaxSuppression, ops.NonZero, ops.TopK)


def chosen_otherwise(
    subject: Subject, trial: Trial, actual: Feeds, limits: Tolerances
) -> list[str]:
    """The outputs after a choice, if one differs from the source's and rounding is the cause."""
    after = _after_a_choice(trial.graph)
    names = [port.name for port in trial.graph.outputs if port.node in after]
    pairs = [(actual[name], trial.expected[name]) for name in names]
    if all(is_same_shape(*pair) and Gap(*pair).error <= limits.layer for pair in pairs):
        return []
    try:
        if _scores_are_rounded(subject, trial, after, limits):
            return [] if first_wrong_layer(subject, trial, limits) else names
    except (RuntimeFailedError, ModelError):
        pass
    return []


def _after_a_choice(graph: Graph) -> set[Node]:
    after: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, _CHOOSING) or not after.isdisjoint(graph.sources(node)):
            after.add(node)
    return after


def _scores_are_rounded(
    subject: Subject, trial: Trial, after: set[Node], limits: Tolerances
) -> bool:
    """Whether the last floats before the choices are close to the source's."""
    graph = trial.graph
    shown = {x for x in subject.visible(graph) if x.kind == "float" and x not in after}
    steps = walk(after, shown.__contains__, graph.sources)
    scores = list(shown.intersection(x for step in steps for x in graph.sources(step)))
    fed = {p.node: trial.source_feeds[p.name].astype(p.node.dtype) for p in graph.inputs}
    exact, seen = run_steps(graph, scores, fed, evaluated), subject.tensors(trial, scores)
    return all(
        x in seen
        and is_same_shape(seen[x], exact[x])
        and Gap(seen[x], exact[x]).error <= limits.outputs
        for x in scores
    )
