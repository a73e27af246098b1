"""Sizes that depend on the data, such as the number of boxes that a detector keeps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.reals import Real
from poolbuild.ir.sizes import Size, Symbol, Symbolic, symbols_in


def data_symbols(node: Node) -> list[Symbol]:
    """Those in the node's shape and in its op's attributes."""
    return [symbol for symbol in symbols_of(node) if symbol.is_from_data]


def symbols_of(node: Node) -> list[Symbol]:
    """All in the node's shape and in its op's attributes."""
    return symbols_in(_flexible_sizes((node.shape, node.op)))


def _flexible_sizes(value: object) -> Iterator[Size]:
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
            yield from _flexible_sizes(item)
