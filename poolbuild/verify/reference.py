"""poolbuild's reference, with quicker kernels for its large steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolbuild.ir import ops, running
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed_shape
from poolbuild.ir.tensors import Array
from poolbuild.verify.kernels import FEW, convolved, kernel, multiplied


def evaluated(node: Node, inputs: Sequence[Array]) -> Array:
    quick = _QUICK.get(node.op.name)
    is_large = quick and any(x.size >= FEW for x in inputs)
    if quick and is_large and all(x.size and x.dtype == np.float32 for x in inputs):
        with np.errstate(all="ignore"):
            return np.asarray(quick(node.op, *inputs))
    return running.evaluated(node, inputs)


def _conv(op: ops.Conv, *inputs: Array) -> Array:
    return convolved(
        "Conv",
        *inputs,
        group=op.groups,
        strides=tuple(window.stride for window in op.windows),
        dilations=tuple(window.dilation for window in op.windows),
        pads=fixed_shape((*(w.pad_begin for w in op.windows), *(w.reach for w in op.windows))),
    )


def _linear(op: ops.Linear, x: Array, weights: Array, *bias: Array) -> Array:
    product = multiplied(x, weights.T)
    if bias:
        product += bias[0]
    return product


_QUICK: dict[str, Callable[..., Any]] = {
    "conv": _conv,
    "erf": lambda op, x: kernel("Erf", x),
    "gelu": lambda op, x: kernel("Gelu", x),
    "linear": _linear,
    "matmul": lambda op, a, b: multiplied(a, b.mT if op.is_second_transposed else b),
}
