"""Convolutions and products that a target can't say."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed, fixed_shape, replaced
from poolbuild.ir.unrolling import unrolled
from poolbuild.ir.windows import slide, unit
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.rewrites.pooling import pads_needed, unpadded


def _as_row(x: Node) -> Node:
    return compose.reshape(x, (*x.shape[:2], 1, x.shape[2]))


def _plus_bias(x: Node, bias: Sequence[Node]) -> Node:
    return x + compose.on_channels(bias[0], x.rank) if bias else x


def _spread(x: Node, steps: Sequence[int]) -> Node:
    """Put `step - 1` zeros between neighbours along each spatial axis."""
    for axis, step in enumerate(steps, 2):
        if step > 1:
            size = x.shape[axis]
            cells = compose.reshape(x, (count(x.shape[:axis]), size, 1, -1))
            spread = compose.reshape(
                compose.pad_axis(cells, 2, (0, step - 1)), replaced(x.shape, axis, size * step)
            )
            x = compose.narrow(spread, axis, 0, (size - 1) * step + 1)
    return x


def conv_1d_as_2d(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    if len(op.windows) != 1:
        return None
    if 1 in target.pools.spatial_ranks and not target.pools.says_pads(op.windows):
        return None  # The pads are the difficulty, and not the rank.
    x, weights, *bias = node.inputs
    wide = replace(op, windows=(unit(1), *op.windows))
    return compose.reshape(apply(wide, _as_row(x), _as_row(weights), *bias), node.shape)


def conv_over_depth_alone(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    """A kernel of [k, 1, 1] sees each frame as one row."""
    if len(op.windows) < 3 or not all(window.is_trivial for window in op.windows[1:]):
        return None
    x, weights = (compose.reshape(v, (*v.shape[:3], count(v.shape[3:]))) for v in node.inputs[:2])
    flat = replace(op, windows=(op.windows[0], unit(x.shape[3])))
    return compose.reshape(apply(flat, x, weights, *node.inputs[2:]), node.shape)


def conv_as_sum_over_depth(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    """One convolution of lower rank per kernel slice, with depth folded into the batch."""
    if len(op.windows) < 3:
        return None
    if len(op.windows) in target.pools.spatial_ranks and not target.pools.takes_pads:
        return None  # The pads are the difficulty, and not the rank.
    x, weights, *bias = node.inputs
    depth, flat = op.windows[0], replace(op, windows=op.windows[1:])
    x = compose.move_axis(compose.pad_axis(x, 2, pads_needed((depth,))[0]), 2, 1)
    terms = []
    for cell in unrolled(depth.kernel):
        frames = compose.narrow(x, 1, cell * depth.dilation, depth.output, depth.stride)
        kernel = compose.squeeze(compose.narrow(weights, 2, cell, 1), [2])
        terms.append(apply(flat, compose.reshape(frames, (-1, *x.shape[2:])), kernel, *bias))
        bias = []
    total = functools.reduce(operator.add, terms)
    return compose.move_axis(
        compose.reshape(total, (x.shape[0], depth.output, *total.shape[1:])), 1, 2
    )


def conv_over_explicit_padding(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    return None if target.pools.says_pads(op.windows) else with_explicit_padding(node, op)


def with_explicit_padding(node: Node, op: ops.Conv) -> Node:
    padded = compose.pad(node.inputs[0], pads_needed(op.windows))
    return apply(replace(op, windows=unpadded(padded, op.windows)), padded, *node.inputs[1:])


def conv_group_by_group(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    if op.groups == 1:
        return None
    parts = []
    for group in unrolled(op.groups):
        shares = []
        for position, source in enumerate(node.inputs):
            axis = 0 if position else 1
            size = source.shape[axis] // op.groups
            shares.append(compose.narrow(source, axis, size * group, size))
        parts.append(apply(replace(op, groups=1), *shares))
    return compose.concat(parts, 1)


def conv_over_repeated_channels(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    """With each channel repeated, a depth multiplier is a plain depthwise convolution."""
    x, weights, *bias = node.inputs
    outputs = fixed(weights.shape[0])
    if weights.shape[1] != 1 or op.groups in (1, outputs):
        return None
    repeated = compose.take(x, np.arange(outputs) // (outputs // op.groups), 1)
    depthwise = apply(replace(op, groups=outputs), repeated, weights, *bias)
    return depthwise if target.is_native(depthwise) else None


def conv_with_spread_kernel(node: Node, op: ops.Conv, target: Capabilities) -> Node | None:
    if not any(window.dilation > 1 for window in op.windows):
        return None
    x, weights, *bias = node.inputs
    windows = tuple(w._replace(kernel=w.span, dilation=1) for w in op.windows)
    spread = _spread(weights, [window.dilation for window in op.windows])
    return apply(replace(op, windows=windows), x, spread, *bias)


def transposed_1d_as_2d(node: Node, op: ops.ConvTranspose, target: Capabilities) -> Node | None:
    if len(op.strides) != 1:
        return None
    x, weights, *bias = node.inputs
    wide = ops.ConvTranspose(
        (1, *op.strides), (1, *op.dilations), (0, *op.pads_begin), (0, *op.pads_end), op.groups
    )
    return compose.reshape(apply(wide, _as_row(x), _as_row(weights), *bias), node.shape)


def transposed_with_spread_kernel(
    node: Node, op: ops.ConvTranspose, target: Capabilities
) -> Node | None:
    if max(op.dilations) == 1:
        return None
    x, weights, *bias = node.inputs
    plain = replace(op, dilations=(1,) * len(op.dilations))
    return apply(plain, x, _spread(weights, op.dilations), *bias)


def transposed_then_cropped(node: Node, op: ops.ConvTranspose, target: Capabilities) -> Node | None:
    x, weights, *bias = node.inputs
    zeros = (0,) * len(op.strides)
    # Negative pads add cells, which need the bias too.
    early, late = ([], bias) if min(op.pads_begin + op.pads_end) < 0 else (bias, [])
    full = apply(replace(op, pads_begin=zeros, pads_end=zeros), x, weights, *early)
    if not target.is_native(full):
        return None
    pads = [(-begin, -end) for begin, end in zip(op.pads_begin, op.pads_end, strict=True)]
    return _plus_bias(compose.pad(full, pads), late)


def transposed_as_conv(node: Node, op: ops.ConvTranspose, target: Capabilities) -> Node:
    """Convolve the input, spread by the strides, with the mirrored kernel."""
    x, weights, *bias = node.inputs
    inputs, outputs, *kernel = fixed_shape(weights.shape)
    by_group = compose.reshape(weights, (op.groups, inputs // op.groups, outputs, -1))
    cells = fixed(by_group.shape[3])
    mirrored = compose.narrow(compose.move_axis(by_group, 2, 1), 3, cells - 1, cells, -1)
    pads = [
        (k - 1 - a, k - 1 - b) for k, a, b in zip(kernel, op.pads_begin, op.pads_end, strict=True)
    ]
    padded = compose.pad(_spread(x, op.strides), pads)
    windows = tuple(slide(size, k) for size, k in zip(padded.shape[2:], kernel, strict=True))
    kernels = compose.reshape(mirrored, (outputs * op.groups, -1, *kernel))
    return apply(ops.Conv(windows, op.groups), padded, kernels, *bias)


def linear_on_rows(node: Node, op: ops.Linear, target: Capabilities) -> Node | None:
    x, *weights = node.inputs
    if x.rank <= 2:
        return None
    return compose.reshape(apply(op, compose.flatten(x, x.rank - 1), *weights), node.shape)


def linear_as_conv(node: Node, op: ops.Linear, target: Capabilities) -> Node:
    x, weights = (compose.reshape(source, (*source.shape, 1, 1)) for source in node.inputs[:2])
    return compose.reshape(
        apply(ops.Conv((unit(1), unit(1))), x, weights, *node.inputs[2:]), node.shape
    )


def matmul_with_one_batch_axis(node: Node, op: ops.MatMul, target: Capabilities) -> Node | None:
    a, b = node.inputs
    if a.rank == b.rank == 3 and a.shape[0] == b.shape[0]:
        return None
    stacks = (
        compose.reshape(compose.expand(x, node.shape[:-2] + x.shape[-2:]), (-1, *x.shape[-2:]))
        for x in node.inputs
    )
    return compose.reshape(apply(op, *stacks), node.shape)
