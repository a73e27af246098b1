"""The forks' layers that enlarge: PSPNet's Interp and SegNet's Upsample."""

from __future__ import annotations

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, fixed_shape, mismatch
from poolbuild.readers import pool_layers
from poolbuild.readers.caffe.fields import Params, flag, integer, natural
from poolbuild.readers.caffe.layers.rule import Call, Rule

# A resize that goes by its sizes has a scale for none of its axes.
_NO_SCALES = (None,) * 4


def _interpolated_sizes(call: Call, sizes: Shape) -> Shape:
    params = call.params
    factors = [name for name in ("shrink_factor", "zoom_factor") if name in params]
    has_size = "height" in params and "width" in params
    if len(call.bottoms) == 2:
        if factors or has_size:
            raise ModelError("both interp_param and a second bottom give its size", "keep one")
        return call.image(1).shape[2:]
    # In the fork, one factor beats a size, and a size beats both factors together.
    if has_size and len(factors) != 1:
        return params.positive("height"), params.positive("width")
    if not factors:
        raise ModelError("it has no size", "give zoom_factor, shrink_factor, or height and width")
    shrink, zoom = params.positive("shrink_factor"), params.positive("zoom_factor")
    return tuple((size - 1) // shrink * zoom + 1 for size in sizes)


def _interp(call: Call) -> Node:
    trim = call.params["pad_beg"], call.params["pad_end"]
    x = compose.pad(call.image(), [trim, trim])
    shape = x.shape[:2] + _interpolated_sizes(call, x.shape[2:])
    if shape == x.shape:
        return x
    return apply(ops.Resize("linear", shape, _NO_SCALES, "align_corners"), x)


def _upsampled_sizes(params: Params, sizes: Shape) -> Shape:
    if "upsample_h" in params or "upsample_w" in params:
        return params.positive("upsample_h"), params.positive("upsample_w")
    params.refuse_both("scale", "scale_h")
    names = ["scale_h", "scale_w"] if "scale_h" in params or "scale_w" in params else ["scale"] * 2
    odd = params["pad_out_h"], params["pad_out_w"]
    return tuple(
        size * params.positive(name) - int(is_odd)
        for size, name, is_odd in zip(sizes, names, odd, strict=True)
    )


def _upsample(call: Call) -> Node:
    x = call.image()
    sizes = _upsampled_sizes(call.params, x.shape[2:])
    if len(call.bottoms) == 1:
        return _repeated(call, x, sizes)
    mask = call.image(1)
    source = mask.inputs[0].op if isinstance(mask.op, ops.Cast) else None
    if isinstance(source, ops.MaxIndices):
        _check_plane(call, fixed_shape(w.size for w in source.windows), fixed_shape(sizes))
    elif mask.is_constant:
        raise mismatch("its second bottom must be a pool's mask")
    return pool_layers.add_unpool(
        call.step, x, mask, fixed_shape(sizes), call.params.written, across_planes=False
    )


def _check_plane(call: Call, pooled: tuple[int, ...], sizes: tuple[int, ...]) -> None:
    if pooled == sizes:
        return
    cause = f"its mask indexes a plane of {list(pooled)}, and it unpools to {list(sizes)}"
    remedy = f"set upsample_h: {pooled[0]} and upsample_w: {pooled[1]}"
    if pooled[0] * pooled[1] > sizes[0] * sizes[1]:
        raise ModelError(cause, remedy)
    call.step.warn(f"{cause}; the values land where Caffe puts them, but you may want to {remedy}")


def _repeated(call: Call, x: Node, sizes: Shape) -> Node:
    """With no mask, this is the nearest-neighbour layer that YOLO's ports add."""
    if set(call.params.written) - {"scale"}:
        raise ModelError("it has no mask to unpool by", "add the pool's mask as a second bottom")
    shape = x.shape[:2] + sizes
    return apply(ops.Resize("nearest", shape, _NO_SCALES, "half_pixel", "round_prefer_floor"), x)


RULES = {
    "Interp": Rule(
        _interp,
        "interp_param",
        {
            **dict.fromkeys(("height", "width"), integer()),
            **dict.fromkeys(("zoom_factor", "shrink_factor"), integer(1)),
            **dict.fromkeys(("pad_beg", "pad_end"), integer(0, highest=0)),
        },
        bottoms=(1, 2),
        in_opencv=False,
    ),
    "Upsample": Rule(
        _upsample,
        "upsample_param",
        {
            "scale": natural(2),
            **dict.fromkeys(("scale_h", "scale_w", "upsample_h", "upsample_w"), natural()),
            **dict.fromkeys(("pad_out_h", "pad_out_w"), flag(False)),
        },
        bottoms=(1, 2),
        in_opencv=False,
    ),
}
