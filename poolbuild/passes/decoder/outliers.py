"""Shrinking the few channels that dwarf the rest of a language model's activations.

A kernel that quantises its input gives a whole row one scale, so the other channels would keep two
or three bits. The weights that read such a channel are mostly tiny, and have room to grow instead.
In 4 bits, a block of weights shares a scale too, so there every column is also brought nearer to
the size of the others.

Before: y = linear(x * gain, weights)
After:  y = linear(x * (gain / s), weights * s), where s has a factor for each channel
"""

from __future__ import annotations

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.decoder_inputs import DecoderInputs
from poolbuild.ir.graph import Graph, Port, claimed
from poolbuild.ir.nodes import Node, Origin, node_of
from poolbuild.ir.running import in_double, run_graph
from poolbuild.ir.sizes import Binding, fixed_shape, largest, shape_at, symbols_in
from poolbuild.ir.specialising import specialised
from poolbuild.ir.tensors import Array
from poolbuild.passes.decoder.probing import Prober

_TOKENS = 8
# A row's usual peak is the value that this many of its channels exceed.
_OUTLIERS = 16
# Less would cost a step and gain a bit.
_LEAST_FACTOR = 4
# Balancing keeps within this factor of the usual column, and to this many bits.
_MOST_BALANCED, _FACTOR_BITS = 4, 5


def with_outliers_shrunk(graph: Graph, inputs: DecoderInputs, *, in_four_bits: bool) -> Graph:
    readers: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Linear) and _may_scale(node.inputs[1], graph):
            readers.setdefault(node.inputs[0], []).append(node)
    factors = {}
    for x, rows in _relative_rows(graph, inputs, list(readers)).items():
        factors[x] = own = _factors(rows.max(0), readers[x])
        if in_four_bits:
            own *= _balancing(rows / own, [each.inputs[1].value * own for each in readers[x]])
    scaled = {layer: x for x, own in factors.items() if own.max() > 1 for layer in readers[x]}
    shrunk: dict[Node, Node] = {}

    def build(original: Node, given: tuple[Node, ...]) -> Node:
        if (source := scaled.get(original)) is None:
            return original.with_inputs(given)
        x, weights, *bias = given
        if source not in shrunk:
            origin = Origin(original.layer, precise=x.origin.precise)
            shrunk[source] = claimed(_divided(x, factors[source]), origin)
        weights = node_of(weights.weights.scaled(factors[source][None]))
        return original.with_inputs((shrunk[source], weights, *bias))

    return graph.rebuilt(build)


def _may_scale(weights: Node, graph: Graph) -> bool:
    is_wide = fixed_shape(weights.shape)[1] > 2 * _OUTLIERS
    return is_wide and not weights.quantized and graph.uses[weights] == 1


def _divided(x: Node, factors: Array) -> Node:
    """A norm's gain takes the factors for nothing."""
    if x.op.name == "mul":
        values, gain = sorted(x.inputs, key=lambda each: each.is_constant)
        if gain.is_constant:
            return values * compose.floats(gain.value / factors)
    return x * compose.floats(1 / factors)


def _factors(excess: Array, layers: list[Node]) -> Array:
    """Each channel and its weights meet halfway, but a channel is left no smaller than the rest."""
    factors, chosen = np.ones(len(excess), np.float32), np.flatnonzero(excess >= _LEAST_FACTOR)
    if chosen.size:
        shares = np.max([_shares_of_peaks(layer.inputs[1].value, chosen) for layer in layers], 0)
        best = np.minimum(excess[chosen], np.sqrt(excess[chosen] / np.maximum(shares, 1e-6)))
        factors[chosen] = np.ldexp(0.5, np.frexp(np.maximum(best, 1))[1])
    return factors if factors.max() >= _LEAST_FACTOR else np.ones_like(factors)


def _balancing(rows: Array, weights: list[Array]) -> Array:
    """Columns of small weights grow, and so do those with large inputs, whose errors count most."""
    columns = np.zeros(rows.shape[1])
    for squares in map(np.square, weights):
        squares /= np.maximum(squares.mean(1, float, keepdims=True), 1e-30).astype(np.float32)
        columns += np.square(squares, out=squares).sum(0, float)
    sizes = np.square(rows).mean(0)
    with np.errstate(all="ignore"):
        wanted = (sizes + np.median(sizes)) ** (1 / 8) / columns ** (3 / 16)
        wanted = np.nan_to_num(wanted / np.median(wanted), nan=1)
    # None is below 1, so no input grows towards the limit of half precision.
    fractions, exponents = np.frexp(wanted.clip(1 / 2, _MOST_BALANCED) * 2)
    return np.asarray(np.ldexp(np.rint(fractions * 2**_FACTOR_BITS), exponents - _FACTOR_BITS), "f")


def _shares_of_peaks(weights: Array, columns: Array) -> Array:
    """How large those columns usually are, beside each row's largest weight."""
    peaks = np.maximum(weights.max(1), -weights.min(1)).astype(float)[:, None]
    return np.asarray(np.sqrt(np.square(weights[:, columns] / np.where(peaks, peaks, 1)).mean(0)))


def _relative_rows(graph: Graph, inputs: DecoderInputs, nodes: list[Node]) -> dict[Node, Array]:
    """Their magnitudes on a seeded text, each as a multiple of its row's usual peak."""
    count = min(_TOKENS, inputs.most_new)
    sizes: Binding = {x: x.low for x in symbols_in(graph.input_sizes)} | {**inputs.at(0, count)}
    feeds: dict[str, Array] = {
        p.name: np.ones(fixed_shape(shape_at(p.node.shape, sizes))) for p in graph.inputs
    }
    feeds |= Prober(graph, inputs).counting_feeds(0, count)
    words = max(largest(port.node.shape[-1]) for port in graph.outputs if port.node.rank)
    feeds[inputs.tokens] = np.random.default_rng(0).integers(0, words, (1, count))
    ports = [Port(str(at), node) for at, node in enumerate(nodes)]
    try:
        values = run_graph(
            specialised(graph.with_ports(graph.inputs, ports), sizes), feeds, in_double
        )
    except ModelError:
        return {}
    found = {}
    for node, value in zip(nodes, values.values(), strict=True):
        rows = np.abs(value).reshape(-1, value.shape[-1])
        usual = np.sort(rows, 1)[:, -1 - _OUTLIERS, None]
        if rows.size and np.isfinite(rows).all():
            found[node] = rows / np.where(usual, usual, np.inf)
    return found
