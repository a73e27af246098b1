"""A tensor's distinct values, from a sort. How many there are depends on the data."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import take
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count
from poolbuild.readers.common.data_sizes import true_positions
from poolbuild.readers.common.parameters import LayerCall


def _rising_order(vector: Node) -> Node:
    """Equal values keep their order."""
    row = compose.with_rank(compose.opposite(vector), 2)
    return compose.squeeze(compose.top_k(row, vector.shape[0])[1], [0])


def distinct(call: LayerCall, x: Node, *, is_sorted: bool) -> list[Node]:
    """The values, where each first is, which of them each element is, and how often each comes."""
    size = count(x.shape)
    flat = compose.cast(compose.reshape(x, (size,)), "int32" if x.kind == "bool" else x.dtype)
    order, places = _rising_order(flat), compose.arange(size)
    values = take(flat, order, 0)
    before = take(values, compose.binary("max", places - 1, 0), 0)
    is_new = compose.unary("not", compose.binary("equal", values, before))
    is_new = compose.binary("or", is_new, compose.binary("equal", places, 0))
    starts = true_positions(call, is_new)
    bounds = compose.concat([starts, compose.size_vector([size])], 0)
    counts = take(bounds, compose.arange(starts.shape[0]) + 1, 0) - starts
    groups = apply(ops.CumSum(0), compose.cast(is_new, "int64")) - 1
    firsts, inverse = take(order, starts, 0), take(groups, _rising_order(order), 0)
    if not is_sorted:
        as_met = _rising_order(firsts)
        firsts, counts = take(firsts, as_met, 0), take(counts, as_met, 0)
        inverse = take(_rising_order(as_met), inverse, 0)
    return [compose.cast(take(flat, firsts, 0), x.dtype), firsts, inverse, counts]
