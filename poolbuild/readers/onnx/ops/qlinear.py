"""The QLinear ops, ONNX's and onnxruntime's. Each dequantises, computes, and quantises again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import mismatch
from poolbuild.readers import pool_layers
from poolbuild.readers.common.levels import dequantize, quantize
from poolbuild.readers.onnx.ops.activations import softmax, softmax_of_rows
from poolbuild.readers.onnx.ops.arithmetic import where_
from poolbuild.readers.onnx.ops.convolution import conv, gemm, matmul
from poolbuild.readers.onnx.ops.fused import embed_layer_norm
from poolbuild.readers.onnx.ops.movement import concat
from poolbuild.readers.onnx.ops.pooling import average_pool, max_pool
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, Ints, given, reads


def _result(y: Node, scale: Node | None, zero_point: Node | None, like: Node) -> Node:
    return quantize(y, given(scale), zero_point, dtype=like.dtype)


def _on_channels_first(x: Node, channels_last: int, layer: Callable[[Node], Node]) -> Node:
    if not channels_last:
        return layer(x)
    pool_layers.spatial_axes(x)
    return compose.move_axis(layer(compose.move_axis(x, x.rank - 1, 1)), 1, x.rank - 1)


def _bias(levels: Node | None, x_scale: Node, w_scale: Node) -> Node | None:
    """A bias counts in the steps of the products that it is added to."""
    return levels and compose.cast(levels, "float32") * (x_scale * w_scale)


@reads("QLinearConv", since=10)
@reads(f"{MICROSOFT}QLinearConv", since=1)
def qlinear_conv(
    call: Call,
    x: Node,
    x_scale: Node,
    x_zero: Node,
    w: Node,
    w_scale: Node,
    w_zero: Node,
    y_scale: Node,
    y_zero: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: Flag = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    def layer(values: Node) -> Node:
        return conv(
            call,
            values,
            dequantize(w, w_scale, w_zero, axis=0),
            _bias(bias, x_scale, w_scale),
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    y = _on_channels_first(dequantize(x, x_scale, x_zero), channels_last, layer)
    return quantize(y, y_scale, y_zero)


@reads("QLinearMatMul", since=10)
def qlinear_matmul(
    call: Call,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    y_scale: Node,
    y_zero: Node,
) -> Node:
    rows, columns = dequantize(a, a_scale, a_zero, axis=-2), dequantize(b, b_scale, b_zero, axis=-1)
    return quantize(matmul(call, rows, columns), y_scale, y_zero, axis=-2)


@reads(f"{MICROSOFT}QGemm", since=1)
def qgemm(
    call: Call,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    c: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    x, weights = (
        dequantize(a, a_scale, a_zero),
        dequantize(b, b_scale, b_zero, axis=1 - bool(transB)),
    )
    bias = _bias(c, a_scale, b_scale)
    y = gemm(call, x, weights, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _result(y, y_scale, y_zero, a) if y_scale else y


@reads(f"{MICROSOFT}QLinearAdd", f"{MICROSOFT}QLinearMul", since=1)
def qlinear_arithmetic(
    call: Call,
    a: Node,
    a_scale: Node,
    a_zero: Node | None = None,
    b: Node | None = None,
    b_scale: Node | None = None,
    b_zero: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
) -> Node:
    operands = dequantize(a, a_scale, a_zero), dequantize(given(b), given(b_scale), b_zero)
    function = call.op_type.removeprefix("QLinear").lower()
    return _result(compose.binary(function, *operands), y_scale, y_zero, a)


@reads(f"{MICROSOFT}QLinearSigmoid", since=1)
def qlinear_sigmoid(
    call: Call,
    x: Node,
    x_scale: Node,
    x_zero: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
) -> Node:
    return _result(compose.unary("sigmoid", dequantize(x, x_scale, x_zero)), y_scale, y_zero, x)


@reads(f"{MICROSOFT}QLinearLeakyRelu", since=1)
def qlinear_leaky_relu(
    call: Call,
    x: Node,
    x_scale: Node,
    x_zero: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
    *,
    alpha: float = 0.01,
) -> Node:
    y = apply(ops.LeakyRelu(alpha), dequantize(x, x_scale, x_zero))
    return _result(y, y_scale, y_zero, x)


@reads(f"{MICROSOFT}QLinearSoftmax", since=1)
def qlinear_softmax(
    call: Call,
    x: Node,
    x_scale: Node,
    x_zero: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
    *,
    axis: int = -1,
    opset: int,
) -> Node:
    handler = softmax if opset >= 13 else softmax_of_rows
    y = handler(call._replace(op_type="Softmax"), dequantize(x, x_scale, x_zero), axis=axis)
    return _result(y, y_scale, y_zero, x)


@reads(f"{MICROSOFT}QLinearAveragePool", since=1)
def qlinear_average_pool(
    call: Call,
    x: Node,
    x_scale: Node,
    x_zero: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Flag = 0,
    count_include_pad: Flag = 0,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    def layer(values: Node) -> Node:
        pooled = average_pool(
            call,
            values,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )
        op = pooled.op
        if count_include_pad and isinstance(op, ops.Pool) and any(w.overhang for w in op.windows):
            raise UnsupportedError(
                "its last window passes the padding, which QLinearAveragePool leaves undefined",
                "quantise the model in the QDQ format",
            )
        return pooled

    y = _on_channels_first(dequantize(x, x_scale, x_zero), channels_last, layer)
    return _result(y, y_scale, y_zero, x)


@reads(f"{MICROSOFT}QLinearGlobalAveragePool", since=1)
def qlinear_global_average_pool(
    call: Call,
    x: Node,
    x_scale: Node,
    x_zero: Node,
    y_scale: Node,
    y_zero: Node,
    *,
    channels_last: Flag = 0,
) -> Node:
    def layer(values: Node) -> Node:
        return pool_layers.add_global_pool(call.step, values, "average", call.declared)

    y = _on_channels_first(dequantize(x, x_scale, x_zero), channels_last, layer)
    return quantize(y, y_scale, y_zero)


@reads(f"{MICROSOFT}QLinearConcat", since=1)
def qlinear_concat(call: Call, y_scale: Node, y_zero: Node, *triples: Node, axis: int) -> Node:
    if not triples or len(triples) % 3:
        raise mismatch("each of its tensors must come with a scale and a zero point")
    parts = [dequantize(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize(concat(call, *parts, axis=axis), y_scale, y_zero)


@reads(f"{MICROSOFT}QLinearWhere", since=1)
def qlinear_where(
    call: Call,
    condition: Node,
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    y_scale: Node,
    y_zero: Node,
) -> Node:
    y = where_(call, condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return quantize(y, y_scale, y_zero)


@reads(f"{MICROSOFT}NhwcMaxPool", since=1)
def channels_last_max_pool(
    call: Call,
    x: Node,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    """It takes levels, and needs no scale."""
    settings: dict[str, Any] = call.declared
    return _on_channels_first(x, 1, lambda levels: max_pool(call, levels, **settings)[0])


@reads(f"{MICROSOFT}QEmbedLayerNormalization", since=1)
def quantized_embed_layer_norm(
    call: Call,
    ids: Node,
    segments: Node | None = None,
    words: Node | None = None,
    places: Node | None = None,
    segment_table: Node | None = None,
    gain: Node | None = None,
    shift: Node | None = None,
    mask: Node | None = None,
    words_scale: Node | None = None,
    places_scale: Node | None = None,
    segments_scale: Node | None = None,
    gain_scale: Node | None = None,
    shift_scale: Node | None = None,
    words_zero: Node | None = None,
    places_zero: Node | None = None,
    segments_zero: Node | None = None,
    gain_zero: Node | None = None,
    shift_zero: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Node]:
    stored = zip(
        (words, places, segment_table, gain, shift),
        (words_scale, places_scale, segments_scale, gain_scale, shift_scale),
        (words_zero, places_zero, segments_zero, gain_zero, shift_zero),
        strict=True,
    )
    values = [x and dequantize(x, given(scale), zero_point) for x, scale, zero_point in stored]
    return embed_layer_norm(call, ids, segments, *[*values, mask], epsilon=epsilon)[:2]
