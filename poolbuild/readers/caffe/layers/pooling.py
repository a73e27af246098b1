"""Pooling, spatial pyramids and regions of interest."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.sizes import fixed, fixed_shape, mismatch, smallest
from poolbuild.ir.windows import Rounding, Window, slide
from poolbuild.readers import pool_layers
from poolbuild.readers.assembly import Results, Step
from poolbuild.readers.caffe.fields import (
    UNUSED,
    WINDOW_BY_AXIS,
    Params,
    by_axis,
    choice,
    flag,
    natural,
    real,
)
from poolbuild.readers.caffe.layers.rule import Call, Rule

_METHOD = choice("MAX", "AVE", "STOCHASTIC")
_POOLING = {
    "pool": _METHOD,
    "kernel_size": natural(),
    "stride": natural(1),
    "pad": natural(0),
    **WINDOW_BY_AXIS,
    "global_pooling": flag(False),
    "round_mode": choice("CEIL", "FLOOR"),
    "ceil_mode": flag(True),
    "torch_pooling": flag(False),
    "engine": UNUSED,
}
# Each fork has a field of its own for this, and a value that means it.
_ROUNDING_DOWN = {"round_mode": "FLOOR", "ceil_mode": False, "torch_pooling": True}


def _pair(params: Params, square: str) -> list[int]:
    """The height and the width, from the square field or from its _h and _w."""
    pair = by_axis(square)
    remedy = f"keep {square}, or give both {' and '.join(pair)}"
    given = [name for name in pair if name in params]
    for name in given:
        params.refuse_both(square, name, remedy)
    if len(given) == 1:
        raise ModelError(
            f"only {given[0]} is set",
            f"give both {' and '.join(pair)}, or {square}",
            line=params.lines[given[0]],
        )
    names = given or [square, square]
    return [params[name] if square == "pad" else params.positive(name) for name in names]


def _rounds_down(params: Params) -> bool:
    votes = {name: params[name] == down for name, down in _ROUNDING_DOWN.items() if name in params}
    if len(set(votes.values())) > 1:
        raise ModelError(f"{' and '.join(votes)} disagree on rounding", "keep one of them")
    return any(votes.values())


def _windows(
    x: Node, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], *, down: bool
) -> tuple[Window, ...]:
    if any(pad >= size for pad, size in zip(pads, kernel, strict=True)):
        raise ModelError(
            f"the pad {list(pads)} is not less than the kernel {list(kernel)}", "use a smaller pad"
        )
    # A pad on either axis makes Caffe drop a window that starts past the input on both.
    rounding: Rounding = "down" if down else "up" if any(pads) else "up-keep"
    return tuple(
        slide(size, cells, stride, 1, (pad, pad), rounding)
        for size, cells, stride, pad in zip(x.shape[2:], kernel, strides, pads, strict=True)
    )


def _stochastic(
    step: Step, x: Node, windows: tuple[Window, ...], declared: pool_layers.Declared
) -> Node:
    """At test time each cell is weighted by its value: sum(x^2) / sum(x), or 0."""
    if any(window.pad_begin != 0 for window in windows):
        raise ModelError("STOCHASTIC pooling takes no pad", "remove the pad")
    step.distrust_runtime("OpenCV lacks STOCHASTIC pooling")
    average = ops.Pool("average", windows)
    mean = apply(average, x)
    is_positive = compose.holds("greater", mean, 0)
    pooled = apply(average, x * x) * is_positive / (mean * is_positive + (1 - is_positive))
    pooled = compose.precise(pooled, x)
    pool_layers.warn_of_empty_windows(step, average)
    pool_layers.record(
        step, "stochastic", [x], [pooled], {**average.params(), "divisor": None}, declared
    )
    return pooled


def _pool(step: Step, x: Node, windows: tuple[Window, ...], params: Params) -> Node:
    if params["pool"] == "STOCHASTIC":
        return _stochastic(step, x, windows, params.written)
    is_max = params["pool"] == "MAX"
    op = ops.Pool("max", windows) if is_max else ops.Pool("average", windows, "padded")
    return pool_layers.add_pool(step, x, op, params.written)


def _whole_plane(x: Node) -> tuple[Window, ...]:
    return tuple(slide(size, fixed(size)) for size in x.shape[2:])


def _global_pool(step: Step, x: Node, params: Params) -> Node:
    if params["pool"] == "STOCHASTIC":
        return _pool(step, x, _whole_plane(x), params)
    kind: PoolKind = "max" if params["pool"] == "MAX" else "average"
    return pool_layers.add_global_pool(step, x, kind, params.written)


def _pooling(call: Call) -> Results:
    x, params, step = call.image(), call.params, call.step
    strides, pads, down = _pair(params, "stride"), _pair(params, "pad"), _rounds_down(params)
    has_mask = len(call.spec.tops) == 2
    if has_mask and params["pool"] != "MAX":
        raise ModelError("only MAX pooling has a second top, its mask", "remove that top")
    if params["global_pooling"]:
        has_kernel = any(name.startswith("kernel") for name in params.written)
        if has_kernel or any(pads) or strides != [1, 1]:
            raise ModelError(
                "global_pooling takes no kernel, stride or pad", "remove them, or global_pooling"
            )
        if has_mask or "pool" not in params:
            step.distrust_runtime("OpenCV's global pooling has no mask, and no default method")
        if not has_mask:
            return _global_pool(step, x, params)
        windows = _whole_plane(x)
    else:
        windows = _windows(x, _pair(params, "kernel_size"), strides, pads, down=down)
    _note_where_opencv_differs(call, windows, down=down)
    if has_mask:
        indices = ops.MaxIndices(windows, across_planes=False)
        return pool_layers.add_max_with_indices(step, x, indices, params.written, "float32")
    return _pool(step, x, windows, params)


def _note_where_opencv_differs(call: Call, windows: tuple[Window, ...], *, down: bool) -> None:
    if down and "ceil_mode" not in call.params:
        call.step.distrust_runtime("OpenCV knows rounding down only as ceil_mode: false")
    elif len({window.pad_begin == 0 for window in windows}) > 1:
        call.step.distrust_runtime("OpenCV rounds differently where just one axis is padded")
    elif any(smallest(w.size + 2 * w.pad_begin) < w.kernel for w in windows):
        call.step.distrust_runtime("OpenCV refuses a kernel that is larger than its input")


def _pyramid_level(step: Step, x: Node, bins: int, params: Params) -> Node:
    if bins == 1:
        return _global_pool(step, x, params)
    sizes = fixed_shape(x.shape[2:])
    kernel = [-(-size // bins) for size in sizes]
    pads = [(cells * bins - size + 1) // 2 for cells, size in zip(kernel, sizes, strict=True)]
    if any(pad >= cells for pad, cells in zip(pads, kernel, strict=True)):
        raise mismatch(f"an input of {list(sizes)} can't be cut into {bins} by {bins} bins")
    return _pool(step, x, _windows(x, kernel, kernel, pads, down=False), params)


def _spatial_pyramid(call: Call) -> Node:
    x, height, assembly = call.image(), call.params.positive("pyramid_height"), call.step.assembly
    if height == 1:
        return _pyramid_level(call.step, x, 1, call.params)
    levels = []
    for level in range(height):
        layer = assembly.new_layer(f"{call.spec.name}/level{level}", "SPP", call.spec.line)
        pooled = _pyramid_level(Step(assembly, layer, [x]), x, 2**level, call.params)
        (pooled,), _ = assembly.claim(layer, [pooled])
        levels.append(compose.flatten(pooled, 1))
    return compose.concat(levels, 1)


def _roi_pooling(call: Call) -> Node:
    bins = call.params.positive("pooled_h"), call.params.positive("pooled_w")
    op = ops.RoiMaxPool(bins, call.params["spatial_scale"])
    regions = call.bottoms[1]
    if regions.is_constant:
        raise mismatch("its regions must be given at run time")
    return pool_layers.add_roi_max_pool(call.step, call.image(), regions, op, call.params.written)


RULES = {
    "Pooling": Rule(_pooling, "pooling_param", _POOLING, tops=(1, 2)),
    "ROIPooling": Rule(
        _roi_pooling,
        "roi_pooling_param",
        {"pooled_h": natural(), "pooled_w": natural(), "spatial_scale": real(1)},
        bottoms=(2, 2),
        in_opencv=False,
    ),
    "SPP": Rule(
        _spatial_pyramid,
        "spp_param",
        {"pyramid_height": natural(), "pool": _METHOD, "engine": UNUSED},
        in_opencv=False,
    ),
}
