"""Convolutions with 4-bit weights, as the fully connected layers that alone have kernels for them.

Before: y = conv(x, weights)
After:  y = linear(concat(x under each cell of the kernel), weights), over the channels
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.sizes import is_flexible
from poolbuild.passes.quantize.weight_levels import BLOCK

# Each cell is a copy of the input.
_MOST_CELLS = 25


def has_four_bits(layer: Node) -> bool:
    op = layer.op.core
    if not isinstance(op, ops.Conv):
        return isinstance(op, ops.Linear)
    cells = math.prod(window.kernel for window in op.windows)
    is_plain = op.groups == 1 and len(op.windows) <= 2 and cells <= _MOST_CELLS
    return is_plain and not is_flexible(layer.inputs[0].shape)


def as_linear(layer: Node) -> Node | None:
    """None unless it is such a convolution."""
    (x, weights, *bias), op = layer.inputs, layer.op
    values = weights.quantized
    if not (isinstance(op, ops.Conv) and values and values.bits == 4 and has_four_bits(layer)):
        return None
    if values.block_shape != (1, BLOCK, *[1] * len(op.windows)):
        return None
    x = compose.pad(x, [(window.pad_begin, window.reach) for window in op.windows])
    sizes = (*x.shape[:2], *layer.shape[2:])
    steps = (1, 1, *(window.stride for window in op.windows))
    starts = (
        (0, 0, *(at * window.dilation for at, window in zip(cell, op.windows, strict=True)))
        for cell in np.ndindex(*values.array.shape[2:])
    )
    under = compose.concat([compose.crop(x, start, sizes, steps) for start in starts], 1)
    turned = values.transposed((0, *range(2, x.rank), 1))
    parts = {name: getattr(turned, name) for name in ("array", "scale", "zero_point")}
    matrix = replace(turned, **{name: y.reshape(len(y), -1) for name, y in parts.items()})
    result = apply(ops.Linear(), compose.move_axis(under, 1, x.rank - 1), node_of(matrix), *bias)
    return compose.move_axis(result, x.rank - 1, 1)
