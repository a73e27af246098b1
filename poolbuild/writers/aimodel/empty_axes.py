"""Ops that work along one axis, and crash the runtime if another axis is empty.

Before: y = arg_max(x, axis 1), where x may have no rows
After:  y = arg_max(x with a row of zeros added, axis 1)[:-1]
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import smallest


def workaround(node: Node) -> Node | None:
    op = node.op
    if not isinstance(op, ops.ArgReduce | ops.CumSum | ops.TopK):
        return None
    (x, *others), along = node.inputs, 1 if isinstance(op, ops.TopK) else op.axis
    axis = next((a for a, size in enumerate(x.shape) if a != along and not smallest(size)), None)
    if axis is None:
        return None
    longer = apply(op, compose.pad_axis(x, axis, (0, 1)), *others)
    if node.dtype != "tuple":
        return compose.narrow(longer, axis, 0, x.shape[axis])
    return apply(ops.Tuple(), *(compose.narrow(y, 0, 0, x.shape[0]) for y in compose.picks(longer)))
