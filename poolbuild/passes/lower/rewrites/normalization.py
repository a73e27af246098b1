"""Normalisations from simpler ops."""

from __future__ import annotations

import math

from poolbuild.ir import causes, ops
from poolbuild.ir.axes import inverse
from poolbuild.ir.compose import (
    move_axis,
    on_channels,
    precise,
    reduce,
    reshape,
    transpose,
    unary,
)
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count
from poolbuild.ir.windows import slide, unit
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.scaled_forms import (
    SCALED_PEAK,
    SMALLEST_EPSILON,
    SMALLEST_PEAK,
    scaled_to_its_peak,
)


def batch_norm_as_arithmetic(node: Node, op: ops.BatchNorm, target: Capabilities) -> Node:
    scale, shift, mean, variance = (on_channels(x, node.rank) for x in node.inputs[1:])
    factor = precise(scale / unary("sqrt", variance + op.epsilon), *node.inputs)
    return (node.inputs[0] - mean) * factor + shift


def scale_shift_as_arithmetic(node: Node, op: ops.ScaleShift, target: Capabilities) -> Node:
    x, scale, shift = node.inputs
    x = x if (scale.value == 1).all() else x * on_channels(scale, x.rank)
    return x + on_channels(shift, x.rank) if shift.value.any() else x


def on_the_last_axes(
    node: Node, op: ops.Standardize | ops.RmsNorm | ops.LayerNorm, target: Capabilities
) -> Node | None:
    """For a target whose norm works only there."""
    x, *parameters = node.inputs
    norm = op.norm if isinstance(op, ops.LayerNorm) else op
    order = (*(axis for axis in range(x.rank) if axis not in norm.axes), *norm.axes)
    moved = replace(norm, axes=tuple(range(x.rank - len(norm.axes), x.rank)))
    normed = apply(ops.LayerNorm(moved) if parameters else moved, transpose(x, order), *parameters)
    return transpose(normed, inverse(order)) if moved != norm and target.is_native(normed) else None


def layer_norm_in_steps(node: Node, op: ops.LayerNorm, target: Capabilities) -> Node:
    x, scale, shift = node.inputs
    shape = [size if axis in op.norm.axes else 1 for axis, size in enumerate(x.shape)]
    return apply(op.norm, x) * reshape(scale, shape) + reshape(shift, shape)


def _over_its_root_mean_square(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    # Dividing the few means, and not every cell, is several times as fast.
    return x * (1 / unary("sqrt", reduce("mean", x * x, axes) + epsilon))


def _over_it_in_any_precision(x: Node, axes: tuple[int, ...], epsilon: float) -> Node:
    """The same, scaled so that the squares and the epsilon are in half precision's range."""
    floor = max(math.sqrt(epsilon), SMALLEST_PEAK)
    scaled, peak = scaled_to_its_peak(x, axes, floor)
    root_of_epsilon = floor / peak * (SCALED_PEAK * math.sqrt(epsilon) / floor)
    mean_square = reduce("mean", scaled * scaled, axes) + root_of_epsilon * root_of_epsilon
    return scaled * (1 / unary("sqrt", mean_square))


def norm_as_arithmetic(node: Node, op: ops.Standardize | ops.RmsNorm, target: Capabilities) -> Node:
    (x,) = node.inputs
    centred = x - reduce("mean", x, op.axes) if isinstance(op, ops.Standardize) else x
    is_held = not 0 < op.epsilon < SMALLEST_EPSILON
    if target.is_halved_by_apps and is_held and node.origin.precise in ("", *causes.MILD):
        return _over_it_in_any_precision(centred, op.axes, op.epsilon)
    normed = _over_its_root_mean_square(centred, op.axes, op.epsilon)
    return precise(normed, x, cause=causes.SQUARES)


def lrn_as_pool_over_channels(node: Node, op: ops.Lrn, target: Capabilities) -> Node:
    (x,) = node.inputs
    squares = reshape(x * x, (x.shape[0], 1, x.shape[1], count(x.shape[2:])))
    channels = slide(x.shape[1], op.size, pads=((op.size - 1) // 2, op.size // 2))
    means = apply(ops.Pool("average", (channels, unit(squares.shape[3])), "padded"), squares)
    return precise(x * (reshape(means, x.shape) * op.alpha + op.bias) ** -op.beta, x)


def softmax_of_rows(node: Node, op: ops.Softmax, target: Capabilities) -> Node | None:
    (x,) = node.inputs
    if x.rank == 2 and op.axis == 1:
        return None
    turned = move_axis(x, op.axis, x.rank - 1)
    rows = apply(ops.Softmax(1), reshape(turned, (-1, x.shape[op.axis])))
    return move_axis(reshape(rows, turned.shape), x.rank - 1, op.axis)
