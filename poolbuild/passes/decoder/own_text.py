"""Text that a decoder writes itself, from a fixed seed, to stand in for samples.

Many texts grow together, as the tokens of one call. Every step but the attention treats each
token alone, so only that and the cache have to be told that they are not one text.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.running import Evaluator, in_double, run_graph
from poolbuild.ir.sizes import fixed, fixed_shape
from poolbuild.ir.tensors import Array
from poolbuild.passes.decoder.functions import LOGITS, PLACES, TOKENS
from poolbuild.passes.feedback.correlations import EXACT_TERMS
from poolbuild.passes.quantize.weight_levels import in_eight_bits

_Levels: TypeAlias = Mapping[Node, ops.Quantized | None]
# The rows of weights that become floats at a time.
_BATCH = 192


def levels_of_layers(graph: Graph) -> _Levels:
    """For `SideBySide`, by the node of each linear layer's weights."""
    weights = dict.fromkeys(x.inputs[1] for x in graph.nodes if isinstance(x.op, ops.Linear))
    return {x: in_eight_bits(x.weights, 0) for x in weights}


def feeds_of(step: Graph, tokens: Array, places: Array) -> dict[str, Array]:
    """With empty caches."""
    feeds = {x.name: np.broadcast_to(np.float32(0), fixed_shape(x.node.shape)) for x in step.inputs}
    return {**feeds, TOKENS: tokens[None], PLACES: places}


def own_texts(
    step: Graph, evaluate: Evaluator, length: int, seed: int, on_token: Callable[[], None]
) -> Array:
    """As [texts, length], with one text for each token that `step` takes.

    `evaluate` leads to a new `SideBySide`.
    """
    _, count, words = fixed_shape(step.outputs[0].node.shape)
    random = np.random.default_rng(seed)
    # Vocabularies begin with their commonest words.
    texts = [(random.random(count) * (words // 8 or words)).astype(np.int64)]
    for place in range(length):
        feeds = feeds_of(step, texts[-1], np.full(count, place))
        scores = run_graph(step, feeds, evaluate)[LOGITS][0]
        texts.append(np.array(list(map(_drawn, scores, random.random(count)))))
        on_token()
    return np.stack(texts[:-1], 1)


def _drawn(scores: Array, chance: float) -> int:
    odds = np.exp(scores - scores.max()).cumsum()
    return int(np.searchsorted(odds, odds[-1] * chance)) if np.isfinite(odds[-1]) else 0


class SideBySide:
    """Evaluates calls whose tokens each add to a text of their own."""

    def __init__(self, step: Graph, levels: _Levels, length: int) -> None:
        self._levels, self._length = levels, length
        # Weights that only `_product` uses. Working out their floats may take a copy.
        self._unread = {x for x in levels if levels[x] and step.uses[x] == 1}
        self._caches: dict[Node, Array] = {}

    def __call__(self, node: Node, inputs: Sequence[Array]) -> Array:
        if node in self._unread:
            return node.weights.array
        if isinstance(node.op, ops.WriteSlice):
            new, place = inputs[1][0].swapaxes(0, 1), int(inputs[2])
            if node not in self._caches:
                self._caches[node] = np.empty((*new.shape[:2], self._length, new.shape[2]))
            self._caches[node][:, :, place] = new
            return self._caches[node][:, :, : place + 1]
        if isinstance(node.op, ops.Attention) and node.inputs[1] in self._caches:
            rows, keys, values, mask = inputs
            queries, mask = (_by_text(x, len(keys)) for x in (rows, mask[..., : keys.shape[2]]))
            mixed = in_double(node, [queries, keys, values, mask]).transpose(1, 2, 0, 3)
            return mixed.reshape(*rows.shape[:3], fixed(node.shape[3]))
        if isinstance(node.op, ops.Linear) and (weights := self._levels.get(node.inputs[1])):
            return _product(inputs[0], weights) + (inputs[2] if len(inputs) > 2 else 0)
        return in_double(node, inputs)


def _by_text(x: Array, texts: int) -> Array:
    """From [1, heads, the heads that share a key x texts, n]."""
    return x.reshape(x.shape[1], -1, texts, x.shape[3]).transpose(2, 0, 1, 3)


def _product(x: Array, weights: ops.Quantized) -> Array:
    """In 8 bits, whose sums are exact in fp32, and so twice as fast as in double precision."""
    rows = x.reshape(-1, x.shape[-1])
    # With a round number of levels, a value could lie just between two.
    steps = np.maximum(np.abs(rows).max(1, keepdims=True), 1e-30) / 126.7
    levels = np.rint(rows / steps).astype(np.float32)
    sums = np.zeros((len(rows), len(weights.array)))
    for terms in (slice(x, x + EXACT_TERMS) for x in range(0, rows.shape[1], EXACT_TERMS)):
        for some in (slice(x, x + _BATCH) for x in range(0, len(weights.array), _BATCH)):
            sums[:, some] += levels[:, terms] @ weights.array[some, terms].astype(np.float32).T
    sums *= weights.scale.T
    sums *= steps
    return sums.reshape(*x.shape[:-1], -1)
