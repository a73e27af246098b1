"""Emitters of convolutions and fully connected layers.

LiteRT's GPU back ends see int8 weights behind a DEQUANTIZE as computed at run time, and get some
forms wrong with such weights. Precision is chosen after lowering, so those are avoided here.
"""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.tflite_schema import SAME, VALID
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import (
    Size,
    Symbolic,
    count,
    fixed,
    fixed_shape,
    is_flexible,
    largest,
    smallest,
)
from poolbuild.ir.windows import Window, same_pads, unit
from poolbuild.writers.op_table import has_constant_weights
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters.layers import window_options
from poolbuild.writers.tflite.emitters.table import LITERT, ONERT
from poolbuild.writers.tflite.passes.fusion import fused_activation
from poolbuild.writers.tflite.passes.kernel_weights import reads_levels
from poolbuild.writers.tflite.weights import bias_of, kernel_rows_of, weights_of

# Kernels keep strides, dilations and pads in 16 bits, and onert lets them wrap around.
_LARGEST_STEP = 2**15 - 1


def is_2d(node: Node, op: ops.Conv) -> bool:
    steps = (n for w in op.windows for n in (w.stride, w.dilation, largest(w.pad_begin)))
    return len(op.windows) == 2 and max(steps) <= _LARGEST_STEP


def _is_depthwise(node: Node, op: ops.Conv) -> bool:
    return is_2d(node, op) and op.groups > 1 and node.inputs[1].shape[1] == 1


def _has_stored_kernel(node: Node) -> bool:
    weights = node.inputs[1]
    return weights.is_constant and (not weights.quantized or reads_levels(node))


def _options(node: Node, windows: tuple[Window, ...]) -> dict[str, int]:
    height, width = windows
    return {
        **window_options(windows),
        "fused_activation_function": fused_activation(node),
        "dilation_w_factor": width.dilation,
        "dilation_h_factor": height.dilation,
    }


def _depthwise(out: TfliteBuilder, node: Node, op: ops.Conv, x: int, multiplier: int) -> None:
    inputs = x, weights_of(out, node, 1, (1, 2, 3, 0), outputs_axis=3), bias_of(out, node)
    options = schema.DepthwiseConv2DOptions(
        **_options(node, op.windows), depth_multiplier=multiplier
    )
    out.add("DEPTHWISE_CONV_2D", inputs, out.result(node), options)


@ONERT.emits(ops.Conv, when=_is_depthwise)
def depthwise_conv(out: TfliteBuilder, node: Node, op: ops.Conv) -> None:
    _depthwise(out, node, op, out[node.inputs[0]], fixed(node.shape[-1]) // op.groups)


@LITERT.emits(ops.Conv, when=_is_depthwise)
def depthwise_conv_for_gpus(out: TfliteBuilder, node: Node, op: ops.Conv) -> None:
    """With a multiplier, the GPU misorders a 1x1 kernel, and crashes on a computed one."""
    x, depth = node.inputs[0], fixed(node.shape[-1])
    multiplier, is_pointwise = depth // op.groups, node.inputs[1].shape[2:] == (1, 1)
    if multiplier == 1 or (_has_stored_kernel(node) and not is_pointwise):
        depthwise_conv(out, node, op)
        return
    inputs = out[x], out.literal(np.arange(depth) // multiplier)
    repeated = out.like("repeated", x.type._replace(shape=(*x.shape[:3], depth)))
    out.add("GATHER", inputs, repeated, schema.GatherOptions(axis=3))
    _depthwise(out, node, op, repeated, multiplier=1)


def _is_litert_conv(node: Node, op: ops.Conv) -> bool:
    return is_2d(node, op) and (op.groups == 1 or has_constant_weights(node))


@LITERT.emits(ops.Conv, when=_is_litert_conv)
# onert takes groups without complaint, and gives wrong values.
@ONERT.emits(ops.Conv, when=lambda node, op: is_2d(node, op) and op.groups == 1)
def conv(out: TfliteBuilder, node: Node, op: ops.Conv) -> None:
    if op.groups > 1 and not _has_stored_kernel(node):
        conv_for_each_group(out, node, op)
        return
    inputs = out[node.inputs[0]], weights_of(out, node, 1, (0, 2, 3, 1)), bias_of(out, node)
    options = schema.Conv2DOptions(**_options(node, op.windows))
    out.add("CONV_2D", inputs, out.result(node), options)


def _quantizes_its_input(node: Node) -> bool:
    return not node.grid and reads_levels(node)


def conv_for_each_group(out: TfliteBuilder, node: Node, op: ops.Conv) -> None:
    """The GPU ignores the groups of a convolution whose kernel is computed."""
    x, weights, *bias = node.inputs
    width, depth = fixed(weights.shape[1]), fixed(weights.shape[0]) // op.groups
    biases = bias[0].value if bias else np.zeros(depth * op.groups)
    narrow, parts = (*x.shape[:3], width), []
    for group in range(op.groups):
        rows = range(group * depth, (group + 1) * depth)
        bounds = [0, 0, 0, group * width], [0, 0, 0, (group + 1) * width], [1, 1, 1, 1]
        channels = out.add(
            "STRIDED_SLICE",
            (out[x], *map(out.literal, bounds)),
            out.inner("group", narrow, "float32"),
            schema.StridedSliceOptions(end_mask=0b0111),
        )
        inputs = channels, kernel_rows_of(out, node, rows), out.literal(biases[rows], "float32")
        part = out.inner("part", (*node.shape[:3], depth), "float32")
        options = schema.Conv2DOptions(**_options(node, op.windows))
        parts.append(out.add("CONV_2D", inputs, part, options))
    out.add("CONCATENATION", parts, out.result(node), schema.ConcatenationOptions(axis=3))


def _transposed_padding(node: Node, op: ops.ConvTranspose) -> int | None:
    if len(op.strides) != 2 or op.groups > 1 or max(op.dilations) > 1:
        return None
    if not any(op.pads_begin + op.pads_end):
        return VALID
    shape, kernel = node.inputs[0].shape, fixed_shape(node.inputs[1].shape[2:])
    sizes = shape[1:3] if isinstance(node.op, ops.ChannelsLast) else shape[2:]
    axes = zip(sizes, kernel, op.strides, op.pads_begin, op.pads_end, strict=True)
    return SAME if all(is_transposed_same(*axis) for axis in axes) else None


def is_transposed_same(size: Size, kernel: int, stride: int, begin: int, end: int) -> bool:
    spare = kernel - stride
    if spare < 0 or (begin, end) != (spare // 2, spare - spare // 2):
        return False
    # The GPU pads as for a plain convolution of the input, which depends on the input's size.
    on_gpu, _ = same_pads(size, kernel, stride, extra_at_end=True)
    return smallest(on_gpu) == largest(on_gpu) == begin


def _transposed_shape(out: TfliteBuilder, node: Node, op: ops.ConvTranspose) -> int:
    """The op is told its result's shape. A flexible one is a multiple of the input's, plus some."""
    if not is_flexible(node.shape):
        return out.literal(node.shape)
    x, factors = node.inputs[0], (1, *op.strides, 0)
    extras = [full - size * by for full, size, by in zip(node.shape, x.shape, factors, strict=True)]
    scaled, shape = (out.inner("shape", (4,), "int32") for _ in range(2))
    out.add("MUL", (out.shape_of(x), out.literal(factors)), scaled, schema.MulOptions())
    return out.add("ADD", (scaled, out.literal(extras)), shape, schema.AddOptions())


@LITERT.emits(ops.ConvTranspose, when=lambda node, op: _transposed_padding(node, op) is not None)
def transposed_conv(out: TfliteBuilder, node: Node, op: ops.ConvTranspose) -> None:
    weights = weights_of(out, node, 1, (1, 2, 3, 0))
    inputs = (
        _transposed_shape(out, node, op),
        weights,
        out[node.inputs[0]],
        bias_of(out, node),
    )
    options = schema.TransposeConvOptions(
        padding=_transposed_padding(node, op),
        stride_w=op.strides[1],
        stride_h=op.strides[0],
    )
    out.add("TRANSPOSE_CONV", inputs, out.result(node), options)


@LITERT.emits(ops.Linear, when=lambda node, op: node.rank <= 4)
@ONERT.emits(ops.Linear, when=lambda node, op: node.rank == 2)
def linear(out: TfliteBuilder, node: Node, op: ops.Linear) -> None:
    if not _has_stored_kernel(node) or _has_integer_channels(node):
        linear_as_conv(out, node)
        return
    inputs = out[node.inputs[0]], weights_of(out, node, 1), bias_of(out, node)
    options = schema.FullyConnectedOptions(
        fused_activation_function=fused_activation(node),
        keep_num_dims=node.rank > 2 or None,
        asymmetric_quantize_inputs=_quantizes_its_input(node) or None,
    )
    out.add("FULLY_CONNECTED", inputs, out.result(node), options)


def _has_integer_channels(node: Node) -> bool:
    """Whether it runs on integers, with weights that have a scale for each output channel."""
    return node.grid is not None and node.grid.dtype == "int8"


def linear_as_conv(out: TfliteBuilder, node: Node) -> None:
    """The GPU fails to load a FULLY_CONNECTED whose weights are dequantised from int8.

    And one on integers, with a scale for each channel, takes the whole model off XNNPACK in older
    runtimes, such as that of MediaPipe 0.10.14.
    """
    (*leading, width), depth = node.inputs[0].shape, node.shape[-1]
    rows = count(leading)
    image, mixed = ((1, 1, rows, channels) for channels in (width, depth))
    x = out.like("rows", node.inputs[0].type._replace(shape=image))
    inputs: tuple[int, ...] = (
        out.reshape(out[node.inputs[0]], image, x),
        kernel_rows_of(out, node, range(fixed(depth))),
        bias_of(out, node),
    )
    options = schema.Conv2DOptions(**_options(node, (unit(1), unit(rows))))
    y = out.add("CONV_2D", inputs, out.like("product", node.type._replace(shape=mixed)), options)
    if sum(isinstance(size, Symbolic) for size in leading) < 2:
        out.reshape(y, node.shape, out.result(node))
        return
    # The input's shape, with the layer's depth in place of its last size.
    change = [0] * len(leading) + [depth - width]
    shape = out.inner("shape", (node.rank,), "int32")
    inputs = out.shape_of(node.inputs[0]), out.literal(change)
    out.add("RESHAPE", (y, out.add("ADD", inputs, shape, schema.AddOptions())), out.result(node))
