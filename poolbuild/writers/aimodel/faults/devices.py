"""Forms that devices take better than the plain ones. The numbers are issues of apple/coreai-torch.

The CPU gets all of these right, so no test on Linux can show the faults.
"""

from __future__ import annotations

from poolbuild.errors import listing
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, apply
from poolbuild.passes.lower.capabilities import Capabilities


def with_four_axes_before_hard_swish(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """On the Neural Engine, a product of two matrices is reported to be 4% off before one (51).

    Before: y = hard_swish(linear(x))
    After:  y = reshape(hard_swish(linear(reshape(x, [1, 1, rows, columns]))))
    """

    def rule(node: Node, original: Node) -> Node | None:
        if node.op.name != "hard_swish" or node.rank != 2:
            return None
        (product,) = node.inputs
        if not isinstance(product.op, ops.Linear | ops.MatMul):
            return None
        x, *others = product.inputs
        wide = apply(product.op, compose.with_rank(x, 4), *others)
        wide = claimed(wide, product.origin._replace(tensor=None, axes=None))
        return compose.reshape(apply(node.op, wide), node.shape)

    return graph.rewritten(rule) if target.computes_in_half else graph


def with_top_k_in_fp32(graph: Graph, target: Capabilities, notes: list[str]) -> Graph:
    """An fp16 top-k, and the gathers that use its positions, are reported to go wrong (115)."""
    if not target.computes_in_half:
        return graph
    # Each top-k, and the positions that follow from it.
    chosen: set[Node] = set()
    kept: set[Node] = set()
    for node in graph.nodes:
        is_after = not chosen.isdisjoint(node.inputs)
        if isinstance(node.op, ops.TopK) or (is_after and isinstance(node.op, ops.Gather)):
            kept.update([node] if node.inputs[0].kind == "float" else [])
        if isinstance(node.op, ops.TopK) or (is_after and node.kind != "float"):
            chosen.add(node)
    gathers = {
        x.layer.name: None
        for x in graph.nodes
        if x in kept and x.layer and isinstance(x.op, ops.Gather)
    }
    if gathers:
        notes.append(
            f"{listing(gathers)}: an fp16 gather after a top-k is reported to go wrong on iPhones, "
            'so both stay in fp32; only precision = "fp32" is known to be right, so try this '
            "aimodel on a device"
        )
    return graph.rewritten(
        lambda node, original: (
            node.with_origin(node.origin._replace(precise=causes.CHOICE))
            if original in kept
            else None
        )
    )
