"""Resize, and the Upsample that it replaced."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import ComputedValueError, Node, apply
from poolbuild.ir.ops.resize import Coordinates, Interpolation, NearestRule
from poolbuild.ir.sizes import (
    axis_of,
    count,
    depends_on_data,
    require_positive,
    smallest,
    symbols_in,
)
from poolbuild.readers.common.data_sizes import run_time_sizes
from poolbuild.readers.onnx.registry import (
    Call,
    Flag,
    Floats,
    Ints,
    given,
    one_of,
    reads,
    refuse_any,
)
from poolbuild.readers.onnx.resize_targets import Scale, scales_in, target_of


def _resized(x: Node, op: ops.Resize, scales: Sequence[Scale | None]) -> Node:
    if x.dtype in ("int8", "uint8", "bool"):
        # Quantised models resize their levels.
        y = _resized(compose.cast(x, "float32"), op, scales)
        if op.mode != "nearest" and x.kind == "int":
            limits = np.iinfo(x.dtype)
            y = compose.clip(compose.unary("round", y), limits.min, limits.max)
        return compose.cast(y, x.dtype)
    if x.kind == "int":
        return _resized_integers(x, op, scales)
    if _needs_gathers(x, op, scales):
        from poolbuild.ir.resampling import resampled

        for axis in _changed_axes(x, op, scales):
            scale = scales[axis]
            x = resampled(x, op, axis, scale if isinstance(scale, Node) else None)
        return x
    op.infer([x.type])
    return apply(op, x) if op.changed_axes(x.shape) else x


def _resized_integers(x: Node, op: ops.Resize, scales: Sequence[Scale | None]) -> Node:
    """The nearest cells are gathered, since floats would lose the digits of large labels."""
    if op.mode != "nearest":
        resized = _resized(compose.cast(x, "float32"), op, scales)
        return compose.precise(compose.cast(resized, x.dtype), x)
    for axis in _changed_axes(x, op, scales):
        cells = compose.along_axis(compose.cast(compose.arange(x.shape[axis]), "float32"), 2, 4)
        line = replace(
            op, sizes=(1, 1, op.sizes[axis], 1), scales=(None, None, op.scales[axis], None)
        )
        resized = _resized(cells, line, (None, None, scales[axis], None))
        nearest = compose.cast(compose.squeeze(resized, [0, 1, 3]), "int64")
        x = compose.take(x, compose.precise(nearest), axis)
    return x


def _changed_axes(x: Node, op: ops.Resize, scales: Sequence[Scale | None]) -> list[int]:
    computed = (axis for axis, scale in enumerate(scales) if isinstance(scale, Node))
    return sorted({*computed, *op.changed_axes(x.shape)})


def _needs_gathers(x: Node, op: ops.Resize, scales: Sequence[Scale | None]) -> bool:
    """No runtime's resize takes a computed scale, or a tensor that the data leaves empty."""
    if computed := [scale for scale in scales if isinstance(scale, Node)]:
        if op.antialias:
            raise ComputedValueError(compose.stack(computed))
        return True
    axes = list(zip(x.shape, op.sizes, scales, strict=True))
    for old, new, scale in axes:
        # The source fails if only one of the two is empty, and both are if one follows the other.
        follows = not set(symbols_in([old])).isdisjoint(symbols_in([new]))
        if scale is None and not (follows and smallest(old) == smallest(new) == 0):
            for need in (old, new):
                require_positive(
                    need, lambda: f"it can't resize {list(x.shape)} to {list(op.sizes)}"
                )
    return any(
        smallest(new) == 0 and depends_on_data([new]) and (axis or new != old)
        for axis, (old, new, _) in enumerate(axes)
    )


def _resized_as_before_opset_11(call: Call, x: Node, scales: Sequence[Scale], mode: str) -> Node:
    interpolation = one_of("mode", mode.replace("bilinear", "linear"), ("nearest", "linear"))

    def resized(x: Node, by: Sequence[Scale], rule: NearestRule = "floor") -> Node:
        target = target_of(call, x, range(x.rank), by)
        op = ops.Resize(interpolation, target.sizes, target.known_scales, "asymmetric", rule)
        return _resized(x, op, target.scales)

    # Upsample only grows.
    can_shrink = (call.op_type == "Resize" if isinstance(s, Node) else s < 1 for s in scales)
    if interpolation != "nearest" or not any(can_shrink):
        return resized(x, scales)
    # onnxruntime rounds down on the axes that grow, and up on those that shrink.
    grown = [compose.binary("max", s, 1) if isinstance(s, Node) else max(s, 1) for s in scales]
    shrunk = [compose.binary("min", s, 1) if isinstance(s, Node) else min(s, 1) for s in scales]
    return resized(resized(x, grown), shrunk, "ceil")


@reads("Upsample")
def upsample_by_attribute(call: Call, x: Node, *, scales: Floats, mode: str = "nearest") -> Node:
    return _resized_as_before_opset_11(call, x, scales, mode)


@reads("Upsample", since=9)
@reads("Resize", since=10)
def upsample(call: Call, x: Node, scales: Node, *, mode: str = "nearest") -> Node:
    return _resized_as_before_opset_11(call, x, scales_in(scales), mode)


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
    target = target_of(
        call,
        x,
        chosen,
        scales_in(scales) if scales and count(scales.shape) != 0 else (),
        run_time_sizes(call, sizes) if sizes and count(sizes.shape) != 0 else (),
        keep_aspect_ratio_policy,
    )
    if coordinate_transformation_mode == "tf_crop_and_resize":
        from poolbuild.readers.onnx.crops import cropped_and_resized

        refuse_any(
            "crop with sizes, in the mode nearest or linear",
            scales=any(target.scales) or keep_aspect_ratio_policy != "stretch",
            antialias=antialias,
            cubic=one_of("mode", mode, Interpolation) == "cubic",
        )
        rule = one_of("nearest_mode", nearest_mode, NearestRule) if mode == "nearest" else None
        return cropped_and_resized(x, given(roi), chosen, target.sizes, rule, extrapolation_value)
    coordinates = one_of(
        "coordinate_transformation_mode", coordinate_transformation_mode, Coordinates
    )
    op = ops.Resize(
        one_of("mode", mode, Interpolation),
        target.sizes,
        target.known_scales,
        coordinates,
        one_of("nearest_mode", nearest_mode, NearestRule),
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias) and mode != "nearest",
    )
    return _resized(x, op, target.scales)
