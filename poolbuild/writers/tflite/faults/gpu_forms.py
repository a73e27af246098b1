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

# In elements, for a constant that is broadcast in the file.
_LARGEST_WRITTEN_OUT = 1 << 16


def _on_four_axes(node: Node, op: ops.Op) -> Node:
    """`op` does the node's work on inputs that have gained leading axes of size 1."""
    inputs = (x if _is_a_number(x) else compose.with_rank(x, 4) for x in node.inputs)
    return compose.reshape(apply(op, *inputs), node.shape)


def _is_a_number(x: Node) -> bool:
    return not x.rank or (x.is_constant and x.shape == (1,))


def broadcast(node: Node, op: ops.Op) -> Node | None:
    """The GPU aligns a constant with the last axes, wherever it has put the other operand.

    Before: y = mul(x[8, 5], constant[8, 1])
    After:  y = reshape(mul(x[1, 1, 8, 5], constant[1, 1, 8, 1]))
    """
    arrays = [x for x in node.inputs if x.is_constant and count(x.shape) != 1]
    is_choice = isinstance(op, ops.Where)
    scalars = [x for x in node.inputs if not (x.rank or x.is_constant)]
    if 0 < node.rank <= 4 and scalars and not is_choice:
        # A computed scalar would send the op to the CPU.
        return apply(
            op, *(compose.with_rank(x, node.rank) if x in scalars else x for x in node.inputs)
        )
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


def choice(node: Node, op: ops.Where) -> Node | None:
    """The GPU takes values that are single numbers or have the result's shape, and no matrices."""
    condition, *values = node.inputs
    if node.rank > 4 or node.kind == "bool" or node.dtype == "long" or is_flexible(node.shape):
        return None

    def taken(x: Node) -> Node:
        if x.shape == node.shape:
            return x
        if x.is_constant and count(x.shape) == 1:
            return x if x.rank < 2 else compose.reshape(x, ())
        is_small = not x.is_constant or fixed(count(node.shape)) <= _LARGEST_WRITTEN_OUT
        return compose.expand(x, node.shape) if is_small else x

    full = list(map(taken, values))
    if full != values and (chosen := apply(op, condition, *full)).shape == node.shape:
        return chosen
    is_matrix = node.rank == 2 and not all(x.is_constant for x in values)
    return _on_four_axes(node, op) if is_matrix else None


def product_of_a_constant(node: Node, op: ops.MatMul) -> Node | None:
    """The GPU takes a constant only on the right."""
    a, b = node.inputs
    if not a.is_constant or b.is_constant or a.quantized or node.rank > 4:
        return None
    turned = apply(op, compose.swap_last_axes(b), compose.swap_last_axes(a))
    return compose.swap_last_axes(turned)


def product_of_unequal_batches(node: Node, op: ops.MatMul) -> Node | None:
    """The GPU broadcasts no batch."""
    a, b = node.inputs
    batches = [(1, 1, *x.shape[:-2])[-2:] for x in node.inputs]
    if node.rank > 4 or batches[0] == batches[1] or is_flexible(a.shape + b.shape) or b.quantized:
        return None
    if batches[1] == (1, 1):
        rows = compose.reshape(a, (*b.shape[:-2], count(a.shape[:-1]), a.shape[-1]))
        return compose.reshape(apply(op, rows, b), node.shape)
    if a.is_constant or b.is_constant:
        return None
    return apply(op, *(compose.expand(x, node.shape[:-2] + x.shape[-2:]) for x in node.inputs))


def strided_slice(node: Node, op: ops.Slice) -> Node | None:
    """The GPU has a plain slice of any tensor, but one with steps only from three axes up."""
    is_plain = node.kind == "float" and set(op.steps) == {1}
    if (
        node.rank > 2
        or is_plain
        or min(op.steps) < 0
        or is_flexible(node.inputs[0].shape + node.shape)
    ):
        return None
    new = 4 - node.rank
    wide = ops.Slice((0,) * new + op.starts, (1,) * new + op.sizes, (1,) * new + op.steps)
    return None if is_flexible(op.starts) else _on_four_axes(node, wide)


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
