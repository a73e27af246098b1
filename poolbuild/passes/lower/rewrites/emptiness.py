"""Ops on a batch that may be empty, as a detector's regions may. Runtimes fail on those."""

from __future__ import annotations

import math

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import replaced, smallest
from poolbuild.passes.lower.capabilities import Capabilities, empty_batches, empty_matrix_axes


def with_one_more_row(node: Node, op: ops.Op, target: Capabilities) -> Node | None:
    """Before: y = conv(x)
    After:  y = conv(concat(x, zeros))[:-1]
    """
    batched = empty_batches(node)
    if not batched:
        return None
    inputs = (
        compose.concat([x, compose.expand(x.operand(0), (1, *x.shape[1:]))], 0)
        if at in batched
        else x
        for at, x in enumerate(node.inputs)
    )
    if isinstance(op, ops.Resize):
        op = replace(op, sizes=replaced(op.sizes, 0, op.sizes[0] + 1))
    return compose.narrow(apply(op, *inputs), 0, 0, node.shape[0])


def softmax_of_something(node: Node, op: ops.Softmax, target: Capabilities) -> Node | None:
    """One more cell, which gets no share and is cut off."""
    if smallest(size := node.shape[op.axis]) > 0:
        return None
    longer = compose.pad_axis(node.inputs[0], op.axis, (0, 1), -math.inf)
    return compose.narrow(apply(op, longer), op.axis, 0, size)


def product_of_something(node: Node, op: ops.MatMul, target: Capabilities) -> Node | None:
    """One more row, column or term of zeros. A term changes no sum, and the others are cut off."""
    empty = empty_matrix_axes(node)
    if not empty or op.is_second_transposed:
        return None
    rows, terms, columns = ((0, int(axis in empty)) for axis in (-3, -2, -1))
    a, b = node.inputs
    product = apply(op, compose.pad(a, [rows, terms]), compose.pad(b, [terms, columns]))
    return compose.crop(product, (0,) * node.rank, node.shape)
