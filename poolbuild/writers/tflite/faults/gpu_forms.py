"""Other ways to write the ops that LiteRT's GPU back ends accept and then get wrong.

The GPU keeps every tensor as [batch, height, width, channels], with channels in groups of four.
It reads a vector as [batch], a matrix as [batch, channels], and three axes as [batch, width,
channels]. Several of its ops assume another placing, so they are given all four axes.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed, is_flexible, may_be_empty
from poolbuild.ir.tensors import LARGEST_HALF


def _on_four_axes(node: Node, op: ops.Op) -> Node:
    """`op` does the node's work on inputs that have gained leading axes of size 1."""
    inputs = (compose.with_rank(x, 4) if x.rank else x for x in node.inputs)
    return compose.reshape(apply(op, *inputs), node.shape)


def broadcast(node: Node, op: ops.Op) -> Node | None:
    """The GPU aligns a constant with the last axes, wherever it has put the other operand.

    Before: y = mul(x[8, 5], constant[8, 1])
    After:  y = reshape(mul(x[1, 1, 8, 5], constant[1, 1, 8, 1]))
    """
    arrays = [x for x in node.inputs if x.is_constant and count(x.shape) != 1]
    is_choice = isinstance(op, ops.Where)
    if node.rank > 4 or not (arrays or is_choice):
        return None
    if node.rank < 4 and any(x.rank == node.rank and x.shape[0] != 1 for x in arrays):
        return _on_four_axes(node, op)

    def needs_every_axis(x: Node) -> bool:
        # It broadcasts a constant of floats by itself, and a single number of any type.
        is_broadcast = count(x.shape) == 1 or (x.kind == "float" and not is_choice)
        return 0 < x.rank < node.rank and not (x.is_constant and is_broadcast)

    if not any(map(needs_every_axis, node.inputs)):
        return None
    inputs = (compose.with_rank(x, node.rank) if needs_every_axis(x) else x for x in node.inputs)
    return apply(op, *inputs)


def _reaches_the_gpu(node: Node, op: ops.Pad) -> bool:
    return node.rank <= 4 and op.is_fixed and not may_be_empty(node.inputs[0].shape)


def pad_on_four_axes(node: Node, op: ops.Pad) -> Node | None:
    if node.rank == 4 or not _reaches_the_gpu(node, op):
        return None
    none = (0,) * (4 - node.rank)
    return _on_four_axes(node, ops.Pad(none + op.before, none + op.after, op.mode, op.value))


def pad_beyond_half(node: Node, op: ops.Pad) -> Node | None:
    """A pad's value goes into a shader's text."""
    is_modest = node.kind != "float" or op.mode != "constant" or abs(op.value) <= LARGEST_HALF
    if is_modest or not _reaches_the_gpu(node, op):
        return None
    if is_flexible(node.shape[axis] for axis in op.padded_axes):
        return _pad_by_joining(node, op)
    return _pad_with_zeros_then_add(node, op)


def _pad_with_zeros_then_add(node: Node, op: ops.Pad) -> Node:
    """Before: y = pad(x, lowest)
    After:  y = pad(x, 0) + border, which is a constant: the lowest float around zeros
    """
    (x,) = node.inputs
    inside = [fixed(size) if axis in op.padded_axes else 1 for axis, size in enumerate(x.shape)]
    border = np.pad(np.zeros(inside, np.float32), op.fixed_pairs, constant_values=op.value)
    return compose.pad(x, op.pairs) + border


def _pad_by_joining(node: Node, op: ops.Pad) -> Node:
    """Each border is made from a row of the input, as the GPU refuses a shape that is computed.

    Before: y = pad(x, lowest)
    After:  y = concat(border, x, border), where border = pad(x[:1], 0)[1:] + lowest
    """
    (x,) = node.inputs

    def border(row: Node, axis: int, width: int) -> Node:
        zeros = compose.narrow(compose.pad_axis(row, axis, (0, width)), axis, 1, width)
        return zeros + op.value

    for axis in op.padded_axes:
        row = compose.narrow(x, axis, 0, 1)
        before, after = ([border(row, axis, n)] if n else [] for n in op.fixed_pairs[axis])
        x = compose.concat([*before, x, *after], axis)
    return x


def running_sum(node: Node, op: ops.CumSum) -> Node | None:
    """The GPU ignores `reverse` and `exclusive`."""
    (x,) = node.inputs
    size = x.shape[op.axis]

    def flipped(values: Node) -> Node:
        return compose.take(values, compose.arange(size) * -1 + (size - 1), op.axis)

    if node.rank > 4:
        return None
    if op.reverse:
        return flipped(apply(ops.CumSum(op.axis, op.exclusive), flipped(x)))
    if op.exclusive:
        delayed = compose.narrow(compose.pad_axis(x, op.axis, (1, 0)), op.axis, 0, size)
        return apply(ops.CumSum(op.axis), delayed)
    if node.rank < 4 and op.axis == 0:
        return _on_four_axes(node, ops.CumSum(4 - node.rank))
    return None


def arg_max(node: Node, op: ops.ArgReduce) -> Node | None:
    """Over channels, the zeros that fill the last group of four win against negative values."""
    (x,) = node.inputs
    size = x.shape[-1]
    if op.function != "max" or not 0 < op.axis == x.rank - 1 or size % 4 == 0:
        return None
    columns = compose.reshape(x, (1, count(x.shape[:-1]), size, 1))
    return compose.reshape(apply(ops.ArgReduce("max", 2), columns), node.shape)


def transpose(node: Node, op: ops.Transpose) -> Node | None:
    """The GPU leaves five axes to the CPU, so axes that stay together are merged.

    Before: y = transpose(x[1, 7, 7, 2, 58], (0, 1, 2, 4, 3)), as in a channel shuffle
    After:  y = reshape(transpose(x[1, 49, 2, 58], (0, 1, 3, 2)))
    """
    (x,) = node.inputs
    if x.rank <= 4:
        return None
    sizes = [size for size in x.shape if size != 1]
    kept = [axis for axis, size in enumerate(x.shape) if size != 1]
    order = [kept.index(axis) for axis in op.perm if axis in kept]
    # The first axis of each run of neighbours, in the result's order.
    firsts = [axis for before, axis in pairwise([-2, *order]) if axis != before + 1]
    if len(firsts) > 4:
        return None
    starts, extra = sorted(firsts), 4 - len(firsts)
    runs = [count(sizes[start:stop]) for start, stop in pairwise([*starts, len(sizes)])]
    perm = [*range(extra), *(extra + starts.index(first) for first in firsts)]
    moved = compose.transpose(compose.reshape(x, [1] * extra + runs), perm)
    return compose.reshape(moved, node.shape)
