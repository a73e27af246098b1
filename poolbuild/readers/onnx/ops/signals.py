"""Fourier transforms, their windows, and overlapping frames. All of it stays in fp32."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose
from poolbuild.ir.fourier import fourier_transform
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import axis_of, count, fixed, largest, mismatch, require_positive
from poolbuild.ir.tensors import check_size, dtype_of
from poolbuild.ir.windows import Window, slide
from poolbuild.readers.common.data_sizes import assumed, run_time_sizes
from poolbuild.readers.common.parameters import ints_in, number_in, size_in
from poolbuild.readers.onnx.element_types import element_type
from poolbuild.readers.onnx.ops.geometry import per_axis
from poolbuild.readers.onnx.registry import Call, Flag, Ints, reads

# The weights of 1, cos(x) and cos(2x).
_WINDOWS = {
    "HannWindow": (0.5, -0.5, 0),
    "HammingWindow": (25 / 46, -21 / 46, 0),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


@reads(*_WINDOWS, since=17)
def window(call: Call, size: Node, *, output_datatype: int = 1, periodic: Flag = 1) -> Node:
    return _window(_WINDOWS[call.op_type], size, output_datatype, periodic)


@reads("HammingWindow", since=29)
def hamming_window(
    call: Call,
    size: Node,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: Flag = 1,
) -> Node:
    return _window((alpha, -beta), size, output_datatype, periodic)


def _window(weights: tuple[float, ...], size: Node, output_datatype: int, periodic: Flag) -> Node:
    length = fixed(size_in(size))
    check_size((length,), limits.COMPUTED_ELEMENTS)
    angles = 2 * np.pi * np.arange(length) / max(length - 1 + periodic, 1)
    values = sum(weight * np.cos(n * angles) for n, weight in enumerate(weights))
    # Where the terms cancel, what is left would depend on the processor.
    return constant(np.round(values, 12).astype(dtype_of(element_type(output_datatype))))


@reads("MelWeightMatrix", since=17)
def mel_weights(
    call: Call,
    bands: Node,
    length: Node,
    rate: Node,
    low: Node,
    high: Node,
    *,
    output_datatype: int = 1,
) -> Node:
    width, points, per_second = (fixed(size_in(each)) for each in (bands, length, rate))
    hertz = number_in(low), number_in(high)
    if min(width, points, per_second) < 1 or not 0 <= hertz[0] <= hertz[1] <= per_second:
        raise mismatch(f"{width} bands from {hertz[0]} to {hertz[1]} Hz don't suit its spectrum")
    check_size((points // 2 + 1, width), limits.COMPUTED_ELEMENTS)
    # Evenly spaced on the mel scale, which is linear in log(1 + hertz / 700).
    spaced = np.linspace(
        math.log1p(hertz[0] / 700), math.log1p(hertz[1] / 700), width + 2, endpoint=False
    )
    edges = np.floor(np.round((points + 1) * 700 * np.expm1(spaced) / per_second, 9))
    left, middle, right, bins = (
        edges[:-2],
        edges[1:-1],
        edges[2:],
        np.arange(points // 2 + 1)[:, None],
    )
    rising, falling = (
        (bins - left) / np.maximum(middle - left, 1),
        (right - bins) / np.maximum(right - middle, 1),
    )
    triangles = np.where(bins == middle, 1, np.where(bins < middle, rising, falling).clip(0))
    return constant(triangles.astype(dtype_of(element_type(output_datatype))))


@reads("DFT", since=17)
def dft_by_attribute(
    call: Call,
    x: Node,
    length: Node | None = None,
    *,
    axis: int = 1,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Node:
    axis = axis_of(axis, x.rank)
    if axis == x.rank - 1 or x.shape[-1] not in (1, 2) or (onesided and x.shape[-1] != 1 + inverse):
        raise mismatch(f"this transform along axis {axis} doesn't suit a tensor of {list(x.shape)}")
    usual = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    points = size_in(length) if length else usual
    if largest(points) < 1:
        raise mismatch(f"its length is {points}")
    last = compose.move_axis(x, axis, x.rank - 2)
    result = fourier_transform(last, points, is_inverse=bool(inverse), is_one_sided=bool(onesided))
    return compose.precise(compose.move_axis(result, x.rank - 2, axis), x)


@reads("DFT", since=20)
def dft(
    call: Call,
    x: Node,
    length: Node | None = None,
    axis: Node | None = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Node:
    along = fixed(size_in(axis)) if axis else -2
    return dft_by_attribute(call, x, length, axis=along, inverse=inverse, onesided=onesided)


@reads("STFT", since=17)
def stft(
    call: Call,
    x: Node,
    step: Node,
    window: Node | None = None,
    length: Node | None = None,
    *,
    onesided: Flag = 1,
) -> Node:
    # PyTorch leaves out the last axis of a real signal.
    signal = compose.stack([x], 2) if x.rank == 2 else x
    if signal.rank != 3 or signal.shape[2] not in ((1,) if onesided else (1, 2)):
        raise mismatch(f"it can't transform a signal of {list(x.shape)}")
    usual = count(window.shape) if window else signal.shape[1]
    hop, points = fixed(size_in(step)), fixed(size_in(length) if length else usual)
    for need in (points, hop, signal.shape[1] - points + 1):
        require_positive(
            need, lambda: f"frames of {points}, {hop} apart, don't suit a signal of {list(x.shape)}"
        )
    frames = _frames(signal, points, hop)
    if window:
        frames = frames * compose.along_axis(assumed(window, (points,)), 2, 4)
    spectra = fourier_transform(frames, points, is_inverse=False, is_one_sided=bool(onesided))
    if signal.shape[2] == 1 and points.bit_count() > 1:
        spectra = _off_the_real_axis(spectra)
    return compose.precise(spectra, x)


def _off_the_real_axis(spectra: Node) -> Node:
    """Raises each imaginary part by less than a rounding of the frame's first bin.

    Exporters write a phase with a plain quotient. At an exact 0 that gives NaN, or -pi where
    PyTorch has pi. Unless the length is a power of two, onnxruntime's rounding never leaves one.
    """
    first = compose.crop(spectra, (0, 0, 0, 0), (*spectra.shape[:2], 1, 1))
    return spectra + compose.unary("abs", first) * np.array([[[[0, 2.0**-24]]]])


def _frames(signal: Node, points: int, hop: int) -> Node:
    """[batch, frames, points, parts]. It gathers whole hops, which keeps the indices few."""
    batch, length, parts = signal.shape
    frames, reach = (length - points) // hop + 1, -(-points // hop)
    hops = frames + reach - 1
    padded = compose.narrow(
        compose.pad_axis(signal, 1, (0, reach * hop - points)), 1, 0, hops * hop
    )
    starts = compose.along_axis(compose.arange(frames), 0, 2)
    rows = compose.reshape(padded, (batch, hops, hop * parts))
    taken = compose.take(rows, starts + np.arange(reach)[None], 1)
    return compose.narrow(compose.reshape(taken, (batch, frames, reach * hop, parts)), 2, 0, points)


@reads("Col2Im", since=18)
def columns_to_image(
    call: Call,
    x: Node,
    image: Node,
    block: Node,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    sizes, kernel = run_time_sizes(call, image), ints_in(block)
    rank = len(sizes)
    if (
        x.rank != 3
        or len(kernel) != rank
        or min(kernel, default=0) < 1
        or x.shape[1] % count(kernel) != 0
    ):
        raise mismatch(f"blocks of {list(kernel)} don't suit an input of {list(x.shape)}")
    strides, dilations = (
        per_axis(n, v, rank, 1) for n, v in (("strides", strides), ("dilations", dilations))
    )
    pads = per_axis("pads", pads, 2 * rank, 0)
    windows = [
        slide(sizes[a], kernel[a], strides[a], dilations[a], (pads[a], pads[a + rank]))
        for a in range(rank)
    ]
    channels, places = x.shape[1] // count(kernel), [window.output for window in windows]
    planes = x.shape[0] * channels
    # The cells of the kernel that are yet to be placed, and the axes as far as they are done.
    cells, axes = list(kernel), places
    for axis, window in enumerate(windows):
        before, after = count(axes[:axis]), count(axes[axis + 1 :])
        spread = compose.reshape(
            x, (planes, cells[0], count(cells[1:]) * before, axes[axis], after)
        )
        lines = compose.reshape(
            compose.transpose(spread, (0, 2, 4, 3, 1)), (-1, axes[axis], cells.pop(0))
        )
        added = compose.reshape(_overlapped(lines, window), (-1, after, window.size))
        x, axes[axis] = compose.transpose(added, (0, 2, 1)), window.size
    return compose.reshape(x, (planes // channels, channels, *sizes))


def _overlapped(lines: Node, window: Window) -> Node:
    """From [lines, frames, kernel], each line with its frames added where they overlap."""
    height, frames, kernel = lines.shape
    if window.dilation > 1:
        spread = compose.pad_axis(compose.stack([lines], 3), 3, (0, window.dilation - 1))
        lines = compose.reshape(spread, (height, frames, kernel * window.dilation))
    hop, reach = window.stride, -(-fixed(lines.shape[2]) // window.stride)
    if reach > limits.UNROLLED_STEPS:
        raise mismatch(f"{reach:,} blocks overlap, beyond the limit of {limits.UNROLLED_STEPS:,}")
    whole = compose.pad_axis(lines, 2, (0, reach * hop - lines.shape[2]))
    shifted = (
        compose.pad_axis(compose.narrow(whole, 2, turn * hop, hop), 1, (turn, reach - 1 - turn))
        for turn in range(reach)
    )
    total = compose.flatten(functools.reduce(operator.add, shifted), 1)
    padded = compose.pad_axis(total, 1, (0, hop))
    return compose.narrow(padded, 1, window.pad_begin, window.size)
