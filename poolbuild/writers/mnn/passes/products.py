"""Choosing how MNN computes linear layers, and what lies between them.

A linear layer runs fastest as a 1x1 convolution, on a packed tensor of [rows, channels, 1, 1].
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.passes.layout.reshapes import merged_reshape
from poolbuild.writers.mnn.passes.packing import is_scalar


def multiply_by_shared_tables(graph: Graph) -> Graph:
    """A convolution holds its own copy of its weights, and a MatMul reads a constant.

    Before: e = gather(table, ids); y = linear(x, table)
    After:  e = gather(table, ids); y = matmul(x, table, is_second_transposed=True)
    """
    tables = {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Gather)}

    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node.op, ops.Linear) or node.inputs[1] not in tables:
            return None
        x, table, *bias = node.inputs
        op = ops.MatMul(is_second_transposed=True)
        product = compose.reshape(apply(op, compose.flatten(x, x.rank - 1), table), node.shape)
        return product + bias[0] if bias else product

    return graph.rewritten(rule) if tables else graph


def keep_rows_packed(graph: Graph) -> Graph:
    """Without this, a tensor is unpacked and packed again around each activation.

    Before: y = conv(reshape(gelu(reshape(conv(x)))))
    After:  y = conv(gelu(conv(x)))
    """

    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node.op, ops.Reshape):
            return merged_reshape(node)
        tensors = [x for x in node.inputs if not is_scalar(x)]
        if not isinstance(node.op, ops.Elementwise) or node.kind != "float" or not tensors:
            return None
        if not all(x.shape == node.shape and _is_unpacked_rows(x) for x in tensors):
            return None
        if len({x.inputs[0].shape for x in tensors}) > 1:
            return None
        inputs = (compose.reshape(x, ()) if is_scalar(x) else x.inputs[0] for x in node.inputs)
        return compose.reshape(apply(node.op, *inputs), node.shape)

    return graph.rewritten(rule) if any(map(_is_unpacked_rows, graph.nodes)) else graph


def _is_unpacked_rows(x: Node) -> bool:
    """Whether it is the result of a linear layer or of a 1-D one, which both run on four axes."""
    if not isinstance(x.op, ops.Reshape) or x.inputs[0].rank != 4:
        return False
    batch, channels, height, width = x.inputs[0].shape
    is_rows = width == 1 and x.shape[-1:] == (channels,)
    return height == 1 and (is_rows or x.shape == (batch, channels, width))
