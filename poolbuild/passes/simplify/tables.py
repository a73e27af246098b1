"""Storing a language model's embedding table once.

Before: e = gather(table, ids); logits = linear(h, copy of table)
After:  e = gather(table, ids); logits = linear(h, table)

Such models often use one table at both ends, and exporters write it twice, once transposed.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node


def share_tables(graph: Graph) -> Graph:
    lookups = (node for node in graph.nodes if isinstance(node.op, ops.Gather))
    tables = {x.inputs[0].type: x.inputs[0] for x in lookups if x.inputs[0].is_constant}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(original.op, ops.Linear):
            table = tables.get(inputs[1].type)
            if table and _are_equal(table.weights, inputs[1].weights):
                inputs = inputs[0], table, *inputs[2:]
        return original.with_inputs(inputs)

    return graph.rebuilt(build) if tables else graph


def _are_equal(first: ops.Constant, second: ops.Constant) -> bool:
    if first.scale is not None or second.scale is not None:
        return False
    if first.array.__array_interface__ == second.array.__array_interface__:
        return True
    # Different tables differ within the first block.
    return all(map(np.array_equal, first.blocks(), second.blocks()))
