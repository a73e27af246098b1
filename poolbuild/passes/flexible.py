"""Computing flexible sizes at run time, from the tensors at hand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Node, apply, constant, walk
from poolbuild.ir.sizes import Size, Varying, cases, largest, replaced, smallest


def size_vector(sizes: Iterable[Size], near: Node) -> Node:
    """The sizes as a run-time vector, worked out from `near` and the tensors before it."""
    # The nearest tensor comes first, and reading its size keeps nothing else alive.
    axes = [
        (size, node, axis)
        for node in reversed(walk([near]))
        for axis, size in enumerate(node.shape)
        if isinstance(size, Varying)
    ]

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


def _looked_up(size: Varying, axes: list[tuple[Varying, Node, int]]) -> Node:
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
            return compose.take(constant(table), apply(ops.SizeOf(axis), node) - low, 0)
    raise UnsupportedError(
        f"a size of {size} can't be worked out from any one axis at run time",
        "give ranges in input-shapes instead of a list, or fix that size",
    )


def reshape_to_run_time_sizes(node: Node) -> Node | None:
    """A constant shape can leave one size open, as -1. More than one needs a run-time shape."""
    open_axes = [axis for axis, size in enumerate(node.shape) if isinstance(size, Varying)]
    if not isinstance(node.op, ops.Reshape) or len(open_axes) < 2:
        return None
    (x,) = node.inputs
    inferred = next((axis for axis in open_axes if node.shape[axis] not in x.shape), open_axes[-1])
    return apply(
        ops.DynamicReshape(node.shape), x, size_vector(replaced(node.shape, inferred, -1), x)
    )
