"""Refusing a range from 0, unless the empty tensor is only moved, or joined to another.

That is how a decoder uses its first cache. Runtimes fail on an empty tensor in most other steps.
"""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.sizes import Symbolic, smallest, symbols_in

_TAKE_NOTHING = (ops.Concat, ops.Elementwise, ops.Reshape, ops.Slice, ops.Transpose)


def with_empty_inputs_checked(graph: Graph) -> Graph:
    from_zero = set(symbols_in([size for size in graph.input_sizes if smallest(size) == 0]))
    for node in graph.nodes if from_zero else ():
        sizes = (size for x in node.inputs for size in x.shape if isinstance(size, Symbolic))
        empty = [size for size in sizes if smallest(size) == 0]
        if not isinstance(node.op, _TAKE_NOTHING) and from_zero.intersection(symbols_in(empty)):
            raise UnsupportedError(
                f"it can't take an empty tensor, and one of its axes is {empty[0]}",
                "start that range at 1 in sizes or input-shapes",
                layer=node.layer.name if node.layer else None,
            )
    return graph
