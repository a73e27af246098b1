"""Convolutions and matrix products."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, fixed, fixed_shape, mismatch
from poolbuild.ir.windows import same_pads
from poolbuild.readers.common.data_sizes import assumed_axis, broadcastable, plainest
from poolbuild.readers.common.parameters import sizes_in
from poolbuild.readers.tflite.images import (
    channels_first,
    channels_last,
    padding_of,
    per_axis,
    windows_of,
    with_struct_options,
)
from poolbuild.readers.tflite.registry import CONVERT_AGAIN, Call, reads
from poolbuild.readers.tflite.weights import bias_of, weights_of

# From the axes of each op's weights to those that ours have.
_WEIGHT_ORDERS = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "Convolution2DTransposeBias": (3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}


def _kernel(call: Call, weights: Node, data: int = 0) -> Node:
    order = _WEIGHT_ORDERS[call.type]
    if weights.rank != len(order) or 0 in weights.shape:
        raise mismatch(f"its weights have the shape {list(weights.shape)}")
    return compose.transpose(weights_of(call, weights, data=data), order)


def _layer(call: Call, op: ops.Op, x: Node, kernel: Node, bias: Node | None) -> Node:
    return channels_last(call.activated(apply(op, x, kernel, *filter(None, [bias]))))


@reads("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def conv(call: Call, x: Node, weights: Node, bias: Node | None = None) -> Node:
    kernel = _kernel(call, weights)
    x = channels_first(x, kernel.rank)
    groups = fixed(x.shape[1]) // fixed(kernel.shape[1])
    op = ops.Conv(windows_of(call, x, fixed_shape(kernel.shape[2:])), groups)
    return _layer(call, op, x, kernel, bias_of(call, bias))


@reads("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed(call: Call, shape: Node, weights: Node, x: Node, bias: Node | None = None) -> Node:
    kernel, sizes = _kernel(call, weights, data=2), sizes_in(shape)
    if len(sizes) != kernel.rank or sizes[-1] != kernel.shape[1]:
        raise mismatch(f"weights of {list(weights.shape)} can't give a result of {list(sizes)}")
    x = channels_first(x, kernel.rank)
    return _transposed(call, x, kernel, bias_of(call, bias, data=2), sizes[1:-1])


@reads("Convolution2DTransposeBias", custom=True)
def transposed_with_bias(call: Call, x: Node, weights: Node, bias: Node) -> Node:
    call, kernel = with_struct_options(call, "stride_w", "stride_h"), _kernel(call, weights)
    x, strides = channels_first(x), per_axis(call, "stride_{}")
    stored = call.output().shape
    if len(stored) == 4 and call.input(0).shape[1:3] == x.shape[2:]:
        # XNNPACK and the GPU go by the size that the file states.
        return _transposed(call, x, kernel, bias, stored[1:3])
    spans = strides if padding_of(call) == "SAME" else kernel.shape[2:]
    sizes = zip(x.shape[2:], strides, spans, strict=True)
    return _transposed(call, x, kernel, bias, tuple((n - 1) * by + span for n, by, span in sizes))


def _transposed(call: Call, x: Node, kernel: Node, bias: Node | None, sizes: Shape) -> Node:
    """It is padded as the convolution from `sizes` back to its input would be."""
    if 0 in x.shape:
        raise mismatch(f"its input is empty: {list(x.shape)}")
    strides = per_axis(call, "stride_{}", x.rank)
    dilations = per_axis(call, "dilation_{}_factor", x.rank, 1)
    unpadded = ops.ConvTranspose(strides, dilations, (), ())
    begins, ends = [], []
    for axis, full in enumerate(unpadded.full_sizes(x.shape, kernel.shape)):
        span = (fixed(kernel.shape[axis + 2]) - 1) * dilations[axis] + 1
        begin, _ = same_pads(sizes[axis], span, strides[axis], extra_at_end=True)
        begins.append(fixed(begin) if padding_of(call) == "SAME" else 0)
        ends.append(fixed(full - sizes[axis] - begins[-1]))
    op = ops.ConvTranspose(strides, dilations, tuple(begins), tuple(ends))
    return _layer(call, op, x, kernel, bias)


@reads("FULLY_CONNECTED")
def fully_connected(call: Call, x: Node, weights: Node, bias: Node | None = None) -> Node:
    if call.option("weights_format"):
        raise UnsupportedError("its weights are shuffled for one kernel", CONVERT_AGAIN)
    if weights.rank != 2:
        raise mismatch(f"its weights have the shape {list(weights.shape)}")
    outputs, terms = weights.shape
    keeps_axes = call.option("keep_num_dims")
    rows = x if keeps_axes or x.shape[-1:] == (terms,) else compose.reshape(x, (-1, terms))
    rows = assumed_axis(rows, -1, terms)
    result = call.activated(compose.linear(rows, weights_of(call, weights), bias_of(call, bias)))
    return result if keeps_axes else compose.reshape(result, (-1, outputs))


@reads("BATCH_MATMUL")
def batch_matmul(call: Call, a: Node, b: Node) -> Node:
    if min(a.rank, b.rank) < 2:
        raise mismatch(f"tensors of {list(a.shape)} and {list(b.shape)} can't be multiplied")
    a = compose.swap_last_axes(a) if call.option("adj_x") else a
    is_turned = call.option("adj_y")
    if b.is_constant and set(b.shape[:-2]) <= {1}:
        matrix = compose.reshape(weights_of(call, b), b.shape[-2:])
        product = compose.linear(a, matrix if is_turned else compose.transpose(matrix, (1, 0)))
        return compose.with_rank(product, max(a.rank, b.rank))
    b = compose.swap_last_axes(b) if is_turned else b
    terms = plainest([a.shape[-1], b.shape[-2]])
    a, b = broadcastable(call, assumed_axis(a, -1, terms), assumed_axis(b, -2, terms), kept=2)
    return apply(ops.MatMul(), a, b)
