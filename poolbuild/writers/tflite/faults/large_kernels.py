"""Depthwise convolutions whose kernel is too large for XNNPACK's depthwise routines.

It runs those as a matrix product for each channel, which takes five times as long for each cell.
Every n-th cell of a kernel makes a smaller, dilated one.

Before: y = conv(x, kernel[7, 7])
After:  y = conv(x, kernel[:, 0::3]) + conv(x, kernel[:, 1::3]) + conv(x, kernel[:, 2::3])
"""

from __future__ import annotations

import operator
from functools import reduce
from itertools import product

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.sizes import count, fixed, is_flexible, largest, smallest
from poolbuild.ir.windows import Window, slide
from poolbuild.passes.quantize.roles import grid_of

_MOST_CELLS, _MOST_PARTS = 25, 64
# With fewer results in a channel, the layer takes no time that matters.
_FEWEST_RESULTS = 16


def in_small_kernels(node: Node, op: ops.Conv) -> Node | None:
    x, weights, *bias = node.inputs
    if not _is_worth_splitting(node, op) or not (steps := _steps(op.windows)):
        return None
    if not all(map(_has_room, op.windows, steps)):
        return None
    parts: list[Node] = []
    for firsts in product(*map(range, steps)):
        cells = tuple(slice(first, None, step) for first, step in zip(firsts, steps, strict=True))
        kernel = node_of(
            replace(weights.weights, array=weights.weights.array[:, :, cells[0], cells[1]])
        )
        parts.append(_part(x, op, cells, kernel, *(() if parts else bias)))
    return reduce(operator.add, parts)


def _is_worth_splitting(node: Node, op: ops.Conv) -> bool:
    x, weights = node.inputs[:2]
    is_depthwise = op.groups > 1 and weights.shape[:2] == (op.groups, 1) and len(op.windows) == 2
    if not (is_depthwise and weights.is_constant and weights.weights.array[0].size > _MOST_CELLS):
        return False
    scale = weights.weights.scale
    return (
        largest(count(node.shape[2:])) >= _FEWEST_RESULTS
        and (scale is None or scale.shape[2:] == (1, 1))
        # An integer kernel would round each part.
        and not grid_of(x)
    )


def _has_room(window: Window, step: int) -> bool:
    """Whether its pads are fixed, and no part would crop the whole input."""
    pads, left_out = (window.pad_begin, window.pad_after), (step - 1) * window.dilation
    return not is_flexible(pads) and smallest(window.size) > sum(
        max(left_out - fixed(pad), 0) for pad in pads
    )


def _steps(windows: tuple[Window, ...]) -> tuple[int, int] | None:
    """Along each axis, for the fewest parts."""
    height, width = (window.kernel for window in windows)
    fitting = [
        (-(-height // rows), -(-width // (_MOST_CELLS // rows)))
        for rows in range(min(height, _MOST_CELLS), 0, -1)
    ]
    down, across = min(fitting, key=lambda steps: steps[0] * steps[1])
    return (down, across) if down * across <= _MOST_PARTS else None


def _part(x: Node, op: ops.Conv, cells: tuple[slice, ...], kernel: Node, *bias: Node) -> Node:
    """It has less padding by the cells that it leaves out, and so may have to crop its input."""
    windows = []
    for axis, (whole, chosen) in enumerate(zip(op.windows, cells, strict=True), 2):
        kept = range(whole.kernel)[chosen]
        left_out = kept[0] * whole.dilation, (whole.kernel - 1 - kept[-1]) * whole.dilation
        begin, end = fixed(whole.pad_begin) - left_out[0], fixed(whole.pad_after) - left_out[1]
        x = compose.pad_axis(x, axis, (min(begin, 0), min(end, 0)))
        pads = max(begin, 0), max(end, 0)
        dilation = whole.dilation * kept.step if len(kept) > 1 else 1
        windows.append(slide(x.shape[axis], len(kept), whole.stride, dilation, pads))
    return apply(replace(op, windows=tuple(windows)), x, kernel, *bias)
