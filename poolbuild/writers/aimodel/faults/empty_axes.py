"""Forms that crash Apple's runtime when a tensor is empty, and what to write instead."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import depends_on_data, replaced, smallest


def with_one_more_row(node: Node, op: ops.ArgReduce | ops.CumSum | ops.TopK) -> Node | None:
    """Ops that work along one axis crash if another axis is empty.

    Before: y = arg_max(x, axis 1), where x may have no rows
    After:  y = arg_max(x with a row of zeros added, axis 1)[:-1]
    """
    (x, *others), along = node.inputs, 1 if isinstance(op, ops.TopK) else op.axis
    axis = next((a for a, size in enumerate(x.shape) if a != along and not smallest(size)), None)
    if axis is None:
        return None
    longer = apply(op, compose.pad_axis(x, axis, (0, 1)), *others)
    if node.dtype != "tuple":
        return compose.narrow(longer, axis, 0, x.shape[axis])
    return apply(ops.Tuple(), *(compose.narrow(y, 0, 0, x.shape[0]) for y in compose.picks(longer)))


def pad_of_something(node: Node, op: ops.Pad) -> Node | None:
    """A pad crashes if its result is empty, so it adds one more row, which is then cut off."""
    axis = next((a for a, size in enumerate(node.shape) if not smallest(size)), None)
    if op.mode != "constant" or axis is None or not op.is_fixed:
        return None
    longer = apply(replace(op, after=replaced(op.after, axis, 1)), *node.inputs)
    return compose.narrow(longer, axis, 0, node.shape[axis])


def booleans_cut_as_they_are(node: Node, op: ops.Slice) -> Node | None:
    """A loop's empty first state is a cut constant. Cut as floats, booleans need a comparison
    afterwards, which Apple's compiler folds into an empty constant that crashes the loop.

    Before: y = booleans[:count]
    After:  y = dynamic_slice(booleans, starts, stops)
    """
    if node.kind != "bool" or not node.inputs[0].is_constant:
        return None
    if not depends_on_data(op.sizes) or set(op.steps) != {1}:
        return None
    return compose.slice_at_run_time(node.inputs[0], op)
