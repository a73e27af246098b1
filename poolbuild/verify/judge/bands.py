"""Cutting a large step down to three bands of its rows: the first, the middle and the last.

They take in every weight, every channel and every edge, at a small share of the cost.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, placeholder
from poolbuild.ir.sizes import fixed, fixed_shape, is_flexible
from poolbuild.ir.tensors import Array

# In elements: the smallest result that is worth cutting, and the least that a band holds.
_LARGE, _BAND = 1 << 18, 1 << 14
_FEWEST_ROWS = 12
_BY_CHANNEL = (ops.BatchNorm, ops.Conv, ops.Lrn, ops.PRelu, ops.ScaleShift)
_NORMS = (ops.RmsNorm, ops.Standardize)


class Band(NamedTuple):
    """Some rows of a step's result, as a step of their own."""

    node: Node
    known: dict[Node, Array]
    place: tuple[slice, ...]


class _NeedsEveryRowError(Exception):
    """A step mixes its rows, has constants of its own for each, or has some that read no input."""


def bands_of(node: Node, known: Mapping[Node, Array]) -> list[Band]:
    """None at all, if the step from the `known` values to `node` has to be judged whole."""
    if node.rank < 2 or is_flexible(node.shape) or math.prod(fixed_shape(node.shape)) < _LARGE:
        return []
    has_channels = any(isinstance(x.op, _BY_CHANNEL) for x in walk([node], known.__contains__))
    axis = 2 - node.rank if has_channels else -2
    try:
        return list(_bands(node, known, axis)) if axis < 0 else []
    except _NeedsEveryRowError:
        return []


def _bands(node: Node, known: Mapping[Node, Array], axis: int) -> Iterator[Band]:
    shape = fixed_shape(node.shape)
    rows = shape[axis]
    height = math.ceil(_BAND * rows / math.prod(shape))
    for start in (0, (rows - height) // 2, rows - height) if rows >= _FEWEST_ROWS else ():
        cutter = _Cutter(known, axis)
        cut = cutter.cut(node, start, start + height)
        yield Band(cut, cutter.known, _place(node.rank, axis, start, start + height))


def _place(rank: int, axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * (rank + axis), slice(start, stop))


class _Cutter:
    """Makes nodes for a range of rows. `axis` counts from the end, as broadcasting does."""

    def __init__(self, known: Mapping[Node, Array], axis: int) -> None:
        self._given, self._axis = known, axis
        self.known: dict[Node, Array] = {}
        self._cuts: dict[tuple[Node, int, int], Node] = {}

    def cut(self, node: Node, start: int, stop: int) -> Node:
        if (node, start, stop) not in self._cuts:
            self._cuts[node, start, stop] = self._cut(node, start, stop)
        return self._cuts[node, start, stop]

    def _cut(self, node: Node, start: int, stop: int) -> Node:
        if is_flexible(node.shape):
            raise _NeedsEveryRowError
        shape = list(node.shape)
        shape[self._axis] = stop - start
        if node in self._given:
            given = placeholder(tuple(shape), node.dtype).with_origin(node.origin)
            self.known[given] = self._given[node][_place(node.rank, self._axis, start, stop)]
            return given
        op, cut_inputs = node.op, self._inputs_by_row(node)
        if isinstance(op, ops.Conv):
            op, start, stop = _conv_on_rows(op, start, stop)
        inputs = tuple(
            self.cut(x, start, stop) if at in cut_inputs else self._whole(x)
            for at, x in enumerate(node.inputs)
        )
        return Node(op, inputs, node.type._replace(shape=tuple(shape)), node.origin)

    def _inputs_by_row(self, node: Node) -> list[int]:
        op, axis = node.op, node.rank + self._axis
        if isinstance(op, ops.Elementwise):
            shapes = ((1,) * node.rank + x.shape for x in node.inputs)
            return [at for at, shape in enumerate(shapes) if shape[self._axis] != 1]
        if (
            (isinstance(op, _BY_CHANNEL) and axis == 2)
            or (isinstance(op, ops.Linear | ops.MatMul) and self._axis == -2)
            or (isinstance(op, ops.Softmax) and op.axis != axis)
            or (isinstance(op, _NORMS) and axis not in op.axes)
        ):
            return [0]
        raise _NeedsEveryRowError

    def _whole(self, node: Node) -> Node:
        steps = walk([node], self._given.__contains__)
        read = (node, *(x for step in steps for x in step.inputs))
        self.known |= {x: self._given[x] for x in read if x in self._given}
        return node


def _conv_on_rows(op: ops.Conv, start: int, stop: int) -> tuple[ops.Conv, int, int]:
    """The convolution that gives only those rows, and the rows that it reads."""
    window = op.windows[0]
    low = start * window.stride - fixed(window.pad_begin)
    high = low + (stop - start - 1) * window.stride + window.span
    first, end = max(low, 0), min(high, fixed(window.size))
    if first >= end:
        raise _NeedsEveryRowError
    window = window._replace(
        size=end - first, pad_begin=first - low, pad_end=high - end, overhang=0, output=stop - start
    )
    return replace(op, windows=(window, *op.windows[1:])), first, end
