"""Products of 8-bit integers, from which dynamically quantised models are built.

They are read as products of floats, which are exact while the sums stay below 2^24.
`passes/quantize/merging.py` then finds the layer that each is a part of.
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.sizes import count, mismatch
from poolbuild.readers.common.levels import dequantize
from poolbuild.readers.onnx.ops.convolution import conv, matmul
from poolbuild.readers.onnx.ops.recurrent import recurrent
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, Floats, Ints, Strings, reads


def _steps(x: Node, zero_point: Node | None, axis: int) -> Node:
    """How far each level is from zero."""
    if x.dtype not in ("int8", "uint8"):
        raise mismatch(f"it takes 8-bit integers, and is given {x.dtype}")
    if zero_point and zero_point.rank > 1 and count(zero_point.shape) != 1:
        return compose.cast(x, "float32") - compose.cast(zero_point, "float32")
    return dequantize(x, compose.floats(1), zero_point, axis=axis)


def _product(call: Call, a: Node, b: Node, a_zero: Node | None, b_zero: Node | None) -> Node:
    return matmul(call, _steps(a, a_zero, -2), _steps(b, b_zero, -1))


@reads("MatMulInteger", since=10)
def matmul_integer(
    call: Call, a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    return compose.precise(compose.cast(_product(call, a, b, a_zero, b_zero), "int32"))


@reads("ConvInteger", since=10)
def conv_integer(
    call: Call,
    x: Node,
    w: Node,
    x_zero: Node | None = None,
    w_zero: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    sums = conv(
        call,
        _steps(x, x_zero, 1),
        _steps(w, w_zero, 0),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return compose.precise(compose.cast(sums, "int32"))


@reads(f"{MICROSOFT}MatMulIntegerToFloat", since=1)
def matmul_integer_to_float(
    call: Call,
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    y = compose.precise(_product(call, a, b, a_zero, b_zero) * (a_scale * b_scale))
    return y + bias if bias else y


@reads(f"{MICROSOFT}DynamicQuantizeMatMul", since=1)
def dynamic_quantize_matmul(
    call: Call,
    x: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    a, a_scale, a_zero = compose.picks(apply(ops.DynamicQuantize(), x))
    return matmul_integer_to_float(call, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@reads(f"{MICROSOFT}DynamicQuantizeLSTM", since=1)
def dynamic_quantize_lstm(
    call: Call,
    x: Node,
    w: Node,
    r: Node,
    biases: Node | None = None,
    lengths: Node | None = None,
    hidden: Node | None = None,
    memory: Node | None = None,
    peepholes: Node | None = None,
    w_scale: Node | None = None,
    w_zero: Node | None = None,
    r_scale: Node | None = None,
    r_zero: Node | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
) -> list[Node]:
    """Its weights keep their levels. Unlike the source, it doesn't round its states each step."""
    return recurrent(
        call._replace(op_type="LSTM"),
        x,
        _gate_weights(w, w_scale, w_zero),
        _gate_weights(r, r_scale, r_zero),
        biases,
        lengths,
        hidden,
        memory,
        peepholes,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )


def _gate_weights(levels: Node, scale: Node | None, zero_point: Node | None) -> Node:
    """From [directions, inputs, gates], with scales for each direction, and perhaps each gate."""
    if not (scale and zero_point) or levels.rank != 3:
        raise mismatch("its weights lack an axis, a scale or a zero point")
    ways, inputs, gates = levels.shape
    rows = compose.reshape(compose.transpose(levels, (0, 2, 1)), (ways * gates, inputs))
    scale, zero_point = (
        compose.reshape(compose.expand(compose.reshape(x, (ways, -1)), (ways, gates)), (-1,))
        for x in (scale, zero_point)
    )
    weights = compose.reshape(dequantize(rows, scale, zero_point, axis=0), (ways, gates, inputs))
    return node_of(replace(weights.quantized, is_dynamic=True)) if weights.quantized else weights
