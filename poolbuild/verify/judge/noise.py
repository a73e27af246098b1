"""Judging a model that draws random numbers. No two runtimes draw the same ones.

So the source is run on the artifact's own draws, and those are held to their distribution apart.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import run_steps
from poolbuild.ir.tensors import Array
from poolbuild.verify.inputs.seeder import Feeds
from poolbuild.verify.inputs.trial import REFERENCE, Trial
from poolbuild.verify.inputs.work import work_of
from poolbuild.verify.judge.divergence import Divergence, holding
from poolbuild.verify.judge.subject import Subject, known_values
from poolbuild.verify.reference import evaluated
from poolbuild.verify.rounding.simulation import simulation_of

# A small tensor is drawn again and again, until there are this many values or runs.
_VALUES, _MOST_RUNS = 1 << 15, 256
# A large model gets fewer runs: these, and as many more as this much work pays for.
_FEWEST_RUNS, _WORK = 8, 1 << 27
# Two samples of one distribution are further apart than this once in 10^8 times.
_KOLMOGOROV = 3.1
# Other draws may make an output this many times as loud, once it has so many elements.
_LOUDER, _MANY = 4, 1 << 10


def noisy_nodes(subject: Subject, graph: Graph) -> list[Node]:
    """The first that the artifact shows after each draw."""
    draws = [node for node in graph.nodes if isinstance(node.op, ops.Random)]
    return holding(draws, subject.visible(graph), graph) if draws else []


def on_the_artifacts_draws(subject: Subject, trial: Trial, noisy: list[Node]) -> Trial:
    """The subject's last run must have shown them. Raises ModelError if they don't fit."""
    drawn = known_values(trial, subject.tensors(trial, noisy))
    trial = trial._replace(drawn={node: drawn[node] for node in noisy if node in drawn})
    source = simulation_of(trial)
    expected = {port.name: source.exact(port.node) for port in trial.graph.outputs}
    return trial._replace(expected=expected, runtime=f"{REFERENCE} (on the artifact's own draws)")


def unlike_in_loudness(shipped: Feeds, shown: Feeds) -> str | None:
    """An output of the file itself that is unlike that of the copy which showed its draws."""
    for name, values in shipped.items():
        if values.dtype.kind != "f" or not np.isfinite(shown[name]).all():
            continue
        if not np.isfinite(values).all():
            return name
        if min(values.size, shown[name].size) >= _MANY:
            low, high = sorted(float(np.abs(x).mean()) for x in (values, shown[name]))
            if high > _LOUDER * low:
                return name
    return None


def wrong_draws(subject: Subject, trial: Trial, noisy: list[Node]) -> Divergence | None:
    """Each is compared with what the source's steps make of draws of ours, on the same inputs."""
    graph, random = trial.graph, np.random.default_rng(0)
    samples: dict[Node, list[tuple[Array, Array]]] = {node: [] for node in noisy}

    def drawing(node: Node, inputs: Sequence[Array]) -> Array:
        if not isinstance(node.op, ops.Random):
            return evaluated(node, inputs)
        draw = random.standard_normal if node.op.distribution == "normal" else random.random
        return np.asarray(draw(inputs[0].item(), np.float32))

    def needs_more(node: Node) -> bool:
        # With a seed, a generator may start afresh in each run.
        is_seeded = getattr(_last_draw(node).op, "seed", None) is not None
        return not is_seeded and 0 < sum(theirs.size for theirs, _ in samples[node]) < _VALUES

    for run in range(min(_MOST_RUNS, _FEWEST_RUNS + _WORK // work_of(graph))):
        if not (noisy := list(filter(needs_more, noisy)) if run else noisy):
            break
        needed = subject.nearest(graph, [*noisy, *(x for y in noisy for x in graph.sources(y))])
        varied = _varied(trial, 1 - run / 1024)
        known = known_values(varied, subject.tensors(varied, needed, like_outputs=True))
        for node in filter(known.__contains__, noisy):
            before = {x: value for x, value in known.items() if x is not node}
            samples[node].append((known[node], run_steps(graph, [node], before, drawing)[node]))
    for node, pairs in samples.items():
        # Where no input could be changed, a hash of them gives the same again.
        is_repeated = len({theirs.tobytes() for theirs, _ in pairs}) == 1
        sides = zip(*(pairs[:1] if is_repeated else pairs), strict=True)
        if pairs and _differ(*(np.concatenate([x.ravel() for x in side]) for side in sides)):
            layer = _last_draw(node).layer
            return layer and Divergence(layer, "draws from another distribution than the source")
    return None


def _last_draw(node: Node) -> Node:
    return next(x for x in reversed(walk([node])) if isinstance(x.op, ops.Random))


def _varied(trial: Trial, factor: float) -> Trial:
    """A target with no generator draws from a hash of its inputs, so those have to change."""
    plain = (name for name, x in trial.feeds.items() if x is trial.source_feeds[name])
    floats = {name: x for name in plain if (x := trial.feeds[name]).dtype.kind == "f"}
    changed = {name: np.asarray(x * factor, x.dtype) for name, x in floats.items()}
    return trial._replace(feeds=trial.feeds | changed, source_feeds=trial.source_feeds | changed)


def _differ(theirs: Array, ours: Array) -> bool:
    """By Kolmogorov and Smirnov's test."""
    if not (theirs.size and ours.size):
        return False
    sides = [np.sort(x.astype(float)) for x in (theirs, ours)]
    points = np.concatenate(sides)
    first, second = (np.searchsorted(x, points, "right") / x.size for x in sides)
    limit = _KOLMOGOROV * math.sqrt(1 / theirs.size + 1 / ours.size)
    return float(np.abs(first - second).max()) > limit
