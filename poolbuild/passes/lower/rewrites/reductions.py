"""Reductions and running sums from simpler ops."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, depends_on_data, fixed, largest, maximum, replaced, smallest
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.rewrites.indices import require_exact


def with_one_neutral_element(node: Node, op: ops.Reduce, target: Capabilities) -> Node | None:
    """Runtimes fail, or disagree, where an axis turns out to be empty."""
    (x,) = node.inputs
    empty = [axis for axis in op.axes if smallest(x.shape[axis]) == 0]
    if not empty:
        return None
    if op.function == "mean":
        cells = count(x.shape[axis] for axis in op.axes)
        return compose.reduce("sum", x, op.axes) / maximum(cells, 1)
    neutral = x.operand(op.of_nothing(target.held_as(x.dtype)))
    for axis in empty:
        x = compose.concat([x, compose.expand(neutral, replaced(x.shape, axis, 1))], axis)
    return compose.reduce(op.function, x, op.axes)


def min_as_negated_max(node: Node, op: ops.Reduce, target: Capabilities) -> Node | None:
    if op.function != "min":
        return None
    return compose.opposite(compose.reduce("max", compose.opposite(node.inputs[0]), op.axes))


def first_position_of_the_extreme(node: Node, op: ops.ArgReduce, target: Capabilities) -> Node:
    (x,) = node.inputs
    size = x.shape[op.axis]
    if not depends_on_data([size]):
        require_exact(largest(size))
    positions = compose.cast(compose.along_axis(compose.arange(size), op.axis, x.rank), "float32")
    extreme = compose.reduce(op.function, x, [op.axis])
    losers = compose.holds("less" if op.function == "max" else "greater", x, extreme)
    first = compose.reduce(
        "min", compose.binary("max", losers * largest(size), positions), [op.axis]
    )
    return compose.precise(compose.cast(first, "int64"), x)


def running_sum_of_shifted(node: Node, op: ops.CumSum, target: Capabilities) -> Node | None:
    """For a target whose running sum always includes each element itself."""
    if not op.exclusive:
        return None
    # Padded first, as there may be no element to cut off.
    longer = compose.pad_axis(node.inputs[0], op.axis, (0, 1) if op.reverse else (1, 0))
    shifted = compose.narrow(longer, op.axis, int(op.reverse), node.shape[op.axis])
    sums = apply(ops.CumSum(op.axis, reverse=op.reverse), shifted)
    return sums if target.is_native(sums) else None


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
