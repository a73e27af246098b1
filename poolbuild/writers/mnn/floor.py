"""MNN's max pool starts from -2**24, so it gives that for a window of lower values."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node

_FLOOR = -(2**24)


def floor_warnings(graph: Graph) -> list[str]:
    """One for each max pool behind a mask, which is how values that low come about."""
    masked: set[Node] = set()
    warnings = []
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Binary | ops.Where) or op.moves_data:
            if not masked.isdisjoint(node.inputs) or _masks(node):
                masked.add(node)
        elif op.name == "max_pool" and node.inputs[0] in masked and node.layer:
            warnings.append(
                f"layer {node.layer.name!r}: its input is masked with a value below {_FLOOR:,}, "
                "and MNN's max pool gives that limit for a window that is masked throughout"
            )
    return warnings


def _masks(node: Node) -> bool:
    if not isinstance(node.op, ops.Binary | ops.Where) or node.kind != "float":
        return False
    numbers = [x.value for x in node.inputs if x.is_constant and x.kind == "float"]
    # A mask may be subtracted as well as added, but a bound on the values is no mask.
    return node.op.name not in ("div", "max", "min") and any(
        abs(x).max() > -_FLOOR for x in numbers
    )
