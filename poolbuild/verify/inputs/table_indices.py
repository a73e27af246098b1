"""Finding the inputs that index a table, and the values that reach each of its rows.

An input is followed element by element through moves, casts and arithmetic with constants, so
each of its columns can have a table of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, walk
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed, fixed_shape, is_flexible
from poolbuild.ir.tensors import Array


class Indices(NamedTuple):
    """The values that an input may have, where it is used to index tables."""

    # For each element of the input, flattened. `high` is below `low` where it indexes nothing.
    low: Array
    high: Array
    # The nodes that read the tables.
    lookups: tuple[Node, ...]
    # Whether the ranges come from following the input to a table, and not just from its size.
    is_traced: bool
    # Whether every value in those ranges is sure to be valid. If not, a draw has to be tried.
    is_exact: bool
    # A value that the model looks for, which is how one without a mask finds its padding.
    padding: int | None


class _Trace(NamedTuple):
    """Each element of a node is input[element] * scale + offset. A scale of 0 is "not from it"."""

    element: Array
    scale: Array
    offset: Array


class _Ranges:
    """The valid range of each element of an input, narrowed as its uses are found."""

    def __init__(self, size: int) -> None:
        self.low, self.high = np.full(size, -np.inf), np.full(size, np.inf)

    def narrow(self, trace: _Trace, first: float, last: float) -> None:
        """Allow only inputs that put the traced node between `first` and `last`."""
        element, scale, offset = (part[trace.scale != 0] for part in trace)
        ends = (first - offset) / scale, (last - offset) / scale
        np.maximum.at(self.low, element, np.ceil(np.minimum(*ends)))
        np.minimum.at(self.high, element, np.floor(np.maximum(*ends)))


def indices_of(graph: Graph, source: Node) -> Indices | None:
    """None if the input `source` indexes nothing."""
    near = reached(graph, source, _computes_indices)
    if not any(node.kind == "int" for node in near):
        return None
    gathers = [n for n in graph.nodes if _reads_a_table(n) and n.inputs[1] in near]
    tests = [n for n in graph.nodes if n in near and _compared_with_constant(n)]
    wraps = [n for n in graph.nodes if n in near and _rows_counted_from_the_end(n)]
    steps = walk([*(n.inputs[1] for n in gathers), *tests, *wraps])
    # A float that is rounded to an index is a coordinate, and its fraction matters too.
    is_coordinate = any(n in near and n.op.name in ("floor", "ceil", "round") for n in steps)
    if not steps or (is_coordinate and source.kind == "float"):
        return None
    traces = _traces(source, steps)
    size = math.prod(fixed_shape(source.shape))
    valid, noticed, lookups, padding = _Ranges(size), _Ranges(size), list(gathers), None
    for node in (n for n in wraps if n in traces):
        valid.narrow(traces[node], 0, _rows_counted_from_the_end(node) - 1)
    for node in (n for n in gathers if n.inputs[1] in traces):
        valid.narrow(traces[node.inputs[1]], 0, _rows(node) - 1)
    for node in tests:
        x, known = sorted(node.inputs, key=lambda each: each.is_constant)
        values = np.unique(known.value)
        if x in traces and len(values) > 2:
            # A one-hot code, or a length that is compared with each position.
            noticed.narrow(traces[x], values[0], values[-1] + (node.op.name != "equal"))
            lookups += _first_products(graph, node)
        elif x in traces and node.op.name == "equal" and values.size:
            padding = _input_for(traces[x], values[0])
    ranges = valid if np.isfinite(valid.high).any() else noticed
    untraced = [node for node in gathers if node.inputs[1] not in traces]
    is_traced = bool(np.isfinite(ranges.high).any())
    if not is_traced:
        if not untraced or source.kind == "float":
            return None
        ranges.low[:], ranges.high[:] = 0, max(map(_rows, untraced)) - 1
    return Indices(*_bounded(ranges, source), tuple(lookups), is_traced, not untraced, padding)


def reached(graph: Graph, source: Node, passes: Callable[[Node], bool]) -> set[Node]:
    """`source`, and the nodes that it leads to by way of those that `passes` accepts."""
    found = {source}
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs) and passes(node):
            found.add(node)
    return found


def _computes_indices(node: Node) -> bool:
    if is_flexible(node.shape):
        return False
    if isinstance(node.op, ops.Gather) and node.kind == "float":
        return node.inputs[1].is_constant
    is_sum = isinstance(node.op, ops.Reduce | ops.CumSum)
    return node.op.moves_data or isinstance(node.op, ops.Elementwise) or is_sum


def _reads_a_table(node: Node) -> bool:
    return isinstance(node.op, ops.Gather) and not is_flexible(node.inputs[0].shape)


def _compared_with_constant(node: Node) -> bool:
    return node.op.has("compares") and any(x.is_constant for x in node.inputs)


def _rows(gather: Node) -> int:
    assert isinstance(gather.op, ops.Gather)
    return fixed(gather.inputs[0].shape[gather.op.axis])


def _rows_counted_from_the_end(node: Node) -> int:
    """The `rows` of where(x < 0, x + rows, x), which is how negative indices are read, or 0."""
    if not isinstance(node.op, ops.Where):
        return 0
    test, wrapped, x = node.inputs
    for step, name in ((test, "less"), (wrapped, "add")):
        if step.op.name != name or step.inputs[0] is not x or not step.inputs[1].is_constant:
            return 0
    return int(wrapped.inputs[1].value.max(initial=0))


def _first_products(graph: Graph, code: Node) -> list[Node]:
    """The matrix products that a one-hot code picks a row with."""
    codes = reached(graph, code, lambda n: n.op.moves_data or isinstance(n.op, ops.Elementwise))
    products = (n for n in graph.nodes if isinstance(n.op, ops.Linear | ops.MatMul | ops.Conv))
    return [node for node in products if node.inputs[0] in codes]


def _input_for(trace: _Trace, value: float) -> int | None:
    _, scale, offset = (part[trace.scale != 0] for part in trace)
    return int((value - offset[0]) / scale[0]) if scale.size and math.isfinite(value) else None


def _bounded(ranges: _Ranges, source: Node) -> tuple[Array, Array]:
    limits = np.iinfo(source.dtype if source.kind == "int" else "int32")
    is_index = np.isfinite(ranges.high)
    low = np.where(is_index, np.maximum(ranges.low, limits.min), 0)
    high = np.where(is_index, np.minimum(ranges.high, limits.max), -1)
    return low.astype(np.int64), high.astype(np.int64)


def _traces(source: Node, nodes: list[Node]) -> dict[Node, _Trace]:
    shape = fixed_shape(source.shape)
    positions = np.arange(math.prod(shape)).reshape(shape)
    traces = {source: _Trace(positions, np.ones(shape), np.zeros(shape))}
    for node in nodes:
        if any(x in traces for x in node.inputs) and not is_flexible(node.shape):
            trace = _moved(node, traces) if node.op.moves_data else _computed(node, traces)
            if trace:
                traces[node] = _Trace(*(np.broadcast_to(x, fixed_shape(node.shape)) for x in trace))
    return traces


def _moved(node: Node, traces: dict[Node, _Trace]) -> _Trace | None:
    op = node.op
    if isinstance(op, ops.Pad):
        op = ops.Pad(op.before, op.after, op.mode)
    split = len(node.inputs) if isinstance(op, ops.Concat) else 1
    data, parameters = node.inputs[:split], node.inputs[split:]
    if not all(x.is_constant for x in parameters):
        return None
    given = [traces.get(x) or [np.zeros(fixed_shape(x.shape), np.int64)] * 3 for x in data]
    values = [x.value for x in parameters]
    return _Trace(*(op.evaluate([*parts, *values]) for parts in zip(*given, strict=True)))


def _computed(node: Node, traces: dict[Node, _Trace]) -> _Trace | None:
    name = node.op.name
    if name == "where":
        return traces.get(node.inputs[2]) or traces.get(node.inputs[1])
    x, *others = sorted(node.inputs, key=lambda each: each.is_constant)
    if (
        node.kind in ("bool", "tuple")
        or x not in traces
        or not all(each.is_constant for each in others)
    ):
        return None
    element, scale, offset = traces[x]
    # A value that is already a valid index passes these unchanged.
    if name in ("cast", "clip", "max", "min", "relu", "floor", "ceil", "round"):
        return traces[x]
    if name not in ("add", "sub", "mul", "div", "floor_div"):
        return None
    value, is_first = others[0].value.astype(np.float64), x is node.inputs[0]
    if not np.isfinite(value).all():
        return None
    if name == "add" or (name == "sub" and is_first):
        return _Trace(element, scale, offset + (value if name == "add" else -value))
    if name == "sub":
        return _Trace(element, -scale, value - offset)
    if name == "mul":
        return _Trace(element, scale * value, offset * value)
    return _Trace(element, scale / value, offset / value) if is_first and value.all() else None
