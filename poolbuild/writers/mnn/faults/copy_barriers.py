"""Finding the copies that MNN must not merge with their neighbours.

MNN merges a run of copies into one, with shortcuts that give wrong values at some sizes:

- It tells the transpose between NCHW and NHWC from the others by sizes alone.
- Between packed tensors, it assumes that a part which starts within a plane stays in that plane.
- It can lose a part of a padded or joined tensor that is then padded, or read with a step.

MNN never merges copies across an op that computes something. So where a merge could go wrong, we
put a barrier between them: a multiplication by 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from poolbuild.ir import ops
from poolbuild.ir.axes import TO_NCHW, TO_NHWC, Permutation
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Shape, count, smallest

_MADE_OF_PARTS = (ops.Concat, ops.Tile)


class CopyBarriers(NamedTuple):
    """The nodes that need a barrier on their first input, and those that need one after them."""

    before: set[Node]
    after: set[Node]


class _Direction(NamedTuple):
    """One way of looking from a copy to its neighbours: to its inputs, or to its users."""

    neighbours: Callable[[Node], Sequence[Node]]
    # The tensor between a node and a neighbour.
    between: Callable[[Node, Node], Node]
    # The transpose that MNN is right to take for a change of layout.
    understood: Permutation
    # The ops that reach only a part of that tensor at a time.
    partial: tuple[type[ops.Op], ...]


def find_copy_barriers(graph: Graph, packed: set[Node]) -> CopyBarriers:
    users = graph.users
    reading = _Direction(
        lambda node: node.inputs,
        lambda node, source: source,
        TO_NHWC,
        (ops.Slice, ops.DynamicSlice),
    )
    writing = _Direction(
        users.__getitem__,
        lambda node, user: node,
        TO_NCHW,
        (ops.Pad, *_MADE_OF_PARTS),
    )
    # A barrier costs little after a pad, which a copy seldom follows.
    pads = {
        x for x in users if isinstance(x.op, ops.Pad) and any(y.op.moves_data for y in users[x])
    }
    return CopyBarriers(
        _near_packed(graph.nodes, packed, reading) | _cutting_across_parts(graph),
        _near_packed(reversed(graph.nodes), packed, writing) | pads,
    )


def _near_packed(nodes: Iterable[Node], packed: set[Node], direction: _Direction) -> set[Node]:
    """Follow the runs of copies that lead away from packed nodes."""
    unsafe = set()
    # For each node of a run, the planes of the packed tensors that it leads from.
    reached: dict[Node, set[Shape]] = {}
    # These are past the transpose that MNN understands, which a second one would disguise.
    turned: set[Node] = set()
    for node in nodes:
        if not node.op.moves_data or node.kind != "float":
            continue
        near = direction.neighbours(node)
        ends = {_planes(direction.between(node, x)) for x in near if x in packed}
        ends.update(*(reached.get(x, ()) for x in near if x not in packed))
        if not ends:
            continue
        is_turned = not turned.isdisjoint(near)
        if isinstance(node.op, ops.Reshape | ops.DynamicReshape):
            is_of_a_part = any(isinstance(x.op, direction.partial) for x in near)
            is_unsafe = is_of_a_part and _planes(node) != _planes(node.inputs[0])
        elif not isinstance(node.op, ops.Transpose):
            own = _planes(direction.between(node, near[0]))
            is_unsafe = isinstance(node.op, direction.partial) and ends != {own}
        elif node.op.perm == direction.understood and packed.issuperset(near):
            is_unsafe, is_turned = False, True
        else:
            is_unsafe = is_turned or not _keeps_rows(node, node.op)
        if is_unsafe:
            unsafe.add(node)
            continue
        reached[node] = ends
        if is_turned:
            turned.add(node)
    return unsafe


def _planes(x: Node) -> Shape:
    """The batch size and the size of a plane."""
    return (*x.shape[:1], count(x.shape[2:]))


def _keeps_rows(node: Node, op: ops.Transpose) -> bool:
    return op.perm[-1] == node.rank - 1 and smallest(node.shape[-1]) > 1


def _cutting_across_parts(graph: Graph) -> set[Node]:
    unsafe, in_parts = set(), set[Node]()
    for node in graph.nodes:
        follows_parts = node.op.moves_data and not in_parts.isdisjoint(node.inputs)
        is_stepped = isinstance(node.op, ops.Slice | ops.DynamicSlice) and max(node.op.steps) > 1
        if follows_parts and (is_stepped or isinstance(node.op, ops.Pad)):
            unsafe.add(node)
        if isinstance(node.op, _MADE_OF_PARTS) or (follows_parts and not is_stepped):
            in_parts.add(node)
    return unsafe
