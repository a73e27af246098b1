"""The ops that Apple's runtime gets wrong at some values, and their cures."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.intervals import INT32
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ranges import ORDINARY
from poolbuild.passes.lower.guards import Facts, Guard


def _can_overflow(node: Node, facts: Facts) -> bool:
    is_arithmetic = node.op != ops.Scatter("update")
    return (
        node.dtype == "int64"
        and is_arithmetic
        and not facts.integers.unwrapped(node).is_within(INT32)
    )


def _in_longs(node: Node, _: Node) -> Node:
    inputs = (x if at == 1 else compose.cast(x, "long") for at, x in enumerate(node.inputs))
    return compose.cast(apply(node.op, *inputs), "int64")


def _keeping_infinity(node: Node, result: Node) -> Node:
    return compose.where(compose.is_infinite(node.inputs[0]), node.inputs[0], result)


SUMS_IN_LONGS = Guard(("cumsum", "scatter"), _can_overflow, _in_longs)
# Its floor is a division.
FLOOR_OF_INFINITY = Guard(
    ("floor",), lambda node, facts: facts.given(node).magnitude > ORDINARY, _keeping_infinity
)


def takes_longs(node: Node) -> bool:
    """Its arg-max rounds them."""
    return not isinstance(node.op, ops.ArgReduce)
