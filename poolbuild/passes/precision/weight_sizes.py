"""How much a layer's weights scale its input, from a sample of them that takes no time to read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import largest
from poolbuild.ir.tensors import Array

_ROWS, _COLUMNS = 7, 48


class Gain(NamedTuple):
    """Of the median output. Folding a batch norm gives a nearly dead channel huge weights."""

    # For inputs of unrelated signs, and for inputs that all have their weights' signs.
    usual: float
    most: float
    # The largest weight that was seen.
    peak: float


def gain_of(node: Node) -> Gain:
    """For a convolution or a product whose second input is a constant."""
    weights, op = node.inputs[1].weights, node.op
    if isinstance(op, ops.MatMul):
        rank = weights.array.ndim
        weights = weights.transposed((rank - 1, *range(rank - 1)))
    if not weights.array.size:
        return Gain(0, 0, 0)
    terms = weights.array.size // len(weights.array)
    if isinstance(op, ops.MatMul):
        terms = weights.array.shape[-1]
    elif isinstance(op, ops.ConvTranspose):
        terms = max(weights.array.size // largest(node.shape[1]) // int(np.prod(op.strides)), 1)
    sizes = sample_of(weights)
    middle, share = len(sizes) // 2, terms / sizes.shape[1]
    squares = sorted((sizes * sizes).sum(1).tolist())[middle]
    total = sorted(sizes.sum(1).tolist())[middle]
    return Gain((squares * share) ** 0.5, total * share, float(sizes.max()))


def sample_of(weights: ops.Constant) -> Array:
    """The magnitudes of some elements of some rows, as a matrix. It has two axes or more."""
    array = weights.array
    # Neighbours, which lie in a few pages of the file whichever way it is turned.
    rows = slice(first := max(len(array) - _ROWS, 0) // 2, first + _ROWS)
    step = -(-array[0].size // _COLUMNS)
    if weights.scale is None:
        values = array[rows, ::step]
    else:
        values = weights.rows(rows).evaluate(())[:, ::step]
    return np.abs(values.reshape(len(values), -1), dtype=np.float64)


def median_size(constant: Node) -> float:
    values = constant.value.reshape(-1)
    if not values.size:
        return 0
    sizes = sorted(map(abs, values[:: -(-values.size // _COLUMNS)].tolist()))
    return float(sizes[len(sizes) // 2])
