"""What Core ML leaves open at some values, and what to write where those can come."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.passes.lower.guards import Guard
from poolbuild.passes.lower.guards.floats import holds_extreme


def _first_extreme(node: Node, _: Node) -> Node:
    """Each extreme gets the count of those from there on, which is largest for the first."""
    assert isinstance(node.op, ops.ArgReduce)
    (x,), axis = node.inputs, node.op.axis
    is_extreme = holds_extreme(node.op, x)
    counts = is_extreme * apply(ops.CumSum(axis, reverse=True), is_extreme)
    return compose.precise(compose.arg_reduce("max", counts, axis), x)


FIRST_EXTREME = Guard(
    ("arg_max", "arg_min"), lambda x, facts: facts.can_tie(x.inputs[0]), _first_extreme
)
