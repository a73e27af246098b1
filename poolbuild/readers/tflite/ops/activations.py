"""Activations and norms, and the ops that only change how numbers are stored."""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import axis_of, count, mismatch
from poolbuild.readers.common.arithmetic import log_softmax, sloped
from poolbuild.readers.tflite.images import channels_first, channels_last
from poolbuild.readers.tflite.registry import Call, clipped, reads
from poolbuild.readers.tflite.scales import wide_scale
from poolbuild.readers.tflite.weights import on_its_own_scale

_BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_FUNCTIONS = {"LOGISTIC": "sigmoid", "TANH": "tanh", "HARD_SWISH": "hard_swish"}
# What LiteRT divides by in place of a shorter length.
_LEAST_LENGTH = 1e-6


@reads("QUANTIZE", "DEQUANTIZE")
def stored_anew(call: Call, x: Node) -> Node:
    """The types of its two tensors say it all. No other op has results in steps of int32."""
    x, steps = on_its_own_scale(call, x, 0), wide_scale(call.output())
    if call.output().type != "int32" or steps.size != 1:
        return x
    levels = compose.unary("round", x / compose.floats(steps[0]))
    return compose.precise(compose.cast(levels, "int32"), x)


@reads("DENSIFY", reading="integers")
def densify(call: Call, x: Node) -> Node:
    """Sparse weights are made dense as they are loaded."""
    return x


@reads("FAKE_QUANT")
def fake_quant(call: Call, x: Node) -> Node:
    low, high, bits = (call.option(name) for name in ("min", "max", "num_bits"))
    if not (-math.inf < low < high < math.inf and 1 <= bits <= 16):
        raise mismatch(f"it rounds to {bits} bits from {low} to {high}")
    first, last = int(call.option("narrow_range")), (1 << bits) - 1
    step = (high - low) / max(last - first, 1)
    # The range is moved so that zero is a level.
    zero = int(np.clip(math.floor(first - low / step + 0.5), first, last))
    levels = compose.clip(x / step + zero, first, last)
    return compose.precise((compose.unary("floor", levels + 0.5) - zero) * step, x)


@reads(*_BOUNDS)
def rectified(call: Call, x: Node) -> Node:
    return clipped(x, *_BOUNDS[call.type])


@reads(*_FUNCTIONS)
def function(call: Call, x: Node) -> Node:
    return compose.unary(_FUNCTIONS[call.type], x)


@reads("GELU")
def gelu(call: Call, x: Node) -> Node:
    return compose.unary("gelu_tanh" if call.option("approximate") else "gelu", x)


@reads("ELU")
def elu(call: Call, x: Node) -> Node:
    return apply(ops.Elu(1.0), x)


@reads("LEAKY_RELU")
def leaky_relu(call: Call, x: Node) -> Node:
    return apply(ops.LeakyRelu(float(call.option("alpha"))), x)


@reads("PRELU")
def prelu(call: Call, x: Node, slope: Node) -> Node:
    is_per_channel = slope.shape[-1:] == x.shape[-1:] == (count(slope.shape),)
    if not is_per_channel or x.rank < max(3, slope.rank):
        return sloped(x, slope)
    return channels_last(sloped(channels_first(x, x.rank), compose.on_channels(slope, x.rank)))


@reads("SOFTMAX")
def softmax(call: Call, x: Node) -> Node:
    beta = call.option("beta")
    return apply(ops.Softmax(axis_of(-1, x.rank)), x if beta == 1 else x * beta)


@reads("LOG_SOFTMAX")
def log_of_softmax(call: Call, x: Node) -> Node:
    return log_softmax(x, axis_of(-1, x.rank))


@reads("L2_NORMALIZATION")
def unit_length(call: Call, x: Node) -> Node:
    length = compose.lp_norm(x, 2, [axis_of(-1, x.rank)])
    return call.activated(x / compose.binary("max", length, _LEAST_LENGTH))


@reads("LOCAL_RESPONSE_NORMALIZATION")
def local_response(call: Call, x: Node) -> Node:
    radius, bias, alpha, beta = map(call.option, ("radius", "bias", "alpha", "beta"))
    if radius < 0:
        raise mismatch(f"its radius is {radius}")
    size = 2 * radius + 1
    op = ops.Lrn(size, float(alpha * size), float(beta), float(bias))
    return channels_last(apply(op, channels_first(x)))
