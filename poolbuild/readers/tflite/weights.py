"""A layer's weights and bias, as its kernel understands them."""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, node_of
from poolbuild.ir.sizes import count, mismatch
from poolbuild.ir.tensors import Array
from poolbuild.readers.tflite.registry import Call
from poolbuild.readers.tflite.scales import wide_scale


def weights_of(call: Call, weights: Node, position: int = 1, data: int = 0) -> Node:
    """Given floats and levels, a kernel quantises the floats as it runs."""
    values = weights.quantized
    if not values or not call.scales(position) or call.input(data).type != "float32":
        return weights
    if call.input(position).type == "uint8":
        # Early converters stored signed levels under this type, and the kernels read them so.
        signed = values.array.view(np.int8)
        values = ops.Quantized(signed, values.scale, np.zeros(values.scale.shape, np.int8))
    return node_of(replace(values, is_dynamic=True))


def bias_of(call: Call, bias: Node | None, data: int = 0) -> Node | None:
    """An integer kernel adds its bias to sums of products, so it has the scale of those."""
    if bias is None or bias.shape == (0,):
        return None
    bias = compose.reshape(bias, (count(bias.shape),))
    if bias.kind == "float":
        return bias
    given, weights = call.scales(data), call.scales(1)
    if not (given and given.pair and weights):
        raise mismatch("its bias is of integers, and its input or its weights have no scale")
    return in_steps(bias, weights.scale.reshape(-1).astype(np.float64) * given.pair[0])


def on_its_own_scale(call: Call, x: Node, position: int) -> Node:
    return x if x.kind == "float" else in_steps(x, wide_scale(call.input(position)))


def in_steps(levels: Node, steps: Array) -> Node:
    if levels.shape != steps.shape and steps.size != 1:
        raise mismatch(f"a bias of {list(levels.shape)} doesn't suit {steps.size} scales")
    if levels.is_constant:
        with np.errstate(all="ignore"):
            return compose.floats(levels.value * steps.astype(np.float64))
    return compose.cast(levels, "float32") * compose.floats(steps)
