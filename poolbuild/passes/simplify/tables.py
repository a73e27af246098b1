"""Storing equal weights once, such as a language model's embedding table.

Before: e = gather(table, ids); logits = linear(h, copy of table)
After:  e = gather(table, ids); logits = linear(h, table)

Such models often use one table at both ends, and exporters write it twice, once transposed.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node

# Only weights that agree in their first elements are read in full, and only a few of those.
_GLANCE, _MOST_ALIKE = 16, 8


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


def share_weights_of_branches(graph: Graph) -> Graph:
    """An exporter may give each branch its own copy of the same weights."""
    alike: dict[object, list[Node]] = {}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        if not original.is_constant or original.kind != "float" or original.quantized:
            return original.with_inputs(inputs)
        weights = original.weights
        earlier = alike.setdefault((original.type, weights.array.flat[:_GLANCE].tobytes()), [])
        twin = next((x for x in earlier[:_MOST_ALIKE] if _are_equal(x.weights, weights)), None)
        earlier += [] if twin else [original]
        return twin or original

    return graph.rebuilt(build) if graph.has_control_flow else graph


def _are_equal(first: ops.Constant, second: ops.Constant) -> bool:
    if first.scale is not None or second.scale is not None:
        return False
    if first.array.__array_interface__ == second.array.__array_interface__:
        return True
    # Different tables differ within the first block.
    return all(map(np.array_equal, first.blocks(), second.blocks()))
