"""Fixing some of a graph's flexible sizes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, apply, carried, placeholder, sizes_node
from poolbuild.ir.reals import Real, has_doubles
from poolbuild.ir.size_arithmetic import element_of
from poolbuild.ir.sizes import Size, Symbol, shape_at, solve, substituted
from poolbuild.ir.tensors import Array
from poolbuild.ir.windows import Window


def specialised(graph: Graph, values: Mapping[Symbol, Size]) -> Graph:
    """The graph with these symbols replaced. What then depends on no symbol is folded."""

    def build(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node.op, ops.Input):
            return placeholder(shape_at(node.shape, values), node.dtype, node.origin.tensor)
        if isinstance(node.op, ops.Sizes):
            return sizes_at(node.op, values)
        if isinstance(node.op, ops.Carried):
            return carried(shape_at(node.shape, values), node.dtype)
        if not inputs:
            return node
        return claimed(_applied(op_at(node.op, values), inputs), node.origin)

    return graph.rebuilt(build) if values else graph


def sizes_at(op: ops.Sizes, values: Mapping[Symbol, Size]) -> Node:
    each = np.frompyfunc(partial(_element_at, values), 1, 1)
    in_double = has_doubles(op.array)
    return sizes_node(np.asarray(each(op.array), object), op.dtype, in_double=in_double)


def op_at(op: ops.Op, values: Mapping[Symbol, Size]) -> ops.Op:
    return type(op)(*_attribute_at(tuple(vars(op).values()), values))


def _element_at(values: Mapping[Symbol, Size], element: Any) -> Any:
    if isinstance(element, Real):
        operands = (_element_at(values, operand) for operand in element.operands)
        return element_of(
            element.op, element.dtypes, "float32", *operands, in_double=element.is_double
        )
    return substituted(element, values)


def _attribute_at(attribute: Any, values: Mapping[Symbol, Size]) -> Any:
    if isinstance(attribute, ops.Op):
        return op_at(attribute, values)
    if isinstance(attribute, tuple):
        items = [_attribute_at(item, values) for item in attribute]
        return Window(*items) if isinstance(attribute, Window) else tuple(items)
    return substituted(attribute, values)


def _applied(op: ops.Op, inputs: tuple[Node, ...]) -> Node:
    """At one size a pad can be zero and a part can be empty, and `compose` leaves those out."""
    if isinstance(op, ops.Pad):
        return compose.pad(inputs[0], op.pairs, op.value, op.mode)
    if isinstance(op, ops.Slice):
        return compose.crop(inputs[0], op.starts, op.sizes, op.steps)
    if isinstance(op, ops.Concat):
        return compose.concat(inputs, op.axis)
    if isinstance(op, ops.Resize) and not op.changed_axes(inputs[0].shape):
        return inputs[0]
    return apply(op, *inputs)


def at_sizes_of(graph: Graph, feeds: Mapping[str, Array]) -> Graph:
    """The graph at the sizes of these inputs."""
    sizes = [size for port in graph.inputs for size in feeds[port.name].shape]
    return specialised(graph, solve(graph.input_sizes, sizes) or {})
