"""Convolutions, inner products, and the other layers that are made of their weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import Shape, count, fixed, mismatch
from poolbuild.ir.windows import slide
from poolbuild.readers.caffe.feeds import DUMMY_FIELDS, dummy_tops
from poolbuild.readers.caffe.fields import (
    FILLER,
    SHAPE,
    UNUSED,
    WINDOW_BY_AXIS,
    Params,
    by_axis,
    flag,
    integer,
    natural,
    repeated,
)
from poolbuild.readers.caffe.fillers import fill
from poolbuild.readers.caffe.layers.rule import MANY, Call, Rule

_OUTPUTS = {
    "num_output": natural(),
    "bias_term": flag(True),
    "weight_filler": FILLER,
    "bias_filler": FILLER,
}
_CONVOLUTION = {
    **_OUTPUTS,
    **dict.fromkeys(("kernel_size", "stride", "pad", "dilation"), repeated(natural())),
    **WINDOW_BY_AXIS,
    "group": natural(1),
    "axis": integer(1),
    **dict.fromkeys(("engine", "force_nd_im2col", "cudnn_convolution_algo_seeker"), UNUSED),
}


class _Geometry(NamedTuple):
    """A convolution's settings, with one value for each spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]


def _per_axis(params: Params, name: str, axes: int, default: int | None) -> tuple[int, ...]:
    pair = by_axis(name)
    values, given = params[name], name
    if any(field in params for field in pair):
        for field in pair:
            params.refuse_both(name, field, f"keep {name}, or give both {' and '.join(pair)}")
        if name != "pad":
            return _counted([params.positive(field) for field in pair], " and ".join(pair), axes)
        values, given = [params[field] or 0 for field in pair], " and ".join(pair)
    if not values:
        if default is None:
            raise ModelError(f"{name} is not set", f"give {name}, or {' and '.join(pair)}")
        values = [default]
    if name != "pad" and 0 in values:
        raise ModelError(f"{name} is 0", f"give a {name} of 1 or more", line=params.lines[name])
    return _counted(values * axes if len(values) == 1 else values, given, axes)


def _counted(values: list[int], given: str, axes: int) -> tuple[int, ...]:
    if len(values) != axes:
        raise mismatch(f"{len(values)} values of {given} don't suit {axes} spatial axes")
    return tuple(values)


def _geometry(call: Call) -> _Geometry:
    axes = call.x.rank - call.axis() - 1
    if axes < 1:
        raise mismatch(f"an input of {list(call.x.shape)} has no spatial axis")
    if axes != 2 or call.axis() != 1 or len(call.bottoms) > 1:
        call.step.distrust_runtime("OpenCV has only Caffe's plain 2-D convolution")
    elif ("pad_h" in call.params) != ("pad_w" in call.params):
        call.step.distrust_runtime("OpenCV ignores a pad that is given for one axis")
    defaults = (("kernel_size", None), ("stride", 1), ("dilation", 1), ("pad", 0))
    return _Geometry(*(_per_axis(call.params, name, axes, value) for name, value in defaults))


def _weights_and_bias(call: Call, shape: Shape, outputs: int) -> list[Node]:
    shapes = [shape, (outputs,)] if call.params["bias_term"] else [shape]
    return call.blobs(*shapes, fillers=["weight_filler", "bias_filler"][: len(shapes)])


def _input_channels(call: Call, outputs: int, groups: int) -> int:
    """Raises unless the groups divide them, and the outputs too."""
    channels = fixed(call.x.shape[call.axis()])
    if channels % groups or outputs % groups:
        raise mismatch(f"{groups} groups don't divide {channels} channels and {outputs} outputs")
    return channels


def _for_each_bottom(call: Call, run: Callable[[Node], Node]) -> list[Node]:
    """The axes before the channels are all batch."""
    if len(call.bottoms) != len(call.spec.tops) or len({x.shape for x in call.bottoms}) > 1:
        raise mismatch("it needs bottoms of one shape, and a top for each")
    batch, sample = call.x.shape[: call.axis()], call.x.shape[call.axis() :]
    results = [run(compose.reshape(x, (count(batch), *sample))) for x in call.bottoms]
    return [compose.reshape(result, batch + result.shape[1:]) for result in results]


def _convolve(call: Call, outputs: int, groups: int) -> list[Node]:
    geometry = _geometry(call)
    channels = _input_channels(call, outputs, groups)
    windows = tuple(
        slide(size, kernel, stride, dilation, (pad, pad))
        for size, kernel, stride, dilation, pad in zip(
            call.x.shape[call.axis() + 1 :], *geometry, strict=True
        )
    )
    blobs = _weights_and_bias(call, (outputs, channels // groups, *geometry.kernel), outputs)
    return _for_each_bottom(call, lambda x: apply(ops.Conv(windows, groups), x, *blobs))


def _convolution(call: Call) -> list[Node]:
    return _convolve(call, call.params.positive("num_output"), call.params.positive("group"))


def _depthwise(call: Call) -> list[Node]:
    """One group per channel, whatever `group` says."""
    channels = fixed(call.x.shape[call.axis()])
    return _convolve(call, call.params["num_output"] or channels, channels)


def _deconvolution(call: Call) -> list[Node]:
    kernel, strides, dilations, pads = _geometry(call)
    outputs, groups = call.params.positive("num_output"), call.params.positive("group")
    channels = _input_channels(call, outputs, groups)
    if max(dilations) > 1:
        call.step.distrust_runtime("OpenCV's deconvolution has no dilation")
    blobs = _weights_and_bias(call, (channels, outputs // groups, *kernel), outputs)
    op = ops.ConvTranspose(strides, dilations, pads, pads, groups)
    return _for_each_bottom(call, lambda x: apply(op, x, *blobs))


def _inner_product(call: Call) -> Node:
    x, axis, outputs = call.x, call.axis(), call.params.positive("num_output")
    shape = (outputs, fixed(count(x.shape[axis:])))
    is_transposed = call.params["transpose"]
    weights, *bias = _weights_and_bias(call, shape[::-1] if is_transposed else shape, outputs)
    if is_transposed:
        call.step.distrust_runtime("OpenCV ignores transpose")
        weights = compose.transpose(weights, (1, 0))
    product = compose.linear(compose.flatten(x, axis), weights, *bias)
    return compose.reshape(product, (*x.shape[:axis], outputs))


def _embed(call: Call) -> Node:
    outputs = call.params.positive("num_output")
    table, *bias = _weights_and_bias(call, (call.params.positive("input_dim"), outputs), outputs)
    rows = compose.take(table, compose.cast(call.x, "int64"), 0)
    return compose.precise(rows + bias[0] if bias else rows, call.x)


def _stated_shape(dims: list[int] | None) -> tuple[int, ...]:
    if dims is None or min(dims, default=1) < 1:
        raise ModelError("it has no shape, or an empty one", "give a shape with sizes of 1 or more")
    return tuple(dims)


def _dummy_data(call: Call) -> list[Node]:
    return [constant(fill(_stated_shape(dims), filler)) for dims, filler in dummy_tops(call.spec)]


_SEVERAL = (1, MANY)
_PLAIN = Rule(_convolution, "convolution_param", _CONVOLUTION, _SEVERAL, _SEVERAL)
_DEPTHWISE = _PLAIN._replace(convert=_depthwise, in_opencv=False)
RULES = {
    "Convolution": _PLAIN,
    "ConvolutionDepthwise": _DEPTHWISE,
    "Deconvolution": _PLAIN._replace(convert=_deconvolution),
    "DepthwiseConvolution": _DEPTHWISE,
    "DummyData": Rule(
        _dummy_data, "dummy_data_param", DUMMY_FIELDS, (0, 0), _SEVERAL, in_opencv=False
    ),
    "Embed": Rule(_embed, "embed_param", {**_OUTPUTS, "input_dim": natural()}, in_opencv=False),
    "InnerProduct": Rule(
        _inner_product,
        "inner_product_param",
        {**_OUTPUTS, "axis": integer(1), "transpose": flag(False)},
    ),
    "Parameter": Rule(
        lambda call: call.blobs(_stated_shape(call.params["shape"])),
        "parameter_param",
        {"shape": SHAPE},
        bottoms=(0, 0),
        in_opencv=False,
    ),
}
