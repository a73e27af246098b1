"""Finding the layers of a decoder that repay 8 bits.

A layer's cost is the KL divergence that its rounding adds. To second order, that is the squared
error of each of its results, times the mean square of the gradient there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.gradients import gradients
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.running import in_double, run_graph
from poolbuild.ir.tensors import Array
from poolbuild.passes.decoder.functions import LOGITS
from poolbuild.passes.decoder.own_text import feeds_of
from poolbuild.passes.feedback.statistics import Spread
from poolbuild.passes.quantize.weight_levels import BLOCK

# At most this share of the weights is raised, which makes them 8% larger.
_MOST_RAISED = 1 / 10
# A layer repays its bytes if it costs this many times as much as the usual weight does.
_LEAST_EXCESS = 2


def without_caches(step: Graph) -> Graph:
    """For a text that `step` takes all at once, each attention reads only the new keys."""

    def build(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node.op, ops.WriteSlice):
            return inputs[1]
        if isinstance(node.op, ops.Attention) and isinstance(node.inputs[1].op, ops.WriteSlice):
            mask = compose.narrow(inputs[3], 3, 0, inputs[1].shape[2])
            return claimed(apply(node.op, *inputs[:3], mask), node.origin)
        return node.with_inputs(inputs)

    return step.rebuilt(build)


def squared_gradients(step: Graph, tokens: Array, seed: int) -> dict[str, Array]:
    """By layer, for each of its outputs, summed over one text. `step` is `without_caches`."""
    values: dict[Node, Array] = {}

    def evaluate(node: Node, inputs: Sequence[Array]) -> Array:
        values.update((x, y) for x, y in zip(node.inputs, inputs, strict=True) if not x.is_constant)
        return in_double(node, inputs)

    scores = run_graph(step, feeds_of(step, tokens, np.arange(len(tokens))), evaluate)[LOGITS]
    # The covariance of this direction is the Fisher information of the scores.
    odds = ops.Softmax(-1).evaluate([scores])
    direction = np.sqrt(odds) * np.sign(np.random.default_rng(seed).random(odds.shape) - 0.5)
    direction -= odds * direction.sum(-1, keepdims=True)
    return {
        node.layer.name: np.square(gradient).reshape(-1, gradient.shape[-1]).sum(0)
        for node, gradient in gradients(step, values, step.outputs[0].node, direction)
        if node.layer and isinstance(node.op, ops.Linear)
    }


def cost_of(layer: Node, spread: Spread, squares: Array) -> float:
    """It keeps three digits, which hides the last bits of the arithmetic."""
    weights = layer.inputs[1].value
    if weights.shape[1] % BLOCK:
        return 0
    peaks = np.abs(weights).reshape(len(weights), -1, BLOCK).max(2).astype(float)
    inputs = spread.importance().reshape(-1, BLOCK).sum(1, float) * float(spread.sizes.max()) ** 2
    cost = squares @ np.square(peaks) @ inputs
    return float(f"{cost:.3g}") if np.isfinite(cost) else 0


def layers_that_repay(costs: Mapping[str, float], sizes: Mapping[str, int]) -> list[str]:
    """`sizes` has the number of weights in each layer that may be raised."""
    ranked = sorted(sizes, key=lambda name: -costs[name] / sizes[name])
    total, chosen = sum(sizes.values()), list[str]()
    before = zip(ranked, accumulate(sizes[name] for name in ranked), strict=True)
    usual = next((costs[name] / sizes[name] for name, count in before if 2 * count >= total), 0)
    room = _MOST_RAISED * total
    for name in ranked:
        if costs[name] > _LEAST_EXCESS * usual * sizes[name] and sizes[name] <= room:
            chosen.append(name)
            room -= sizes[name]
    return chosen
