"""Taking a max pool's values from the op that already gives its indices.

Before: values = max_pool(x); indices = max_with_indices(x)[1]
After:  both = max_with_indices(x); values = both[0]; indices = both[1]
"""

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.passes.simplify.common import merge_common


def share_max_pools(graph: Graph) -> Graph:
    with_indices = {
        (node.inputs[0], node.op.windows)
        for node in graph.nodes
        if isinstance(node.op, ops.MaxWithIndices)
    }

    def rule(node: Node, original: Node) -> Node | None:
        op = node.op
        if not isinstance(op, ops.Pool) or op.kind != "max":
            return None
        if (original.inputs[0], op.windows) not in with_indices:
            return None
        return apply(ops.Pick(0), apply(ops.MaxWithIndices(op.windows), *node.inputs))

    return merge_common(graph.rewritten(rule)) if with_indices else graph
