"""Finding the integer inputs that are plain numbers, such as a count of steps or of samples."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, Port, walk

# Beyond the digits of half precision, and then beyond its range. docs/numbers.md promises no more.
COUNTS = ((2049, 8191), (65521, 65536))


def may_grow(graph: Graph, port: Port) -> bool:
    """Whether it is wide, and decides no size and no number of turns."""
    if port.dtype not in ("int32", "int64"):
        return False
    loops = (node.op.parts(node.inputs) for node in graph.nodes if isinstance(node.op, ops.Loop))
    deciding = [*graph.counts.values(), *(x for loop in loops for x in (loop.limit, loop.goes_on))]
    return port.node not in walk(deciding, sources=graph.sources)
