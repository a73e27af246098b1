"""How large an input's values can be, going by its type, its shape, its name and its use.

A model doesn't say whether it takes pixels from 0 to 1 or to 255, or audio from -1 to 1 or in 16
bits. So an input of floats has two sizes: as if it were normalised, and the largest that is usual.
"""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.intervals import FLAG, Range, range_of_type
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, largest

# The peak of values whose mean square is 1.
NORMALISED = 4.0
PIXELS, AUDIO = 255.0, 32768.0
# An input of integers that has no more elements is taken for counts, such as one for each batch.
_MOST_COUNTS = 8


def is_picture(port: Port) -> bool:
    shape = port.node.shape
    return bool(port.color) or (len(shape) == 4 and bool({shape[1], shape[3]} & {1, 3, 4}))


def is_mask(graph: Graph, port: Port) -> bool:
    """Whether it holds only zeros and ones. A mask of floats may hold the lowest float instead."""
    if port.node.kind == "bool" or "mask" in (port.node.origin.tensor or port.name).lower():
        return True
    if port.node.kind == "float" or port.dtype == "uint8":
        return False
    pending = [port.node]
    while pending:
        for user in graph.users.get(x := pending.pop(), ()):
            is_inverted = user.op.name == "sub" and _is_one(user.inputs[0])
            if is_inverted or user.op == ops.Cast("bool"):
                return True
            if (user.op.moves_data or isinstance(user.op, ops.Cast)) and user.inputs[0] is x:
                pending.append(user)
    return False


def range_of_integers(graph: Graph, port: Port) -> Range:
    if is_mask(graph, port):
        return FLAG
    most = 2**31 if largest(count(port.node.shape)) <= _MOST_COUNTS else int(AUDIO)
    return range_of_type(port.dtype).clipped(-most, most)


def _is_one(node: Node) -> bool:
    return node.is_constant and count(node.shape) == 1 and node.value.item() == 1
