"""Resize, and the Upsample that it replaced."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.resize import Coordinates, Interpolation, NearestRule
from poolbuild.ir.sizes import Shape, Size, axis_of, count, fixed, mismatch
from poolbuild.readers.onnx.registry import (
    Call,
    Flag,
    Floats,
    Ints,
    given,
    one_of,
    reads,
    refuse_any,
    sizes_in,
)


def _scales_in(node: Node) -> Floats:
    if node.kind != "float" or node.rank != 1:
        raise mismatch("its scales are not a list of floats")
    return tuple(map(float, node.value[:64]))


def _scaled(size: Size, scale: float) -> Size:
    if not 0 < scale < 2**31:
        raise mismatch(f"a scale is {scale}")
    # In single precision, as runtimes do it: 10 * 0.7f is 7 there, and just under it in double.
    if isinstance(size, int):
        return math.floor(np.float32(size) * np.float32(scale))
    scaled = compose.cast(compose.size_scalar(size), "float32") * scale
    return sizes_in(compose.cast(scaled, "int64"))[0]


def _target(
    x: Node, axes: Sequence[int], scales: Floats, sizes: Shape, policy: str = "stretch"
) -> tuple[Shape, tuple[float | None, ...]]:
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes):
        raise mismatch(f"it needs either scales or sizes, for {len(axes)} axes")
    if sizes and one_of("policy", policy, ("stretch", "not_larger", "not_smaller")) != "stretch":
        ratios = [
            fixed(n) / max(fixed(x.shape[axis]), 1) for axis, n in zip(axes, sizes, strict=True)
        ]
        scales = ((min if policy == "not_larger" else max)(ratios),) * len(axes)
        sizes = tuple(math.floor(fixed(x.shape[axis]) * scales[0] + 0.5) for axis in axes)
    shape = list(x.shape)
    factors: list[float | None] = [None] * x.rank
    for index, axis in enumerate(axes):
        shape[axis] = sizes[index] if sizes else _scaled(x.shape[axis], scales[index])
        factors[axis] = scales[index] if scales else None
    return tuple(shape), tuple(factors)


def _resized(x: Node, op: ops.Resize) -> Node:
    if x.dtype in ("int8", "uint8", "bool"):
        # Quantised models resize their levels.
        y = _resized(compose.cast(x, "float32"), op)
        if op.mode != "nearest" and x.kind == "int":
            limits = np.iinfo(x.dtype)
            y = compose.clip(compose.unary("round", y), limits.min, limits.max)
        return compose.cast(y, x.dtype)
    if x.kind == "int":
        return _resized_integers(x, op)
    op.infer([x.type])
    return apply(op, x) if op.changed_axes(x.shape) else x


def _resized_integers(x: Node, op: ops.Resize) -> Node:
    """The nearest cells are gathered, since floats would lose the digits of large labels."""
    if op.mode != "nearest":
        return compose.precise(compose.cast(_resized(compose.cast(x, "float32"), op), x.dtype), x)
    for axis in op.changed_axes(x.shape):
        cells = compose.along_axis(compose.cast(compose.arange(x.shape[axis]), "float32"), 2, 4)
        line = replace(
            op, sizes=(1, 1, op.sizes[axis], 1), scales=(None, None, op.scales[axis], None)
        )
        nearest = compose.cast(compose.squeeze(apply(line, cells), [0, 1, 3]), "int64")
        x = compose.take(x, compose.precise(nearest), axis)
    return x


def _resized_as_before_opset_11(x: Node, scales: Floats, mode: str) -> Node:
    interpolation = one_of("mode", mode.replace("bilinear", "linear"), ("nearest", "linear"))
    op = ops.Resize(interpolation, *_target(x, range(x.rank), scales, ()), "asymmetric")
    if interpolation != "nearest" or min(scales) >= 1:
        return _resized(x, op)
    # onnxruntime rounds down on the axes that grow, and up on those that shrink.
    grown = tuple(max(scale, 1) for scale in scales)
    x = _resized(x, ops.Resize("nearest", *_target(x, range(x.rank), grown, ()), "asymmetric"))
    return _resized(x, replace(op, scales=tuple(min(s, 1) for s in scales), nearest="ceil"))


@reads("Upsample")
def upsample_by_attribute(call: Call, x: Node, *, scales: Floats, mode: str = "nearest") -> Node:
    return _resized_as_before_opset_11(x, scales, mode)


@reads("Upsample", since=9)
@reads("Resize", since=10)
def upsample(call: Call, x: Node, scales: Node, *, mode: str = "nearest") -> Node:
    return _resized_as_before_opset_11(x, _scales_in(scales), mode)


@reads("Resize", since=11, antialias=18, axes=18, keep_aspect_ratio_policy=18)
def resize(
    call: Call,
    x: Node,
    roi: Node | None = None,
    scales: Node | None = None,
    sizes: Node | None = None,
    *,
    antialias: Flag = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Node:
    chosen = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    shape, factors = _target(
        x,
        chosen,
        _scales_in(scales) if scales and count(scales.shape) != 0 else (),
        sizes_in(sizes) if sizes and count(sizes.shape) != 0 else (),
        keep_aspect_ratio_policy,
    )
    if coordinate_transformation_mode == "tf_crop_and_resize":
        from poolbuild.readers.onnx.crops import cropped_and_resized

        refuse_any(
            "crop with sizes, in the mode nearest or linear",
            scales=any(factors) or keep_aspect_ratio_policy != "stretch",
            antialias=antialias,
            cubic=one_of("mode", mode, Interpolation) == "cubic",
        )
        rule = one_of("nearest_mode", nearest_mode, NearestRule) if mode == "nearest" else None
        return cropped_and_resized(x, given(roi), chosen, shape, rule, extrapolation_value)
    coordinates = one_of(
        "coordinate_transformation_mode", coordinate_transformation_mode, Coordinates
    )
    op = ops.Resize(
        one_of("mode", mode, Interpolation),
        shape,
        factors,
        coordinates,
        one_of("nearest_mode", nearest_mode, NearestRule),
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias) and mode != "nearest",
    )
    return _resized(x, op)
