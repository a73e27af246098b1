"""For a target that holds integers as floats: finding the steps that rounding can make wrong.

An input beyond 2**24 is rounded as it enters. That does no harm to an index, which is smaller, nor
to a comparison with a small number. So each tensor gets a limit: it is exact wherever its true
value is within that, and elsewhere is as near as any float is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.intervals import range_of_type
from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import Ranges
from poolbuild.ir.sizes import largest
from poolbuild.ir.tensors import EXACT_IN_FLOAT
from poolbuild.passes.lower.integers.needs import sign_tests_of_indices, steps_of_indices, values_of


class _Trust(NamedTuple):
    """How far a tensor's floats are its integers."""

    limit: float
    # Large values may have cancelled, or wrapped around in the source. No index is made that way.
    is_only_index: bool = False


_EXACT = _Trust(math.inf)


def inexact_steps(graph: Graph, ranges: Ranges) -> Iterator[Node]:
    trust: dict[Node, _Trust] = {}
    harmless, of_indices = sign_tests_of_indices(graph), steps_of_indices(graph)
    for node in graph.nodes:
        given = [trust[x] for x in _integers(node)]
        # A place that is made of several indices is as small as each of them.
        if node in of_indices and node.op.name == "add" and given:
            trust[node] = _Trust(min(EXACT_IN_FLOAT, *(each.limit for each in given)), True)
        elif node.kind == "int":
            trust[node] = _trust_in(node, given, ranges)
        if node not in harmless and not _can_read(node, trust, ranges):
            yield node
    yield from (port.node for port in graph.outputs if trust.get(port.node, _EXACT) != _EXACT)


def _integers(node: Node) -> list[Node]:
    return [x for x in values_of(node) if x.kind == "int"]


def _trust_in(node: Node, given: list[_Trust], ranges: Ranges) -> _Trust:
    op, size = node.op, ranges[node].magnitude
    if isinstance(op, ops.Cast) and not given:
        return _EXACT
    if not given or isinstance(op, ops.ArgReduce):
        is_unknown = isinstance(op, ops.Carried | ops.Pick)
        return _EXACT if size <= EXACT_IN_FLOAT else _Trust(0 if is_unknown else EXACT_IN_FLOAT)
    limit = min(each.limit for each in given)
    is_only_index = any(each.is_only_index for each in given)
    sizes = [ranges[x].magnitude for x in _integers(node)]
    if isinstance(op, ops.Pad) and abs(op.value) > EXACT_IN_FLOAT:
        limit = min(limit, EXACT_IN_FLOAT)
    elif not (op.moves_data or op.has("never_rounds") or op == ops.Scatter("update")):
        limit = _limit_after_arithmetic(node, given, sizes, ranges.unwrapped(node).magnitude)
        # A counter that only just passes its type's limit would be wrong in the source too.
        most = range_of_type(node.dtype).magnitude + EXACT_IN_FLOAT
        may_wrap = node.dtype == "int32" and ranges.unwrapped(node).magnitude > most
        is_only_index |= limit < math.inf and (may_wrap or op.name == "reduce_sum")
    return _EXACT if size < limit and not is_only_index else _Trust(limit, is_only_index)


def _limit_after_arithmetic(
    node: Node, given: list[_Trust], sizes: list[float], size: float
) -> float:
    name, limits = node.op.name, [each.limit for each in given]
    limit, is_exact = min(*limits, EXACT_IN_FLOAT), all(each == _EXACT for each in given)
    if name == "cast":
        is_kept = size <= range_of_type(node.dtype).magnitude or node.dtype == "int32"
        return limits[0] if is_kept else math.inf if is_exact and size <= limit / 2 else 0
    if name in ("div", "floor_div", "mod"):
        if is_exact and sum(sizes) < EXACT_IN_FLOAT:
            return math.inf
        return limit // max(sizes[1], 1) - 2 if given[1] == _EXACT and name != "mod" else 0
    is_narrow = range_of_type(node.dtype).magnitude < EXACT_IN_FLOAT
    if is_exact and (size <= EXACT_IN_FLOAT or (is_narrow and name == "mul")):
        return math.inf
    if is_narrow:
        return 0
    if name in ("add", "sub") and not is_exact:
        return limit - min(
            (n for n, x in zip(sizes, given, strict=True) if x == _EXACT), default=limit
        )
    return limit if name in ("add", "sub", "mul", "cumsum", "reduce_sum") else 0


def _can_read(node: Node, trust: dict[Node, _Trust], ranges: Ranges) -> bool:
    """For the steps that leave the integers: the others pass their doubts on."""
    op, doubted = node.op, [x for x in node.inputs if trust.get(x, _EXACT) != _EXACT]
    # Lowering refuses a loop whose turns aren't a constant, and says so.
    if not doubted or (isinstance(op, ops.Loop) and doubted[0] is node.inputs[0]):
        return True
    if isinstance(op, ops.Gather | ops.Scatter):
        axis = op.axis if isinstance(op, ops.Gather) else 0
        return trust[node.inputs[1]].limit > largest(node.inputs[0].shape[axis])
    if isinstance(op, ops.Unpool | ops.RoiAlign | ops.RoiMaxPool):
        return trust[doubted[0]].limit > EXACT_IN_FLOAT / 2
    if node.kind == "int" and not isinstance(op, ops.ArgReduce):
        return True
    limit, is_only_index = trust[doubted[0]]
    if is_only_index or len(doubted) > 1:
        return False
    if op.has("compares"):
        return all(ranges[x].magnitude < limit for x in node.inputs if x not in doubted)
    return isinstance(op, ops.Cast) and limit > 1
