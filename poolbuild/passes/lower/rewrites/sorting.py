"""ONNX's top-k, in which equal values keep their order, from those that targets have."""

from __future__ import annotations

import math

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.compose import binary, take_in_rows, top_k
from poolbuild.ir.nodes import Node, apply, placeholder
from poolbuild.ir.sizes import Size, Symbolic, largest, maximum, smallest
from poolbuild.passes.lower.capabilities import Capabilities

# Putting ties in order takes keys up to the square of k, which must fit in 32 bits.
LONGEST_ORDERED = math.isqrt(2**31 - 1)
# Up to this, taking the most that k can be is cheaper than sorting the whole row.
_SHORT = 1024


def _has_unstable_top_k(target: Capabilities) -> bool:
    return target.is_native(top_k(placeholder((1, 3)), 2, is_stable=False)[0].inputs[0])


def top_one_as_arg_max(node: Node, op: ops.TopK, target: Capabilities) -> Node | None:
    x = node.inputs[0]
    if op.k != 1 or smallest(x.shape[1]) == 0:
        return None
    return apply(ops.Tuple(), compose.reduce("max", x, [1]), compose.arg_reduce("max", x, 1))


def of_rows_with_an_element(node: Node, op: ops.TopK, target: Capabilities) -> Node | None:
    """Neither the rows nor the result may be empty, so both get one more element."""
    x = node.inputs[0]
    if smallest(op.k) > 0 and smallest(x.shape[1]) > 0:
        return None
    return _first(op.k, top_k(_with_lowest(x, target), maximum(op.k, 1), is_stable=op.is_stable))


def more_than_needed(node: Node, op: ops.TopK, target: Capabilities) -> Node | None:
    """For a target whose k must be a constant, unless it sorts whole rows."""
    x = node.inputs[0]
    if op.is_stable or not isinstance(op.k, Symbolic) or op.k == x.shape[1]:
        return None
    if largest(op.k) > min(_SHORT, smallest(x.shape[1])):
        return _first(op.k, top_k(x, x.shape[1], is_stable=False))
    return _first(op.k, top_k(x, largest(op.k), is_stable=False))


def _with_lowest(x: Node, target: Capabilities) -> Node:
    lowest = x.operand(-np.inf if x.kind == "float" else np.iinfo(target.held_as(x.dtype)).min)
    return compose.concat([x, compose.expand(lowest, (x.shape[0], 1))], 1)


def _first(k: Size, results: list[Node]) -> Node:
    return apply(ops.Tuple(), *(compose.narrow(each, 1, 0, k) for each in results))


def with_ties_in_order(node: Node, op: ops.TopK, target: Capabilities) -> Node | None:
    """However a top-k breaks ties, its values are right. Only its positions need mending."""
    x, k = node.inputs[0], op.k
    if not op.is_stable or not _has_unstable_top_k(target):
        return None
    if largest(k) > LONGEST_ORDERED:
        raise UnsupportedError(
            f"its k may be {largest(k):,}, beyond the limit of {LONGEST_ORDERED:,}",
            "use a smaller k, or choose the tflite or the onnx target",
        )
    values, positions = top_k(x, k, is_stable=False)
    if k != x.shape[1]:
        positions = _with_the_first_of_the_last_value(x, values, positions)
    slots = compose.arange_at_run_time(k)
    earlier = compose.take(values, binary("max", slots - 1, 0), 1)
    ranks = apply(ops.CumSum(1), compose.cast(binary("less", values, earlier), "int64"))
    # Sort by position, and then by the rank of the value. No two of these keys are equal.
    negated, order = top_k(positions * -1, k, is_stable=False)
    _, order = top_k(take_in_rows(ranks, order) * -k - compose.stack([slots]), k, is_stable=False)
    return apply(ops.Tuple(), values, take_in_rows(negated, order) * -1)


def _with_the_first_of_the_last_value(x: Node, values: Node, positions: Node) -> Node:
    """Where more elements equal the last value than there is room for, the first ones count."""
    k, length = values.shape[1], x.shape[1]
    last = compose.narrow(values, 1, k - 1, 1)
    # Some runtimes test equality by a difference, which is NaN for two infinities.
    is_tied = binary("and", binary("greater_equal", x, last), binary("less_equal", x, last))
    countdown = compose.stack([compose.size_scalar(length) - compose.arange_at_run_time(length)])
    _, tied = top_k(compose.cast(is_tied, "int64") * countdown, k, is_stable=False)
    is_better = binary("greater", values, last)
    better = compose.reduce("sum", compose.cast(is_better, "int64"), [1])
    turns = binary("max", compose.stack([compose.arange_at_run_time(k)]) - better, 0)
    return compose.where(is_better, positions, take_in_rows(tied, turns))
