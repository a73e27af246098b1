"""Computing narrow integers in wide ones, and wrapping them around by hand.

Before: y = a + b              (uint8)
After:  y = (a + b) % 256      (int64, which most targets hold in 32 bits)

Runtimes have few kernels for 8-bit and 16-bit integers, and those tend to saturate, not wrap.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, apply, constant, sizes_node
from poolbuild.ir.tensors import KINDS, NARROW_INTEGERS, DType, TensorType, tuple_of
from poolbuild.passes.lower.capabilities import Capabilities


def widen_integers(graph: Graph, target: Capabilities) -> Graph:
    kept = ("int32", "int64") if target.integers == "source" else ("int64", "long")

    def wide(dtype: DType) -> DType:
        return "int64" if KINDS[dtype] == "int" and dtype not in kept else dtype

    def build(node: Node, inputs: tuple[Node, ...]) -> Node:
        op, dtype = node.op, wide(node.dtype)
        if isinstance(op, ops.Cast):
            result = compose.cast(inputs[0], dtype)
            is_safe = node.dtype not in NARROW_INTEGERS or _fits(node.inputs[0], node.dtype)
            return claimed(result if is_safe else _wrapped(result, node.dtype), node.origin)
        if node.dtype == "tuple":
            parts = (part._replace(dtype=wide(part.dtype)) for part in node.type.parts)
            return Node(op, inputs, tuple_of(*parts), node.origin)
        if dtype == node.dtype:
            return node.with_inputs(inputs)
        if isinstance(op, ops.Constant):
            return constant(op.array.astype(dtype))
        if isinstance(op, ops.Sizes):
            return sizes_node(op.array, dtype)
        if isinstance(op, ops.Scatter) and node.dtype in NARROW_INTEGERS:
            return claimed(_wrapped(apply(op, *inputs), node.dtype), node.origin)
        if node.dtype in NARROW_INTEGERS and op.has("may_overflow"):
            is_large = op.name == "mul" and np.iinfo(node.dtype).bits > 8
            result = _product_in_halves(*inputs) if is_large else apply(op, *inputs)
            return claimed(_wrapped(result, node.dtype), node.origin)
        return Node(op, inputs, TensorType(node.shape, dtype), node.origin)

    nodes = (*(port.node for port in graph.inputs), *graph.nodes)
    return graph.rebuilt(build) if any(wide(x.dtype) != x.dtype for x in nodes) else graph


def _wrapped(x: Node, dtype: DType) -> Node:
    info = np.iinfo(dtype)
    return (x - info.min) % (1 << info.bits) + info.min if info.min else x % (1 << info.bits)


def _product_in_halves(a: Node, b: Node) -> Node:
    """Equal to a * b once wrapped to 16 bits, with no step beyond what a float holds exactly."""
    high, low = b // 256, b % 256
    return a * low % 2**16 + a * high % 256 * 256


def _fits(x: Node, dtype: DType) -> bool:
    """Whether x is known to be within the type's range, as a clipped image is."""
    while isinstance(x.op, ops.Reshape | ops.Transpose) or x.op.name in ("ceil", "floor", "round"):
        x = x.inputs[0]
    if isinstance(x.op, ops.Clip):
        return np.iinfo(dtype).min <= x.op.low <= x.op.high <= np.iinfo(dtype).max
    return np.can_cast(x.dtype, dtype)
