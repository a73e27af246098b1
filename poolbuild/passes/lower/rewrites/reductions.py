"""Reductions and running sums from simpler ops."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed, largest
from poolbuild.passes.lower.capabilities import Capabilities


def min_as_negated_max(node: Node, op: ops.Reduce, target: Capabilities) -> Node | None:
    return (
        compose.reduce("max", node.inputs[0] * -1, op.axes) * -1 if op.function == "min" else None
    )


def first_position_of_the_extreme(node: Node, op: ops.ArgReduce, target: Capabilities) -> Node:
    (x,) = node.inputs
    size = x.shape[op.axis]
    positions = compose.cast(compose.along_axis(compose.arange(size), op.axis, x.rank), "float32")
    extreme = compose.reduce(op.function, x, [op.axis])
    losers = compose.holds("less" if op.function == "max" else "greater", x, extreme)
    first = compose.reduce(
        "min", compose.binary("max", losers * largest(size), positions), [op.axis]
    )
    return compose.precise(compose.cast(first, "int64"), x)


def running_sum_by_doubling(node: Node, op: ops.CumSum, target: Capabilities) -> Node:
    """Each step doubles the run of cells that a sum covers."""
    (x,) = node.inputs
    size = fixed(x.shape[op.axis])

    def shifted(values: Node, by: int) -> Node:
        return compose.pad_axis(values, op.axis, (-by, by) if op.reverse else (by, -by))

    total = shifted(x, 1) if op.exclusive else x
    for power in range((size - 1).bit_length()):
        total = total + shifted(total, 1 << power)
    return compose.precise(total, x)
