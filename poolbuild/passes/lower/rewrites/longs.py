"""Moving and summing longs, for a target whose int64 has arithmetic and little else."""

from __future__ import annotations

import functools
import operator

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, largest
from poolbuild.passes.lower.capabilities import Capabilities

# Four pieces of little more than 16 bits each, so that thousands of them have a sum in 32.
_WEIGHTS = (2**48, 2**32, 2**16)
_LONGEST_SUM = 2**14


def in_short_pieces(node: Node, op: ops.Op, target: Capabilities) -> Node | None:
    """Before: y = transpose(x)
    After:  y = transpose(high) * 2**48 + ... + transpose(low)
    """
    if node.dtype != "long" or target.takes_longs(node):
        return None
    x, *others = node.inputs
    if isinstance(op, ops.Reduce):
        is_linear = (
            op.function == "sum" and largest(count(x.shape[a] for a in op.axes)) <= _LONGEST_SUM
        )
    else:
        is_linear = isinstance(op, ops.Gather | ops.Tile | ops.Transpose)
    if not is_linear:
        return None
    terms = []
    for weight in _WEIGHTS:
        # However the float rounds, the rest is what this piece leaves over.
        piece = compose.cast(compose.cast(x, "float32") * (1 / weight), "int64")
        terms.append(compose.cast(apply(op, piece, *others), "long") * weight)
        x = x - compose.cast(piece, "long") * weight
    last = compose.cast(apply(op, compose.cast(x, "int64"), *others), "long")
    return compose.precise(functools.reduce(operator.add, terms, last), *node.inputs)
