"""Resizing images."""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.resize import Coordinates
from poolbuild.ir.sizes import Shape, fixed, is_flexible, mismatch
from poolbuild.ir.tensors import Array, check_size
from poolbuild.readers.common.data_sizes import run_time_sizes
from poolbuild.readers.tflite.images import channels_first, channels_last
from poolbuild.readers.tflite.registry import Call, reads

_FREE = (None,) * 4


def _resized_shape(call: Call, x: Node, size: Node) -> Shape:
    if size.shape != (2,):
        raise mismatch(
            f"it takes a height and a width, and is given a tensor of {list(size.shape)}"
        )
    return (*x.shape[:2], *run_time_sizes(call, size, 1))


def _flags(call: Call) -> tuple[bool, bool]:
    return bool(call.option("align_corners")), bool(call.option("half_pixel_centers"))


@reads("RESIZE_BILINEAR", reading="moved")
def bilinear(call: Call, x: Node, size: Node) -> Node:
    x, (is_aligned, is_centred) = channels_first(x), _flags(call)
    if is_aligned and is_centred:
        raise mismatch("it has both align_corners and half_pixel_centers")
    grid: Coordinates = (
        "align_corners" if is_aligned else "half_pixel" if is_centred else "asymmetric"
    )
    return channels_last(apply(ops.Resize("linear", _resized_shape(call, x, size), _FREE, grid), x))


@reads("RESIZE_NEAREST_NEIGHBOR", reading="moved")
def nearest(call: Call, x: Node, size: Node) -> Node:
    x, (is_aligned, is_centred) = channels_first(x), _flags(call)
    shape = _resized_shape(call, x, size)
    if is_aligned:
        op = ops.Resize("nearest", shape, _FREE, "align_corners", "round_prefer_ceil")
    else:
        op = ops.Resize(
            "nearest", shape, _FREE, "tf_half_pixel_for_nn" if is_centred else "asymmetric"
        )
    resized = compose.cast(apply(op, compose.cast(x, "float32")), x.dtype)
    if is_flexible(x.shape[2:] + shape[2:]):
        if is_aligned and is_centred:
            cause = "it has both align_corners and half_pixel_centers, at a flexible size"
            raise UnsupportedError(cause, "give the model's inputs one size")
        return channels_last(resized)
    lengths = {axis: (fixed(x.shape[axis]), fixed(shape[axis])) for axis in (2, 3)}
    cells = {axis: _nearest_cells(*pair, is_aligned, is_centred) for axis, pair in lengths.items()}
    is_alike = all((op.taps(a, *lengths[a])[0][:, 0] == cells[a]).all() for a in lengths)
    if is_alike and x.dtype not in ("int32", "int64"):
        return channels_last(resized)
    return channels_last(compose.take(compose.take(x, cells[2], 2), cells[3], 3))


def _nearest_cells(size: int, output: int, is_aligned: bool, is_centred: bool) -> Array:
    """LiteRT multiplies in single precision, which decides a position on the edge of two cells."""
    check_size((output,), limits.COMPUTED_ELEMENTS // 16)
    ends = int(is_aligned and output > 1)
    scale = np.float32(size - ends) / np.float32(output - ends)
    at = (np.arange(output, dtype=np.float32) + np.float32(is_centred / 2)) * scale
    cells = np.floor(at.astype(np.float64) + is_aligned / 2).astype(np.int64)
    return np.asarray(np.minimum(cells, size - 1))
