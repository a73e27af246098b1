"""Enlarging the channels that use little of their tensor's grid, between two convolutions.

Before: y = conv(relu(conv(x, a)), b)
After:  y = conv(relu(conv(x, a * s)), b / s), where s has a factor of 1 or more for each channel
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, node_of
from poolbuild.ir.sizes import default, fixed
from poolbuild.ir.tensors import Array
from poolbuild.jobs import Ranges
from poolbuild.passes.quantize.roles import is_weighted, keeps_grid, only_user

# Other inputs take a channel further than the samples did, so it is left this much room. One with
# few places has shown less of its range, and also gets the second over the root of their number.
_ROOM, _ROOM_FOR_FEW = 1.25, 16
_LARGEST_FACTOR = 16
# A channel's peak, as a multiple of its usual value.
_CREST = 4


class Link(NamedTuple):
    """A convolution whose result reaches only other convolutions, with each channel on its own."""

    maker: Node
    # The result that is rounded, which is that of the maker or of its ReLU.
    tensor: Node
    between: list[Node]
    readers: list[Node]


class Equalised(NamedTuple):
    """A graph that gives the same outputs."""

    graph: Graph
    # By layer, the factor of each channel of its input.
    factors: dict[str, Array]
    # The tensors that still have the names of the source's, and no longer their values.
    tensors: set[str]


def channel_name(tensor: str, channel: int) -> str:
    """That under which `Ranges` hold the range of one channel."""
    return f"{tensor}\n{channel}"


def links_in(graph: Graph) -> Iterator[Link]:
    for maker in filter(_may_scale, graph.nodes):
        user = only_user(maker, graph)
        tensor = user if user and user.op.name == "relu" else maker
        between, readers = [tensor], list[Node]()
        for node in between:
            for user in graph.users.get(node, ()):
                (between if _keeps_channels(user) else readers).append(user)
        is_private = all(graph.uses[x] == len(graph.users.get(x, ())) for x in between)
        if is_private and tensor.origin.tensor and all(map(_may_scale, readers)):
            yield Link(maker, tensor, [maker, *between], readers)


def _may_scale(node: Node) -> bool:
    is_layer = isinstance(node.op, ops.Conv) and is_weighted(node) and node.layer is not None
    return is_layer and not any(x.quantized for x in node.inputs[1:])


def _keeps_channels(node: Node) -> bool:
    if isinstance(node.op, ops.Pad):
        return keeps_grid(node) and node.op.pairs[1] == (0, 0)
    return isinstance(node.op, ops.Pool) and keeps_grid(node)


def equalised(graph: Graph, ranges: Ranges) -> Equalised:
    by_name = {name: (low, high) for name, low, high in ranges}
    of_results, of_inputs, tensors = dict[Node, Array](), dict[Node, Array](), set[str]()
    for link in links_in(graph):
        if (factors := _factors(link, by_name)) is not None:
            of_results[link.maker] = factors
            of_inputs |= dict.fromkeys(link.readers, factors)
            tensors |= {x.origin.tensor for x in link.between if x.origin.tensor}

    def build(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node not in of_results and node not in of_inputs:
            return node.with_inputs(inputs)
        weights, bias = inputs[1].weights, [x.weights for x in inputs[2:]]
        ones = [1] * (weights.array.ndim - 2)
        if node in of_inputs:
            divisors = _by_weight(node, of_inputs[node])
            weights = weights.scaled(1 / divisors.reshape(*divisors.shape, *ones))
        if node in of_results:
            weights = weights.scaled(of_results[node].reshape(-1, 1, *ones))
            bias = [x.scaled(of_results[node]) for x in bias]
        return node.with_inputs((inputs[0], *map(node_of, (weights, *bias))))

    named = {node.layer.name: own for node, own in of_inputs.items() if node.layer}
    return Equalised(graph.rebuilt(build), named, tensors)


def without_names(graph: Graph, tensors: set[str]) -> Graph:
    """So that nothing compares them with the source's."""

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node = original.with_inputs(inputs)
        is_changed = node.origin.tensor in tensors
        return (
            node.with_origin(node.origin._replace(tensor=None, axes=None)) if is_changed else node
        )

    return graph.rebuilt(build) if tensors else graph


def _by_weight(reader: Node, of_channels: Array) -> Array:
    """As [outputs or 1, the channels of a group]."""
    by_group = of_channels.reshape(-1, fixed(reader.inputs[1].shape[1]))
    outputs = fixed(reader.inputs[1].shape[0])
    return by_group if len(by_group) == 1 else by_group.repeat(outputs // len(by_group), 0)


def _factors(link: Link, ranges: Mapping[str, tuple[float, float]]) -> Array | None:
    """None, all that the grid has room for, or half-way: the readers' weights may lose by it."""
    name = link.tensor.origin.tensor or ""
    channels = [channel_name(name, at) for at in range(fixed(link.tensor.shape[1]))]
    if not all(x in ranges for x in (name, *channels)) or ranges[name] == (0, 0):
        return None
    (low, high), own = ranges[name], np.array([ranges[x] for x in channels])
    shares = np.maximum(own[:, 0] / (low or -np.inf), own[:, 1] / (high or np.inf))
    room = _ROOM + _ROOM_FOR_FEW / math.sqrt(math.prod(map(default, link.tensor.shape[2:])) or 1)
    most = 1 / np.clip(shares * room, 1 / _LARGEST_FACTOR, 1)
    # The samples say nothing of a channel that they leave at rest.
    most[shares == 0] = 1
    usual = np.abs(own).max(1) / _CREST
    choices = np.ones_like(most), np.sqrt(most), most
    noises = sum(_noises(x, choices, usual, (high - low) / 255) for x in link.readers)
    best = int(np.argmin(np.asarray(noises, np.float32)))
    return choices[best].astype(np.float32) if best else None


def _noises(reader: Node, choices: Sequence[Array], usual: Array, step: float) -> Array:
    """For each choice of factors, what rounding its input and its weights adds to a result."""
    weights = reader.inputs[1].value
    weights = np.abs(weights).reshape(*weights.shape[:2], -1)
    peaks, squares = weights.max(2), np.square(weights, dtype=float).sum(2)

    def noise(factors: Array) -> float:
        divisors, sizes = _by_weight(reader, factors), _by_weight(reader, factors * usual)
        steps = (peaks / divisors).max(1) / 127
        of_weights = np.square(steps) * np.square(sizes).sum(1) * weights.shape[2]
        return float((squares * np.square(step / divisors)).sum() + of_weights.sum())

    return np.array(list(map(noise, choices)))
