"""The ops that have weights. Kernels are stored with their spatial axes first."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, count, fixed, mismatch
from poolbuild.ir.windows import Window, unit
from poolbuild.readers.mmdnn.geometry import resolve, transposed_pads
from poolbuild.readers.mmdnn.operators.rule import (
    WINDOW,
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

_CONVOLUTION = (*WINDOW, "group", "use_bias", "isDeconvolution")


def _input_and_kernel(call: Call) -> tuple[Node, tuple[int, ...], tuple[int, ...]]:
    """The input, channels first, the kernel's sizes, and the two channel counts after them."""
    stated = tuple(call.ints("kernel_shape"))
    # TensorFlow's transposed convolution takes its output size first.
    x = channels_first(widened(call.inputs[-1], min(len(stated), 5)))
    if x.rank < 3 or len(stated) != x.rank or min(stated) < 1:
        raise mismatch(f"kernel_shape {list(stated[:8])} doesn't suit {list(call.x.shape)}")
    return x, stated[:-2], stated[-2:]


def _windows(call: Call, x: Node, kernel: tuple[int, ...]) -> tuple[Window, ...]:
    axes = call.window_axes(x, kernel)
    return tuple(resolve(axis, size, []) for axis, size in zip(axes, x.shape[2:], strict=True))


def _with_bias(call: Call, outputs: int, **shapes: Shape) -> list[Node]:
    bias = {"bias": (outputs,)} if call.has_weights("bias", "use_bias") else {}
    return call.arrays(**shapes, **bias)


def _kernel_last(weights: Node) -> Node:
    """From [*kernel, a, b] to [b, a, *kernel]."""
    rank = weights.rank
    return compose.transpose(weights, (rank - 1, rank - 2, *range(rank - 2)))


def _groups(call: Call, channels: int, outputs: int) -> int:
    groups = call.get("group", int, 1)
    if groups < 1 or channels % groups or outputs % groups:
        raise mismatch(f"{groups} groups don't divide {channels} channels and {outputs} outputs")
    return groups


def _recorded_channels(call: Call) -> int | None:
    return call.recorded.output[-1] if call.recorded.output else None


def _conv(call: Call) -> Node:
    x, kernel, (_, outputs) = _input_and_kernel(call)
    channels = fixed(x.shape[1])
    groups = _groups(call, channels, outputs)
    op = ops.Conv(_windows(call, x, kernel), groups)
    weights, *bias = _with_bias(call, outputs, weights=(*kernel, channels // groups, outputs))
    return channels_last(apply(op, x, _kernel_last(weights), *bias))


def _depthwise(call: Call, x: Node, weights: Node, *bias: Node) -> Node:
    kernel = tuple(map(fixed, weights.shape[:-2]))
    op = ops.Conv(_windows(call, x, kernel), fixed(x.shape[1]))
    return apply(op, x, _kernel_last(compose.reshape(weights, (*kernel, 1, -1))), *bias)


def _depthwise_conv(call: Call) -> Node:
    x, kernel, (_, multiplier) = _input_and_kernel(call)
    channels = fixed(x.shape[1])
    outputs = _recorded_channels(call) or channels * multiplier
    arrays = _with_bias(call, outputs, weights=(*kernel, channels, outputs // channels))
    return channels_last(_depthwise(call, x, *arrays))


def _separable_conv(call: Call) -> Node:
    x, kernel, (_, outputs) = _input_and_kernel(call)
    # Only the weights know the depth multiplier.
    stored = call.weights.peek(call.node).get("depthwise_filter")
    multiplier = stored.shape[-1] if stored is not None and stored.ndim else 1
    depthwise, pointwise, *bias = _with_bias(
        call,
        outputs,
        depthwise_filter=(*kernel, x.shape[1], multiplier),
        pointwise_filter=(*[1] * len(kernel), x.shape[1] * multiplier, outputs),
    )
    x = _depthwise(call, x, depthwise)
    op = ops.Conv(tuple(map(unit, x.shape[2:])))
    return channels_last(apply(op, x, _kernel_last(pointwise), *bias))


def _conv_transpose(call: Call) -> Node:
    x, kernel, counts = _input_and_kernel(call)
    channels = fixed(x.shape[1])
    # Keras's inputs and outputs are stated in one order, and Caffe's in the other.
    outputs = _recorded_channels(call) or counts[counts[0] == channels]
    groups = _groups(call, channels, outputs)
    axes = call.window_axes(x, kernel)
    begins, ends = zip(*map(transposed_pads, axes), strict=True)
    strides, dilations = zip(*((axis.stride, axis.dilation) for axis in axes), strict=True)
    op = ops.ConvTranspose(strides, dilations, begins, ends, groups)
    weights, *bias = _with_bias(call, outputs, weights=(*kernel, outputs // groups, channels))
    return channels_last(apply(op, x, _kernel_last(weights), *bias))


def _fully_connected(call: Call) -> Node:
    units, before, after = call.get("units", int), call.recorded.inputs[0], call.recorded.output
    # Keras applies it along the last axis. The other frameworks flatten first.
    keeps_axes = before and after and before[1:-1] == after[1:-1] and len(after) == call.x.rank
    x = call.x if keeps_axes else compose.flatten(call.x, 1)
    weights, *bias = _with_bias(call, units, weights=(x.shape[-1], units))
    return compose.linear(x, compose.transpose(weights, (1, 0)), *bias)


def _per_channel(call: Call, epsilon: float, statistics: tuple[str, ...], **optional: str) -> Node:
    """Normalise by the named mean and variance, if any, then scale and shift.

    `optional` maps the arrays "scale" and "bias" to the attributes that say whether they exist.
    """
    axis = call.axis(call.get("axis", int, -1))
    if call.x.rank < 2 or axis == 0:
        raise mismatch(f"axis {axis} of {list(call.x.shape)} holds no channels")
    x = compose.move_axis(call.x, axis, 1)
    names = [
        *statistics,
        *(name for name, flag in optional.items() if call.has_weights(name, flag)),
    ]
    names = names or ["scale"]
    arrays = dict(zip(names, call.arrays(**dict.fromkeys(names, x.shape[1:2])), strict=True))
    scale, shift = (
        arrays.get(name) or compose.expand(compose.floats(neutral), x.shape[1:2])
        for name, neutral in (("scale", 1), ("bias", 0))
    )
    op = ops.BatchNorm(epsilon) if statistics else ops.ScaleShift()
    return compose.move_axis(
        apply(op, x, scale, shift, *map(arrays.__getitem__, statistics)), 1, axis
    )


def _batch_norm(call: Call) -> Node:
    return _per_channel(
        call, call.get("epsilon", float), ("mean", "var"), scale="scale", bias="bias"
    )


def _scale(call: Call) -> Node:
    """`gamma` and `beta` are only what Caffe's fillers started from."""
    stored = call.weights.peek(call.node)
    statistics = ("scale_mean", "scale_var") if "scale_mean" in stored else ()
    return _per_channel(call, 0, statistics, scale="use_scale", bias="use_bias")


def _prelu(call: Call) -> Node:
    x, stored = channels_first(call.x), call.weights.peek(call.node).get("gamma")
    channels = x.shape[1:2]
    (slopes,) = call.arrays(gamma=channels if stored is None else stored.shape)
    if count(slopes.shape[:-1]) == 1:
        slopes = compose.expand(compose.reshape(slopes, (-1,)), channels)
        return channels_last(apply(ops.PRelu(), x, slopes))
    return compose.unary("relu", call.x) + compose.binary("min", call.x, 0) * slopes


_SCALE = Rule(
    _scale, ("axis", "scale", "bias", "use_scale", "use_bias", "gamma", "beta", "epsilon")
)
RULES = {
    "Affine": _SCALE,
    "BatchNorm": Rule(
        _batch_norm,
        ("axis", "epsilon", "scale", "bias", "use_bias", "momentum", "use_global_stats"),
    ),
    "Conv": Rule(_conv, _CONVOLUTION),
    "ConvTranspose": Rule(_conv_transpose, _CONVOLUTION, inputs=(1, 2)),
    "DepthwiseConv": Rule(_depthwise_conv, _CONVOLUTION),
    "FullyConnected": Rule(_fully_connected, ("units", "use_bias", "in_features")),
    "PRelu": Rule(_prelu, ("gamma",)),
    "Scale": _SCALE,
    "SeparableConv": Rule(_separable_conv, (*WINDOW, "use_bias")),
}
