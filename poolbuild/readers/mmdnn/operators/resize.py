"""Resizing. No parser of MMdnn keeps the grid on which its source sampled."""

from __future__ import annotations

from functools import partial

import numpy as np

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.resize import Coordinates, Interpolation, NearestRule
from poolbuild.ir.sizes import Shape, fixed, mismatch
from poolbuild.readers.mmdnn.operators.rule import (
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

# Each value of `resize-grid` that TensorFlow has, and how it then finds the nearest cell.
_GRIDS: dict[str, tuple[Coordinates, NearestRule]] = {
    "asymmetric": ("asymmetric", "floor"),
    "align-corners": ("align_corners", "round_prefer_ceil"),
    "half-pixel": ("half_pixel", "round_prefer_ceil"),
}
_FROM_TENSORFLOW = {
    "asymmetric": "the default of TensorFlow 1",
    "align-corners": "with align_corners=True",
    "half-pixel": "with half_pixel_centers=True, the default of TensorFlow 2",
}
_FROM_MXNET = {
    "zero-border": "MXNet's UpSampling, if its bilinear weights were not trained",
    **_FROM_TENSORFLOW,
}
_UNRECORDED = "where this resize takes its samples"


def _image(call: Call) -> Node:
    x = widened(call.x, 4)
    if x.rank != 4:
        raise mismatch(f"it takes 4 axes, and its input is {list(x.shape)}")
    return channels_first(x)


def _on_grid(mode: Interpolation, shape: Shape, grid: str) -> ops.Resize:
    coordinates, nearest = _GRIDS[grid]
    by_sizes = (None,) * len(shape)
    return ops.Resize(mode, shape, by_sizes, coordinates, nearest if mode == "nearest" else "floor")


def _grids_agree(mode: Interpolation, size: int, output: int) -> bool:
    taps = (_on_grid(mode, (output,), grid).taps(0, size, output) for grid in _GRIDS)
    first, *others = ((cells * weights).sum(1) for cells, weights in taps)
    return all(np.allclose(first, other, rtol=0, atol=1e-9) for other in others)


def _resize(mode: Interpolation, call: Call) -> Node:
    x, sizes = _image(call), [size for size in (call.recorded.output or ())[1:3] if size]
    if len(sizes) != 2 or not call.recorded.are_current:
        raise ModelError(
            "MMdnn records its size only for the graph's own input size",
            "build at that size, or export the original model to ONNX",
        )
    grid = call.step.assembly.options.resize_grid
    if "align_corners" in call and grid is None:
        grid = "align-corners" if call.get("align_corners", bool) else "asymmetric"
    if grid not in _GRIDS:
        axes = zip(map(fixed, x.shape[2:]), sizes, strict=True)
        if not all(_grids_agree(mode, size, output) for size, output in axes):
            raise call.unrecorded(_UNRECORDED, "resize-grid", _FROM_TENSORFLOW)
        grid = "asymmetric"
    return channels_last(apply(_on_grid(mode, (*x.shape[:2], *sizes), grid), x))


def _enlarged(x: Node, scales: list[int], mode: Interpolation, grid: str) -> Node:
    sizes = (size * scale for size, scale in zip(x.shape[2:], scales, strict=True))
    return apply(_on_grid(mode, (*x.shape[:2], *sizes), grid), x)


def _fading_to_zero(x: Node, scales: list[int]) -> Node:
    """What a transposed convolution with bilinear weights gives."""
    wide = _enlarged(compose.pad(x, [(1, 1), (1, 1)], 0.0), scales, "linear", "half-pixel")
    sizes = (size * scale for size, scale in zip(x.shape[2:], scales, strict=True))
    return compose.crop(wide, (0, 0, *scales), (*x.shape[:2], *sizes))


def _upsampling(call: Call) -> Node:
    x, method = _image(call), call.get("interpolation_type", str, "nearest")
    scales, grid = call.spatial("scales", 2, None), call.step.assembly.options.resize_grid
    if method not in ("nearest", "bilinear"):
        raise ModelError(f"the interpolation_type is {method!r}", "use nearest or bilinear")
    if method == "nearest" or scales == [1, 1]:
        return channels_last(_enlarged(x, scales, "nearest", "half-pixel"))
    if grid is None:
        raise call.unrecorded(_UNRECORDED, "resize-grid", _FROM_MXNET)
    if grid == "zero-border":
        return channels_last(_fading_to_zero(x, scales))
    return channels_last(_enlarged(x, scales, "linear", grid))


RULES = {
    "ResizeBilinear": Rule(partial(_resize, "linear"), ("align_corners",), inputs=(1, 2)),
    "ResizeNearestNeighbor": Rule(partial(_resize, "nearest"), ("size",), inputs=(1, 2)),
    "UpSampling2D": Rule(_upsampling, ("scales", "interpolation_type")),
}
