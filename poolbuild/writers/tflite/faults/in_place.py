"""Keeping LiteRT from overwriting a tensor that something else still reads.

Its own kernels reshape and do arithmetic in place. It counts the readers at the two ends of such a
chain, and not those of the tensors between.

Before: t = a + b;  y = reshape(t) * 2;  z = cast(t)       where y overwrites t
After:  t = a + b;  v = reshape(t);  y = max(v, v) * 2;  z = cast(t)
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, Origin
from poolbuild.ir.sizes import count

_VIEWS = (ops.Reshape, ops.DynamicReshape)
_OVERWRITE = ("add", "div", "hard_sigmoid", "mul", "scatter", "softmax", "sub")


def copy_shared_views(graph: Graph) -> Graph:
    def is_shared(x: Node, reader: Node) -> bool:
        if not isinstance(x.op, _VIEWS) or count(x.shape) == 1 or x.kind == "bool":
            return False
        if count(x.shape) != count(reader.shape) or graph.uses[x] > 1:
            return False
        while isinstance(x.op, _VIEWS) and graph.uses[x] == 1:
            x = x.inputs[0]
        # An arg-max ends in a reshape.
        is_in_a_chain = x.op.name in _OVERWRITE or isinstance(x.op, (*_VIEWS, ops.ArgReduce))
        return graph.uses[x] > 1 and is_in_a_chain

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        if original.op.name not in _OVERWRITE:
            return original.with_inputs(inputs)
        copies = (
            claimed(compose.binary("max", new, new), Origin(original.layer))
            if is_shared(old, original)
            else new
            for old, new in zip(original.inputs, inputs, strict=True)
        )
        return original.with_inputs(tuple(copies))

    overwriting = (x for x in graph.nodes if x.op.name in _OVERWRITE)
    is_needed = any(is_shared(x, reader) for reader in overwriting for x in reader.inputs)
    return graph.rebuilt(build) if is_needed else graph
