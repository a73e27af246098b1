"""Sizes that depend on the data, such as the number of boxes that a detector keeps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.reals import Real
from poolbuild.ir.sizes import Symbol, Symbolic, symbols_in


def data_symbols(node: Node) -> Sequence[Symbol]:
    """Those in the node's shape and in its op's attributes."""
    op = node.op
    if not node.inputs and not isinstance(op, ops.Sizes | ops.Input | ops.Carried):
        return ()
    if not hasattr(op, "data_sizes"):
        found = [size for size in _flexible_sizes(op) if size.polynomial.is_from_data]
        object.__setattr__(op, "data_sizes", found)
    sizes = [n for n in node.shape if type(n) is Symbolic and n.polynomial.is_from_data]
    if not (sizes or op.data_sizes):
        return ()
    return [s for s in symbols_in(sizes + op.data_sizes) if s.is_from_data]


def symbols_of(node: Node) -> list[Symbol]:
    """All in the node's shape and in its op's attributes."""
    return symbols_in(_flexible_sizes((node.shape, node.op)))


def _flexible_sizes(value: object) -> Iterator[Symbolic]:
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, ops.Op):
        yield from _flexible_sizes(value.sizes_read)
    elif isinstance(value, Real):
        yield from _flexible_sizes(tuple(value.operands))
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from _flexible_sizes(tuple(value.flat))
    elif isinstance(value, tuple):
        for item in value:
            if type(item) is not int:
                yield from _flexible_sizes(item)
