"""Pooling, reductions and resizing."""

from __future__ import annotations

from functools import partial

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.ops.reduction import Reduction
from poolbuild.ir.ops.resize import Coordinates, Interpolation
from poolbuild.ir.sizes import axis_of, mismatch
from poolbuild.ir.windows import Rounding, Window, with_output
from poolbuild.readers import pools
from poolbuild.readers.mmdnn.geometry import resolve
from poolbuild.readers.mmdnn.operators.rule import (
    WINDOW,
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

_KINDS: dict[str, PoolKind] = {"MAX": "max", "AVG": "average", "AVE": "average", "L2": "lp"}
_BY_SIZES = (None,) * 4


def _pool(call: Call) -> Node:
    method = call.get("pooling_type", str)
    if method not in _KINDS:
        raise ModelError(f"the pooling_type is {method!r}", "use MAX, AVG or L2")
    x = channels_first(widened(call.x, 4))
    axes = pools.spatial_axes(x)
    if call.get("global_pooling", bool, False):
        pooled = pools.add_global_pool(call.step, x, _KINDS[method], call.declared())
        is_flat = len(call.recorded.output or ()) == 2
        return compose.squeeze(pooled, axes) if is_flat else channels_last(pooled)
    stated = call.window_axes(x, call.spatial("kernel_shape", len(axes), None))
    is_padded = any(axis.pads and axis.pads[0] for axis in stated)
    roundings: list[Rounding] = ["up"] if is_padded else ["up-keep", "up"]
    windows = tuple(resolve(a, n, roundings) for a, n in zip(stated, x.shape[2:], strict=True))
    kind = _KINDS[method]
    op = (
        _average(call, windows, stated[0].is_same) if kind == "average" else ops.Pool(kind, windows)
    )
    return channels_last(pools.add_pool(call.step, x, op, call.declared()))


def _average(call: Call, windows: tuple[Window, ...], is_same: bool) -> ops.Pool:
    assembly = call.step.assembly
    if assembly.options.average_divisor == "padded":
        even = tuple(with_output(window._replace(pad_end=window.pad_begin)) for window in windows)
        return ops.Pool("average", even, "padded")
    # The frameworks that pad as SAME never count the padding.
    is_in_doubt = not is_same and any(window.pad_begin != 0 for window in windows)
    if is_in_doubt and assembly.options.average_divisor is None:
        call.step.warn(
            "MMdnn doesn't record whether an average counts its padding, and here it isn't "
            "counted; for a net that came from Caffe, PyTorch or MXNet, "
            'set average-divisor = "padded"'
        )
    return ops.Pool("average", windows, "input")


def _reduce(function: Reduction, call: Call) -> Node:
    x, keeps = call.x, call.get("keepdims", bool, False)
    axes = sorted({axis_of(axis, x.rank) for axis in call.ints("axes")})
    if function == "sum" or x.kind != "float" or axes != list(range(1, x.rank - 1)):
        return compose.reduce(function, x, axes, keep=keeps)
    kind: PoolKind = "max" if function == "max" else "average"
    pooled = pools.add_global_pool(call.step, channels_first(x), kind, call.declared())
    return channels_last(pooled) if keeps else compose.flatten(pooled, 1)


def _image(call: Call) -> Node:
    x = widened(call.x, 4)
    if x.rank != 4:
        raise mismatch(f"it takes 4 axes, and its input is {list(x.shape)}")
    return channels_first(x)


def _sampling_grid(call: Call) -> Coordinates:
    if "align_corners" not in call:
        call.step.warn("MMdnn doesn't record how it samples; it follows TensorFlow 1's default")
    return "align_corners" if call.get("align_corners", bool, False) else "asymmetric"


def _upsampling(call: Call) -> Node:
    x, method = _image(call), call.get("interpolation_type", str, "nearest")
    scales = call.spatial("scales", 2, None)
    shape = x.shape[:2] + tuple(n * scale for n, scale in zip(x.shape[2:], scales, strict=True))
    if method == "nearest":
        op = ops.Resize("nearest", shape, _BY_SIZES, "half_pixel", "round_prefer_floor")
    elif method == "bilinear":
        op = ops.Resize("linear", shape, _BY_SIZES, _sampling_grid(call))
    else:
        raise ModelError(f"the interpolation_type is {method!r}", "use nearest or bilinear")
    return channels_last(apply(op, x))


def _resize(mode: Interpolation, call: Call) -> Node:
    x, sizes = _image(call), [size for size in (call.recorded.output or ())[1:3] if size]
    if len(sizes) != 2 or not call.recorded.are_current:
        raise ModelError(
            "MMdnn records its size only for the graph's own input size",
            "build at that size, or export the original model to ONNX",
        )
    op = ops.Resize(mode, (*x.shape[:2], *sizes), _BY_SIZES, _sampling_grid(call))
    return channels_last(apply(op, x))


RULES = {
    "Pool": Rule(
        _pool, (*WINDOW, "pooling_type", "global_pooling", "global_pooling_coreml", "shape_coreml")
    ),
    "ReduceMax": Rule(partial(_reduce, "max"), ("axes", "keepdims")),
    "ReduceMean": Rule(partial(_reduce, "mean"), ("axes", "keepdims")),
    "ReduceSum": Rule(partial(_reduce, "sum"), ("axes", "keepdims")),
    "ResizeBilinear": Rule(partial(_resize, "linear"), ("align_corners",), inputs=(1, 2)),
    "ResizeNearestNeighbor": Rule(partial(_resize, "nearest"), ("size",), inputs=(1, 2)),
    "UpSampling2D": Rule(_upsampling, ("scales", "interpolation_type")),
}
