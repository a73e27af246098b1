"""Pools that a target can't say in one op. Each rewrite removes one difficulty."""

from __future__ import annotations

import functools

import numpy as np

from poolbuild import limits
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, count, is_flexible
from poolbuild.ir.tensors import LOWEST, SMALLEST_NORMAL_HALF, check_size
from poolbuild.ir.unrolling import unrolled
from poolbuild.ir.windows import Window, divisor_map, slide, unit
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.quantize.roles import grid_of

# A larger average stays a pool, as a convolution would store this many cells for each channel.
_LARGEST_KERNEL = 256


def _pool(x: Node, op: ops.Pool, *windows: Window) -> Node:
    return x if all(w.is_trivial for w in windows) else apply(replace(op, windows=windows), x)


def pads_needed(windows: tuple[Window, ...]) -> list[tuple[Size, Size]]:
    """The least padding after which plain rounding down gives the same windows."""
    return [(w.pad_begin, w.pad_after if is_flexible([w.size]) else w.reach) for w in windows]


def unpadded(padded: Node, windows: tuple[Window, ...]) -> tuple[Window, ...]:
    sizes = zip(padded.shape[2:], windows, strict=True)
    return tuple(slide(size, w.kernel, w.stride, w.dilation) for size, w in sizes)


def lp_as_average(node: Node, op: ops.Pool, target: Capabilities) -> Node | None:
    if op.kind != "lp":
        return None
    (x,) = node.inputs
    if not target.is_halved_by_apps or op.p == 1:
        return compose.precise(
            _lp_pooled(x, op), x, cause=causes.SUMS if op.p == 1 else causes.SQUARES
        )
    # The largest power of each channel comes to 4,096, near the top of half precision's range.
    peak = compose.reduce("max", compose.unary("abs", x), range(2, x.rank))
    scale = compose.binary("max", peak * 2 ** (-12 / max(op.p, 2)), SMALLEST_NORMAL_HALF)
    return compose.precise(_lp_pooled(x / scale, op) * scale, x, cause=causes.SUMS)


def _lp_pooled(x: Node, op: ops.Pool) -> Node:
    powers = x * x if op.p == 2 else compose.unary("abs", x)
    powers = powers if op.p in (1, 2) else powers**op.p
    whole_kernel = tuple(w._replace(pad_end=w.pad_after, overhang=0) for w in op.windows)
    # The root comes before the count of cells, as a sum can overflow half precision sooner.
    means = apply(ops.Pool("average", whole_kernel, "padded"), powers)
    if op.p != 1:
        means = compose.unary("sqrt", means) if op.p == 2 else means ** (1 / op.p)
    return means * float(op.cells ** (1 / op.p))


def as_2d_pools(node: Node, op: ops.Pool, target: Capabilities) -> Node | None:
    """Max and both averages are separable: pool the last two axes, then the others."""
    if len(op.windows) in target.pools.spatial_ranks or target.pools.misses_empty_windows(op):
        return None
    (x,) = node.inputs
    batch, channels = x.shape[:2]
    if len(op.windows) == 1:
        row = compose.reshape(x, (batch, channels, 1, x.shape[2]))
        return compose.reshape(_pool(row, op, unit(1), *op.windows), node.shape)
    if target.channels_last:
        frames = compose.reshape(compose.move_axis(x, 1, x.rank - 3), (-1, channels, *x.shape[-2:]))
        frames = _pool(frames, op, *op.windows[-2:])
        planes = compose.reshape(frames, (batch, *x.shape[2:-2], *frames.shape[1:]))
        planes = compose.move_axis(planes, x.rank - 3, 1)
    else:
        planes = compose.reshape(x, (batch, count(x.shape[1:-2]), *x.shape[-2:]))
        planes = _pool(planes, op, *op.windows[-2:])
    cells = count(planes.shape[-2:])
    stacks = compose.reshape(planes, (*x.shape[:-2], cells))
    return compose.reshape(_pool(stacks, op, *op.windows[:-2], unit(cells)), node.shape)


def average_as_convolution(node: Node, op: ops.Pool, target: Capabilities) -> Node | None:
    """A depthwise convolution counts its padding on every back end, and can be dilated.

    Before: y = average_pool(x, kernel=3x3, pads=1, divisor=padded)
    After:  y = conv(x, a kernel of ninths for each channel, pads=1), times any change of divisor
    """
    (x,) = node.inputs
    channels = x.shape[1]
    if op.kind != "average" or not target.pools.averages_by_convolving:
        return None
    if not isinstance(channels, int) or op.cells > _LARGEST_KERNEL:
        return None
    is_whole_kernel = op.divisor == "padded" and all(w.overhang == 0 for w in op.windows)
    if is_flexible(x.shape[2:]) and not is_whole_kernel:
        return None
    shape = (channels, 1, *(window.kernel for window in op.windows))
    kernel = compose.expand(compose.floats(1 / op.cells), shape)
    # The kernel is no weight of the source's, so it is never stored in fewer bits.
    means = compose.precise(apply(ops.Conv(op.windows, channels), x, kernel), x, cause=causes.SUMS)
    return means if is_whole_kernel else _with_true_divisors(means, op)


def declared_pads_as_input(node: Node, op: ops.Pool, target: Capabilities) -> Node | None:
    """With its declared pads written out as zeros, `padded` is an average of real cells."""
    if not op.counts_padding:
        return None
    inner = ops.Pool("average", tuple(w.over(w.pad_begin, w.pad_end) for w in op.windows))
    if not target.pools.says(inner):
        return None
    return apply(inner, compose.pad(node.inputs[0], [(w.pad_begin, w.pad_end) for w in op.windows]))


def is_never_negative(x: Node, depth: int = 8) -> bool:
    op = x.op.core
    if isinstance(op, ops.Pool) and any(w.has_empty_windows for w in op.windows):
        return False
    if isinstance(op, ops.Pad):
        return op.value >= 0 and depth > 0 and is_never_negative(x.inputs[0], depth - 1)
    if isinstance(op, ops.Concat | ops.Pool | ops.Reshape | ops.Transpose):
        return depth > 0 and all(is_never_negative(source, depth - 1) for source in x.inputs)
    if isinstance(op, ops.FakeQuantize):
        return op.grid.low == 0 or (depth > 0 and is_never_negative(x.inputs[0], depth - 1))
    return op.name == "relu" or (isinstance(op, ops.Clip) and min(op.low, op.high) >= 0)


def _neutral_padding(x: Node, op: ops.Pool) -> float:
    """Zeros wherever they can't win a max: accelerators often take no other padding."""
    if op.kind != "max":
        return 0
    is_covered = not any(window.has_empty_windows for window in op.windows)
    if is_covered and is_never_negative(x):
        return 0
    # An integer kernel can pad with the lowest value of its grid, and with none lower.
    return grid.low if is_covered and (grid := grid_of(x)) else LOWEST


def over_explicit_padding(node: Node, op: ops.Pool, target: Capabilities) -> Node:
    """Pad with what can't change the result, pool whole windows, then correct the divisors."""
    (x,) = node.inputs
    padded = compose.pad(x, pads_needed(op.windows), _neutral_padding(x, op))
    pooled = _whole_windows(padded, op, target)
    if op.kind == "max" or not any(window.is_padded for window in op.windows):
        return pooled
    if is_flexible(x.shape[2:]):
        # The divisors change with the size, so they are pooled from ones at run time.
        ones = compose.expand(x.operand(1), (1, 1, *x.shape[2:]))
        counted = [
            (w.pad_begin, w.pad_end) if op.divisor == "padded" else (0, 0) for w in op.windows
        ]
        rest = [
            (a - c, b - d) for (a, b), (c, d) in zip(pads_needed(op.windows), counted, strict=True)
        ]
        shares = _whole_windows(compose.pad(compose.pad(ones, counted, 1), rest), op, target)
        return pooled / compose.binary("max", shares, 1 / op.cells)
    return _with_true_divisors(pooled, op)


def _with_true_divisors(means: Node, op: ops.Pool) -> Node:
    """`means` were divided by the whole kernel."""
    check_size(means.shape[2:], limits.COMPUTED_ELEMENTS)
    factors = op.cells / np.maximum(divisor_map(op.windows, op.divisor), 1)
    return means if (factors == 1).all() else means * factors[None, None]


def _whole_windows(padded: Node, op: ops.Pool, target: Capabilities) -> Node:
    """Pool without padding. A dilated axis that the target lacks is combined from slices."""
    windows = list(unpadded(padded, op.windows))
    is_all_slices = target.pools.misses_empty_windows(op)
    for axis, w in enumerate(list(windows), 2):
        if is_all_slices or (w.is_dilated and not target.pools.dilation):
            cells = [
                compose.narrow(padded, axis, cell * w.dilation, w.output, w.stride)
                for cell in unrolled(w.kernel)
            ]
            combine = functools.partial(compose.binary, "max" if op.kind == "max" else "add")
            combined = functools.reduce(combine, cells)
            # A running sum can overflow half precision where the mean would not.
            padded = (
                combined
                if op.kind == "max"
                else compose.precise(combined / w.kernel, padded, cause=causes.SUMS)
            )
            windows[axis - 2] = unit(w.output)
    return _pool(padded, replace(op, divisor="input"), *windows)
