"""Computing flexible sizes at run time, from the tensors at hand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node, apply, constant, walk
from poolbuild.ir.size_arithmetic import Derived, from_bits, refuse_flexible_value
from poolbuild.ir.sizes import Shape, Size, Varying, broadcast, cases, largest, replaced, smallest
from poolbuild.ir.tensors import NUMPY_TYPES, Array, Kind, check_size


def size_vector(sizes: Iterable[Size], *near: Node) -> Node:
    """The sizes as a run-time vector, worked out from `near` and the tensors before them."""
    axes = _flexible_axes(near)

    def measured(size: Size) -> Node:
        if not isinstance(size, Varying):
            return constant(np.array([size], np.int64))
        for have, node, axis in axes:
            if have == size:
                return apply(ops.SizeOf(axis), node)
        factors = [
            _looked_up(Varying(1, {name: table}), axes) for name, table in size.tables.items()
        ]
        product = functools.reduce(operator.mul, factors)
        return product if size.scale == 1 else product * size.scale

    return compose.concat([measured(size) for size in sizes], 0)


def at_run_time(x: Node, *near: Node) -> Node:
    """A constant that holds flexible sizes, as a tensor. Any other node stays as it is."""
    if not (x.is_constant and x.weights.array.dtype == object):
        return x
    if x.value.size > limits.RANK:
        refuse_flexible_value()
    if x.kind == "int":
        return compose.reshape(size_vector(x.value.flat, *near), x.shape)
    parts = [
        _looked_up(value.bits, _flexible_axes(near), x.kind)
        if isinstance(value, Derived)
        else constant(np.array([value], NUMPY_TYPES[x.kind]))
        for value in x.value.flat
    ]
    return compose.reshape(compose.concat(parts, 0), x.shape)


def leading(values: Array, length: Size, *near: Node) -> Node:
    """The first `length` of a vector of values."""
    if not isinstance(length, Varying):
        return constant(values[:length])
    return apply(ops.DynamicSlice((length,), (0,)), constant(values), size_vector([length], *near))


def expand(x: Node, shape: Shape, *near: Node) -> Node:
    """No tile has a flexible count, so along a flexible axis it adds a row of zeros."""
    result = broadcast(x.shape, shape)
    if x.kind == "bool" and any(isinstance(size, Varying) for size in result):
        return compose.cast(expand(compose.cast(x, "float"), shape, *near), "bool")
    for axis, size in enumerate(result):
        if isinstance(size, Varying) and compose.with_rank(x, len(result)).shape[axis] != size:
            check_size((size,), limits.COMPUTED_ELEMENTS)
            zeros = leading(np.broadcast_to(x.operand(0).value, largest(size)), size, *near)
            row = compose.reshape(zeros, replaced((1,) * len(result), axis, size))
            x = at_run_time(x, *near) + row
    return compose.expand(x, result)


def _flexible_axes(near: Sequence[Node]) -> list[tuple[Varying, Node, int]]:
    # The nearest tensor comes first, and reading its size keeps nothing else alive.
    return [
        (size, node, axis)
        for node in reversed(walk(near))
        for axis, size in enumerate(node.shape)
        if isinstance(size, Varying)
    ]


def _looked_up(size: Varying, axes: list[tuple[Varying, Node, int]], kind: Kind = "int") -> Node:
    """From a table indexed by an axis that decides it, which covers any formula."""
    for have, node, axis in axes:
        low, high = smallest(have), largest(have)
        if have.tables.keys() != size.tables.keys() or high - low >= limits.SIZES_IN_A_RANGE:
            continue
        pairs = set(cases(have, size))
        if len({given for given, _ in pairs}) == len(pairs):
            table = np.zeros(high - low + 1, np.int64)
            for given, wanted in pairs:
                table[given - low] = wanted
            values = constant(from_bits(table, kind).astype(NUMPY_TYPES[kind]))
            return compose.take(values, apply(ops.SizeOf(axis), node) - low, 0)
    raise UnsupportedError(
        f"a size of {size} can't be worked out from any one axis at run time",
        "give ranges in input-shapes instead of a list, or fix that size",
    )
