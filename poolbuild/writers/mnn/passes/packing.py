"""Choosing the nodes that work on NC4HW4 tensors.

Image ops need that layout. An op that can work in either keeps the layout of its input, so a
convolutional network is packed once and unpacked once.
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count

_IMAGE_OPS = (
    ops.Conv,
    ops.ConvTranspose,
    ops.Pool,
    ops.Resize,
    ops.DynamicResize,
    ops.ScaleShift,
    ops.PRelu,
)
_EITHER_LAYOUT = (ops.Elementwise, ops.Concat, ops.Slice, ops.Pad)
# A pack holds 4, 8 or 16 channels, by processor.
_WIDEST_PACK = 16
# These can leave NaN in a pack's unused lanes, which a later weight of zero would not cancel.
_UNSAFE_ON_UNUSED_LANES = ("div", "exp", "log", "pow", "sqrt")


def packed_nodes(graph: Graph) -> set[Node]:
    packed: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, _IMAGE_OPS) or (
            not packed.isdisjoint(node.inputs) and _can_stay_packed(node)
        ):
            packed.add(node)
    return packed


def is_scalar(node: Node) -> bool:
    return node.is_constant and count(node.shape) == 1


def is_mean_of_planes(node: Node) -> bool:
    return node.rank == 4 and node.op == ops.Reduce("mean", (2, 3))


def _can_stay_packed(node: Node) -> bool:
    tensors = [node, *(x for x in node.inputs if not is_scalar(x))]
    if any(x.rank != 4 or x.kind != "float" for x in tensors):
        return False
    if node.op.name in _UNSAFE_ON_UNUSED_LANES:
        is_scaling = node.op.name == "div" and is_scalar(node.inputs[1])
        return is_scaling or node.shape[1] % _WIDEST_PACK == 0
    return isinstance(node.op, _EITHER_LAYOUT) or is_mean_of_planes(node)
