"""Reshapes whose shape must be worked out at run time."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Node, apply
from poolbuild.ir.run_time_sizes import size_vector
from poolbuild.ir.sizes import Varying, replaced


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
