"""Ranking the layers of a quantised artifact by what each costs in accuracy.

The source is run with one layer quantised at a time, and a layer's cost is how far that moves the
outputs. Each run takes as long as the whole model, so a large model is first sifted by how far
quantising moves each layer's own result.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import run_graph
from poolbuild.ir.tensors import LOWEST, Array
from poolbuild.passes.quantize.roles import is_weighted
from poolbuild.verify.inputs.trial import Trial
from poolbuild.verify.inputs.work import work_of
from poolbuild.verify.reference import evaluated
from poolbuild.verify.rounding.imitation import Imitation
from poolbuild.writers.base import Rounding

_NAMED = 3
# The runs go on until they have done this much work, which takes some seconds.
_BUDGET = 1 << 28
_FEWEST_RUNS = 6


def costliest_layers(trial: Trial, rounding: Rounding) -> tuple[str, ...]:
    graph, feeds = trial.graph, trial.source_feeds
    parts = _parts_by_layer(graph, rounding)
    own_costs = dict.fromkeys(parts, 0.0)

    def sifting(node: Node, inputs: Sequence[Array]) -> Array:
        value = evaluated(node, inputs)
        if node.layer and node.layer.name in parts and _has_weights(node):
            moved = _evaluated(Imitation(parts[node.layer.name]), node, inputs)
            own_costs[node.layer.name] += _squared_error(moved, value)
        return value

    def cost(layer: str) -> float:
        imitation = Imitation(parts[layer])
        moved = run_graph(graph, feeds, lambda node, inputs: _evaluated(imitation, node, inputs))
        return sum(_squared_error(moved[name], exact[name]) for name in exact)

    try:
        exact = run_graph(graph, feeds, sifting) if parts else {}
        runs = max(_BUDGET // (work_of(graph) + 1), _FEWEST_RUNS)
        suspects = sorted(parts, key=lambda layer: -own_costs[layer])[:runs]
        costs = {layer: cost(layer) for layer in suspects}
    except ModelError:  # Rounding moved an index out of its table.
        return ()
    return tuple(sorted(filter(costs.get, costs), key=lambda layer: -costs[layer])[:_NAMED])


def keep_fp32_line(layers: Sequence[str]) -> str:
    """The setting as TOML, whose strings are written as JSON's are."""
    return f"keep-fp32 = {json.dumps(list(dict.fromkeys(layers)), ensure_ascii=False)}"


def _has_weights(node: Node) -> bool:
    return node.op.core.weights_input is not None


def _parts_by_layer(graph: Graph, rounding: Rounding) -> dict[str, Rounding]:
    """For each quantised layer, what `keep-fp32` would undo: its weights, input and result."""
    parts = {}
    for node in graph.nodes:
        name = node.layer.name if node.layer else ""
        if name in rounding.bits and (name not in parts or _has_weights(node)):
            tensors = (x.origin.tensor or "" for x in (*node.inputs[:1], *_tail(node, graph)))
            grids = {x: rounding.grids[x] for x in tensors if x in rounding.grids}
            parts[name] = Rounding({name: rounding.bits[name]}, rounding.dynamic & {name}, grids)
    return parts


def _tail(layer: Node, graph: Graph) -> list[Node]:
    """The layer, and the batch norm and activation that its kernel may take in."""
    steps = [layer]
    while len(users := graph.users.get(steps[-1], [])) == 1 and not is_weighted(users[0]):
        if sum(not x.is_constant for x in users[0].inputs) > 1:
            break
        steps.append(users[0])
    return steps


def _evaluated(imitation: Imitation, node: Node, inputs: Sequence[Array]) -> Array:
    if _has_weights(node):
        inputs = [imitation.on_grid(node.inputs[0], inputs[0]), *inputs[1:]]
    return imitation.on_grid(node, evaluated(node, imitation.inputs(node, inputs)))


def _squared_error(moved: Array, exact: Array) -> float:
    """Relative to the size of the exact values."""
    if moved.shape != exact.shape or exact.dtype.kind != "f":
        return float(not np.array_equal(moved, exact)) if exact.dtype.kind in "iub" else 0.0
    is_counted = np.isfinite(moved) & np.isfinite(exact) & (exact > LOWEST)
    size = np.square(exact[is_counted], dtype=float).sum()
    return float(np.square(moved[is_counted] - exact[is_counted], dtype=float).sum() / (size or 1))
