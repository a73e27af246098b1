"""Some max pools start from a fixed floor, and so give that for a window of lower values."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node


def masked_pools(graph: Graph, floor: int) -> list[Layer]:
    """Each max pool behind a mask, which is how values that low come about."""
    masked: set[Node] = set()
    pools = []
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Binary | ops.Where) or op.moves_data:
            if not masked.isdisjoint(node.inputs) or _is_mask(node, -floor):
                masked.add(node)
        elif op.name == "max_pool" and node.inputs[0] in masked and node.layer:
            pools.append(node.layer)
    return pools


def floor_warnings(graph: Graph, floor: int, whose_pool: str) -> list[str]:
    return [
        f"layer {layer.name!r}: its input is masked with a value below {floor:,}, "
        f"and {whose_pool} gives that limit for a window that is masked throughout"
        for layer in masked_pools(graph, floor)
    ]


def _is_mask(node: Node, beyond: float) -> bool:
    """Whether the node brings in a constant of a larger magnitude than `beyond`."""
    if not isinstance(node.op, ops.Binary | ops.Where) or node.kind != "float":
        return False
    constants = (x for x in node.inputs if x.is_constant and x.kind == "float")
    peaks = (abs(x.value).max(initial=0) for x in constants)
    # A mask may be subtracted as well as added, but a bound on the values is no mask.
    return node.op.name not in ("div", "max", "min") and any(peak > beyond for peak in peaks)
