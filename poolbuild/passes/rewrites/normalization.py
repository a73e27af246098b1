"""Normalisations and reductions from simpler ops."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.compose import (
    binary,
    cast,
    holds,
    move_axis,
    on_channels,
    precise,
    reduce,
    reshape,
    unary,
)
from poolbuild.ir.graph import Node, apply
from poolbuild.ir.sizes import count, fixed
from poolbuild.ir.windows import slide, unit
from poolbuild.passes.capabilities import Capabilities
from poolbuild.passes.rewrites.registry import rewrites


@rewrites(ops.BatchNorm)
def batch_norm_as_arithmetic(node: Node, op: ops.BatchNorm, target: Capabilities) -> Node:
    scale, shift, mean, variance = (on_channels(x, node.rank) for x in node.inputs[1:])
    factor = precise(scale / unary("sqrt", variance + op.epsilon), *node.inputs)
    return (node.inputs[0] - mean) * factor + shift


@rewrites(ops.ScaleShift)
def scale_shift_as_arithmetic(node: Node, op: ops.ScaleShift, target: Capabilities) -> Node:
    x, scale, shift = node.inputs
    x = x if (scale.value == 1).all() else x * on_channels(scale, x.rank)
    return x + on_channels(shift, x.rank) if shift.value.any() else x


@rewrites(ops.Standardize)
def standardize_as_arithmetic(node: Node, op: ops.Standardize, target: Capabilities) -> Node:
    (x,) = node.inputs
    centred = x - reduce("mean", x, op.axes)
    return precise(
        centred / unary("sqrt", reduce("mean", centred * centred, op.axes) + op.epsilon), x
    )


@rewrites(ops.Lrn)
def lrn_as_pool_over_channels(node: Node, op: ops.Lrn, target: Capabilities) -> Node:
    (x,) = node.inputs
    squares = reshape(x * x, (x.shape[0], 1, x.shape[1], count(x.shape[2:])))
    channels = slide(x.shape[1], op.size, pads=((op.size - 1) // 2, op.size // 2))
    means = apply(ops.Pool("average", (channels, unit(squares.shape[3])), "padded"), squares)
    return precise(x * (reshape(means, x.shape) * op.alpha + op.bias) ** -op.beta, x)


@rewrites(ops.Softmax)
def softmax_of_rows(node: Node, op: ops.Softmax, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    if x.rank == 2 and op.axis == 1:
        return None
    turned = move_axis(x, op.axis, x.rank - 1)
    rows = apply(ops.Softmax(1), reshape(turned, (-1, x.shape[op.axis])))
    return move_axis(reshape(rows, turned.shape), x.rank - 1, op.axis)


@rewrites(ops.Reduce)
def min_as_negated_max(node: Node, op: ops.Reduce, target: Capabilities) -> Node | None:
    return reduce("max", node.inputs[0] * -1, op.axes) * -1 if op.function == "min" else None


@rewrites(ops.ArgReduce)
def first_position_of_the_extreme(node: Node, op: ops.ArgReduce, target: Capabilities) -> Node:
    (x,) = node.inputs
    size = fixed(x.shape[op.axis])
    positions = np.arange(size).reshape([-1 if axis == op.axis else 1 for axis in range(x.rank)])
    losers = holds(
        "less" if op.function == "max" else "greater", x, reduce(op.function, x, [op.axis])
    )
    return precise(
        cast(reduce("min", binary("max", losers * size, positions), [op.axis]), "int"), x
    )
