"""Finding the inputs that are plain numbers, such as a count of steps or a picture's size."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port, walk
from poolbuild.ir.nodes import Node

# Beyond the digits of half precision, and then beyond its range. docs/numbers.md promises no more.
COUNTS = ((2049, 8191), (65521, 65536))
_DIVISIONS = ("div", "floor_div", "mod", "remainder")
_ARITHMETIC = (ops.Elementwise, ops.Cast, ops.Concat)


def may_grow(graph: Graph, port: Port) -> bool:
    """Whether it is wide, and decides no size, no branch and no number of turns."""
    if port.dtype not in ("int32", "int64"):
        return False
    loops = (node.op.parts(node.inputs) for node in graph.nodes if isinstance(node.op, ops.Loop))
    deciding = [*graph.counts.values(), *(x for loop in loops for x in (loop.limit, loop.goes_on))]
    deciding += [node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.If)]
    return port.node not in walk(deciding, sources=graph.sources)


def gives_a_size(graph: Graph, port: Port) -> bool:
    """Whether a size follows from it by arithmetic alone, so that it should be at least 1."""

    def is_more(node: Node) -> bool:
        is_plain = node.op.moves_data or isinstance(node.op, _ARITHMETIC)
        return node.kind == "bool" or (bool(node.inputs) and not is_plain)

    return len(port.node.shape) < 2 and port.node in walk(graph.counts.values(), is_more)


def may_divide(graph: Graph, port: Port) -> bool:
    """Whether integers are divided by something that comes from it, so that 0 won't do."""
    divisions = (x for x in graph.nodes if x.kind == "int" and x.op.name in _DIVISIONS)
    return port.node in walk(division.inputs[1] for division in divisions)
