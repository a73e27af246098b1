"""Ops on tensors with more axes than a target allows, done on views with fewer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, replaced
from poolbuild.passes.lower.capabilities import Capabilities


def _along(axis: int, inputs: Sequence[Node], step: Callable[..., Node]) -> Node:
    """Run `step` on [before, axis, after] views, in which it changes only axis 1."""
    shape = inputs[0].shape
    views = [
        compose.reshape(x, (count(shape[:axis]), x.shape[axis], count(shape[axis + 1 :])))
        for x in inputs
    ]
    result = step(*views)
    return compose.reshape(result, replaced(shape, axis, result.shape[1]))


def _elementwise(node: Node) -> Node:
    """Merge neighbouring axes along which the same inputs are broadcast."""
    inputs = [compose.with_rank(x, node.rank) for x in node.inputs]
    axes = [axis for axis in range(node.rank) if node.shape[axis] != 1]
    runs = [list(run) for _, run in groupby(axes, lambda a: [x.shape[a] == 1 for x in inputs])]
    if len(runs) == node.rank:
        # No two axes merge until the broadcasts are written out.
        inputs, runs = [compose.expand(x, node.shape) for x in inputs], [axes]
    views = [
        compose.reshape(x, [count(x.shape[a] for a in run) for run in runs] or [1]) for x in inputs
    ]
    return compose.reshape(apply(node.op, *views), node.shape)


def _transpose(node: Node, perm: tuple[int, ...]) -> Node:
    """Bring one run of axes forward at a time, which takes four axes."""
    (x,) = node.inputs
    sizes = x.shape
    wanted = [axis for axis in perm if sizes[axis] != 1]
    order = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = stop = order.index(axis)
        if start != place:
            while stop < len(order) and order[stop] == wanted[place + stop - start]:
                stop += 1
            parts = order[:place], order[place:start], order[start:stop], order[stop:]
            view = compose.reshape(x, [count(sizes[a] for a in part) for part in parts])
            x = compose.transpose(view, (0, 2, 1, 3))
            order = parts[0] + parts[2] + parts[1] + parts[3]
    return compose.reshape(x, node.shape)


def _one_axis(op: ops.Op, axis: int, view: Node) -> Node:
    if isinstance(op, ops.Slice):
        return compose.narrow(view, 1, op.starts[axis], op.sizes[axis], op.steps[axis])
    if isinstance(op, ops.Pad):
        return compose.pad(view, [op.pairs[axis], (0, 0)], op.value, op.mode)
    if isinstance(op, ops.Reduce):
        return compose.reduce(op.function, view, [1] if axis in op.axes else [])
    assert isinstance(op, ops.Tile)
    return apply(ops.Tile((1, op.repeats[axis], 1)), view) if op.repeats[axis] != 1 else view


def on_fewer_axes(node: Node, op: ops.Op, target: Capabilities) -> Node | None:
    # A target may also hold five axes and still run some ops on four at most.
    if node.rank <= min(target.max_rank, 4):
        return None
    if isinstance(op, ops.Elementwise):
        return _elementwise(node)
    if isinstance(op, ops.Transpose):
        return _transpose(node, op.perm)
    if isinstance(op, ops.Concat | ops.Softmax | ops.ArgReduce | ops.CumSum):
        return _along(op.axis, node.inputs, partial(apply, replace(op, axis=1)))
    if isinstance(op, ops.Gather):
        return _along(
            op.axis, node.inputs[:1], lambda view: apply(ops.Gather(1), view, node.inputs[1])
        )
    if not isinstance(op, ops.Slice | ops.Pad | ops.Reduce | ops.Tile):
        return None
    x = node.inputs[0]
    for axis in range(node.rank):
        x = _along(axis, [x], partial(_one_axis, op, axis))
    return x
