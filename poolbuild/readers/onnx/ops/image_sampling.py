"""Reading an image at places that are computed at run time."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import binary, holds, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, count, fixed_shape, maximum, mismatch
from poolbuild.ir.windows import unit
from poolbuild.readers.common.data_sizes import assumed, run_time_sizes
from poolbuild.readers.onnx.ops.geometry import windows_of
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, Ints, one_of, reads

_MODES = ("linear", "nearest", "cubic", "bilinear", "bicubic")
_CUBIC_SLOPE = -0.75
# Further out than this a place can't matter, and it must still fit an integer.
_FAR = 2.0**24


class _Tap(NamedTuple):
    """Along one axis: a cell that each place reads, and its weight. None is a weight of 1."""

    cell: Node
    weight: Node | None


class _Edges(NamedTuple):
    """What a sample reads where it falls outside the image."""

    padding: str = "zeros"
    # Whether the image ends at the middles of its outer cells, and not at their rims.
    is_aligned: bool = False

    def inside(self, at: Node, size: Size) -> Node:
        """The places, mirrored if that is the padding, and then held between the outer cells."""
        if self.padding == "reflection":
            rim = 0 if self.is_aligned else 0.5
            span = at.operand(maximum(size - 1, 1) if self.is_aligned else size)
            within = at + rim - unary("floor", (at + rim) / (span * 2)) * (span * 2)
            at = span - unary("abs", within - span) - rim
        return binary("min", binary("max", at, 0), size - 1)


def _taps(at: Node, size: Size, mode: str, edges: _Edges) -> list[_Tap]:
    at = compose.clip(at, -_FAR, _FAR)
    # The others pad the cells that they read, and leave the place itself where it is.
    if edges.padding != "zeros" and mode == "linear":
        at, edges = edges.inside(at, size), _Edges("border")
    below = unary("floor", at)
    past = at - below
    if mode == "nearest":
        taps = [_Tap(unary("round", at), None)]
    elif mode == "linear":
        taps = [_Tap(below, 1 - past), _Tap(below + 1, past)]
    else:
        a = _CUBIC_SLOPE
        near = [(x * (a + 2) - (a + 3)) * x * x + 1 for x in (past, 1 - past)]
        far = [((x * a - 5 * a) * x + 8 * a) * x - 4 * a for x in (past + 1, 2 - past)]
        taps = [_Tap(below + n, weight) for n, weight in enumerate([far[0], *near, far[1]], -1)]
    return [_held(tap, size, edges) for tap in taps]


def _held(tap: _Tap, size: Size, edges: _Edges) -> _Tap:
    cell, weight = edges.inside(tap.cell, size), tap.weight
    if edges.padding == "zeros":
        is_inside = holds("equal", cell, tap.cell)
        weight = weight * is_inside if weight else is_inside
    return _Tap(compose.cast(cell, "int64"), weight)


def _sampled(x: Node, places: Sequence[Node], mode: str, edges: _Edges) -> Node:
    """[N, points, C], from [N, C, ...] and each point's place along each axis, as [N, points]."""
    batch, channels, *sizes = x.shape
    cells = compose.reshape(compose.move_axis(x, 1, x.rank - 1), (batch * count(sizes), channels))
    image = compose.along_axis(compose.arange(batch), 0, 2)
    along = [_taps(at, size, mode, edges) for at, size in zip(places, sizes, strict=True)]
    terms = []
    for corner in itertools.product(*along):
        position = image
        for tap, size in zip(corner, sizes, strict=True):
            position = position * size + tap.cell
        terms.append(compose.take(cells, position, 0))
        if weights := [tap.weight for tap in corner if tap.weight]:
            terms[-1] = terms[-1] * compose.stack([functools.reduce(operator.mul, weights)], 2)
    return functools.reduce(operator.add, terms)


@reads("GridSample", since=16)
@reads(f"{MICROSOFT}GridSample", since=1)
def grid_sample(
    call: Call,
    x: Node,
    grid: Node,
    *,
    align_corners: Flag = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Node:
    axes = x.rank - 2
    if not 1 <= axes <= 3 or grid.rank != x.rank:
        raise mismatch(f"a grid of {list(grid.shape)} doesn't suit an input of {list(x.shape)}")
    batch, shape = x.shape[0], grid.shape[1:-1]
    points = compose.reshape(assumed(grid, (batch, *shape, axes)), (batch, count(shape), axes))
    # The grid has x first, and runs from -1 to 1.
    columns = [compose.squeeze(each, [2]) for each in compose.split(points, 2, [1] * axes)][::-1]
    places = [
        (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
        for at, size in zip(columns, x.shape[2:], strict=True)
    ]
    padding = one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    how = one_of("mode", mode, _MODES).removeprefix("bi")
    values = compose.move_axis(_sampled(x, places, how, _Edges(padding, bool(align_corners))), 2, 1)
    return compose.precise(compose.reshape(values, (*x.shape[:2], *shape)), x, grid)


@reads("AffineGrid", since=20)
def affine_grid(call: Call, theta: Node, size: Node, *, align_corners: Flag = 0) -> Node:
    shape = run_time_sizes(call, size)
    if len(shape) not in (4, 5):
        raise mismatch(f"its size is {list(shape)}, and must have four or five axes")
    batch, _, *sizes = shape
    axes = len(sizes)
    columns = compose.split(assumed(theta, (batch, axes, axes + 1)), 2, [1] * (axes + 1))
    *factors, total = (compose.reshape(each, (batch, *[1] * axes, axes)) for each in columns)
    for axis, (length, factor) in enumerate(zip(sizes, reversed(factors), strict=True), 1):
        cells = compose.cast(compose.arange(length), "float32") * 2
        at = cells / maximum(length - 1, 1) - 1 if align_corners else (cells + 1) / length - 1
        total = total + compose.along_axis(at, axis, axes + 2) * factor
    return compose.precise(total, theta)


@reads("DeformConv", since=19)
def deformable_conv(
    call: Call,
    x: Node,
    weights: Node,
    offsets: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    """Each cell of the kernel samples the input, and a 1x1 convolution mixes the samples."""
    kernel = fixed_shape(weights.shape[2:])
    windows = windows_of(x, kernel, strides, dilations, pads, "NOTSET")
    (batch, channels, *sizes), outputs = x.shape, tuple(window.output for window in windows)
    if kernel_shape not in ((), kernel) or offset_group < 1 or channels % offset_group != 0:
        raise mismatch(f"its kernel or its groups don't suit an input of {list(x.shape)}")
    images, cells, axes = batch * offset_group, count(kernel), len(kernel)
    moves = assumed(offsets, (batch, offset_group * cells * axes, *outputs))
    parts = compose.split(compose.reshape(moves, (images, cells, axes, -1)), 2, [1] * axes)
    places = []
    for axis, (window, part) in enumerate(zip(windows, parts, strict=True)):
        starts = compose.arange(window.output) * window.stride - window.pad_begin
        starts = compose.expand(compose.along_axis(starts, axis, axes), outputs)
        within = np.indices(kernel)[axis].reshape(1, -1, 1, 1) * window.dilation
        regular = compose.cast(compose.reshape(starts, (1, 1, 1, -1)), "float32")
        places.append(compose.flatten(part + within + regular, 1))
    planes = compose.reshape(x, (images, channels // offset_group, *sizes))
    samples = _sampled(planes, places, "linear", _Edges())
    if mask:
        samples = samples * compose.reshape(
            assumed(mask, (batch, offset_group * cells, *outputs)), (images, -1, 1)
        )
    stacked = compose.reshape(compose.move_axis(samples, 2, 1), (batch, channels * cells, 1, -1))
    columns = compose.precise(stacked, x, offsets)
    mixing = ops.Conv((unit(1), unit(columns.shape[3])), group)
    mixed = apply(mixing, columns, compose.reshape(weights, (weights.shape[0], -1, 1, 1)))
    mixed = mixed + compose.on_channels(bias, 4) if bias else mixed
    return compose.reshape(mixed, (batch, weights.shape[0], *outputs))
