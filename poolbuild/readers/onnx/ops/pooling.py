"""The pooling family, from opset 1."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.compose import cast, precise
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.sizes import depends_on_data, fixed, largest, may_be_empty, mismatch, smallest
from poolbuild.ir.tensors import LOWEST
from poolbuild.ir.windows import Window
from poolbuild.readers import pool_layers
from poolbuild.readers.common.data_sizes import assumed
from poolbuild.readers.common.parameters import ints_in
from poolbuild.readers.onnx.ops.geometry import per_axis, windows_of
from poolbuild.readers.onnx.registry import Call, Flag, Ints, one_of, reads

_GLOBAL: dict[str, PoolKind] = {"GlobalAveragePool": "average", "GlobalMaxPool": "max"}


def _onnxruntime_objection(window: Window, auto_pad: str, ceil_mode: int) -> str | None:
    if auto_pad == "VALID" and ceil_mode and (window.size - window.span) % window.stride != 0:
        return "rounds up under VALID padding"
    if auto_pad.startswith("SAME"):
        if window.dilation > 1 and window.kernel > 1:
            return "ignores the dilation in SAME padding"
        if smallest((window.output - 1) * window.stride + window.span - window.size) < 0:
            return "refuses or shifts SAME windows that don't reach the end of the input"
    if max(largest(window.pad_begin), largest(window.pad_end)) >= window.kernel:
        return "refuses a pad as large as the kernel"
    return None


def _windows(
    call: Call,
    x: Node,
    kernel: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int,
) -> tuple[Window, ...]:
    windows = windows_of(x, kernel, strides, dilations, pads, auto_pad, ceil_mode)
    for window in windows:
        if objection := _onnxruntime_objection(window, auto_pad, ceil_mode):
            call.step.warn(f"onnxruntime {objection}; the artifact follows the ONNX specification")
            call.step.distrust_runtime(f"onnxruntime {objection}")
    return windows


def _is_never_negative(x: Node) -> bool:
    while isinstance(x.op, ops.Transpose):
        x = x.inputs[0]
    return x.op == ops.Unary("relu") or (
        isinstance(x.op, ops.Clip) and min(x.op.low, x.op.high) >= 0
    )


def _absorbing_pad(x: Node, op: ops.Pool) -> ops.Pool | None:
    """The pool that does the work of the Pad before it as well, if one does exactly."""
    pad = x.op
    if not isinstance(pad, ops.Pad) or pad.mode != "constant" or pad.padded_axes[0] < 2:
        return None
    if may_be_empty(x.inputs[0].shape[2:]) or depends_on_data(pad.before + pad.after):
        return None
    windows = tuple(w.taking_in(*pair) for w, pair in zip(op.windows, pad.pairs[2:], strict=True))
    if op.kind == "max":
        loses = pad.value <= LOWEST or (pad.value <= 0 and _is_never_negative(x.inputs[0]))
        exact = loses and not any(window.has_empty_windows for window in windows)
    else:
        has_own_pads = any(w.pad_begin != 0 or w.pad_end != 0 for w in op.windows)
        exact = pad.value == 0 and (op.kind == "lp" or op.divisor == "padded" or not has_own_pads)
    return replace(op, windows=windows, divisor="padded") if exact else None


def _pooled(call: Call, x: Node, op: ops.Pool) -> Node:
    merged = _absorbing_pad(x, op)
    if merged is None or not isinstance(x.op, ops.Pad):
        return pool_layers.add_pool(call.step, x, op, call.declared)
    before = {
        "layer": x.layer and x.layer.name,
        "pads": x.op.before + x.op.after,
        "value": x.op.value,
    }
    return pool_layers.add_pool(call.step, x.inputs[0], merged, {**call.declared, "pad": before})


@reads("MaxPool", since=1, storage_order=8, ceil_mode=10, dilations=10)
def max_pool(
    call: Call,
    x: Node,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    storage_order: Flag = 0,
    strides: Ints = (),
) -> list[Node]:
    windows = _windows(call, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if x.kind != "float" and any(window.has_empty_windows for window in windows):
        raise mismatch(
            "some of its windows hold no input cell, and integers have no value for that"
        )
    # ONNX allows 8-bit integers here, which floats hold exactly.
    values = cast(x, "float32")
    if not call.wants(1):
        return [cast(_pooled(call, values, ops.Pool("max", windows)), x.dtype)]
    op = ops.MaxIndices(windows, across_planes=True, column_major=bool(storage_order))
    pooled, indices = pool_layers.add_max_with_indices(call.step, values, op, call.declared)
    return [cast(pooled, x.dtype), indices]


@reads("AveragePool", since=1, count_include_pad=7, ceil_mode=10, dilations=19)
def average_pool(
    call: Call,
    x: Node,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    windows = _windows(call, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _pooled(
        call, x, ops.Pool("average", windows, "padded" if count_include_pad else "input")
    )


def _exponent(p: float) -> float:
    if not 0 < p < 2**31:
        raise mismatch(f"p is {p}")
    return p


@reads("LpPool", since=2, ceil_mode=18, dilations=18)
def lp_pool(
    call: Call,
    x: Node,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    windows = _windows(call, x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _pooled(call, x, ops.Pool("lp", windows, p=_exponent(p)))


@reads("LpPool", since=1)
def lp_pool_with_real_p(
    call: Call,
    x: Node,
    *,
    auto_pad: str = "NOTSET",
    kernel_shape: Ints,
    p: float = 2.0,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    windows = _windows(call, x, kernel_shape, strides, (), pads, auto_pad, 0)
    return _pooled(call, x, ops.Pool("lp", windows, p=_exponent(p)))


@reads(*_GLOBAL, since=1)
def global_pool(call: Call, x: Node) -> Node:
    return pool_layers.add_global_pool(call.step, x, _GLOBAL[call.op_type], call.declared)


@reads("GlobalLpPool", since=2)
def global_lp_pool(call: Call, x: Node, *, p: int = 2) -> Node:
    return pool_layers.add_global_pool(call.step, x, "lp", call.declared, _exponent(p))


@reads("GlobalLpPool", since=1)
def global_lp_pool_with_real_p(call: Call, x: Node, *, p: float = 2.0) -> Node:
    return pool_layers.add_global_pool(call.step, x, "lp", call.declared, _exponent(p))


@reads("MaxUnpool", since=9)
def max_unpool(
    call: Call,
    x: Node,
    indices: Node,
    output_shape: Node | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    rank = len(pool_layers.spatial_axes(x))
    kernel, strides = (
        per_axis("kernel_shape", kernel_shape, rank, 1),
        per_axis("strides", strides, rank, 1),
    )
    pads = per_axis("pads", pads, 2 * rank, 0)
    sizes = tuple(
        (fixed(size) - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[axis + rank]
        for axis, size in enumerate(x.shape[2:])
    )
    if output_shape:
        shape = ints_in(output_shape)
        if shape[:2] != x.shape[:2]:
            raise mismatch(f"output_shape {list(shape)} doesn't suit an input of {list(x.shape)}")
        sizes = shape[2:]
    return pool_layers.add_unpool(call.step, x, indices, sizes, call.declared, across_planes=True)


@reads("RoiAlign", since=10, coordinate_transformation_mode=16)
def roi_align(
    call: Call,
    x: Node,
    boxes: Node,
    images: Node,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Node:
    usual = "half_pixel" if call.opset >= 16 else "output_half_pixel"
    coordinates = coordinate_transformation_mode or usual
    one_of("coordinate_transformation_mode", coordinates, ("half_pixel", "output_half_pixel"))
    op = ops.RoiAlign(
        "max" if one_of("mode", mode, ("avg", "max")) == "max" else "average",
        (output_height, output_width),
        max(sampling_ratio, 0),
        spatial_scale,
        half_pixel=coordinates == "half_pixel",
    )
    if depends_on_data(boxes.shape + images.shape):
        images = assumed(images, boxes.shape[:1])
    pooled = precise(apply(op, x, boxes, images), x, boxes, images)
    pool_layers.record(
        call.step, "roi_align", [x, boxes, images], [pooled], op.params(), call.declared
    )
    return pooled


@reads("MaxRoiPool", since=1)
def max_roi_pool(
    call: Call, x: Node, regions: Node, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Node:
    height, width = per_axis("pooled_shape", pooled_shape, 2, 0)
    op = ops.RoiMaxPool((height, width), spatial_scale)
    return pool_layers.add_roi_max_pool(call.step, x, regions, op, call.declared)
