"""Deciding, once for every target, how precisely each node is stored and computed."""

from collections.abc import Collection
from typing import NamedTuple

from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.half import single_precision_nodes, weights_out_of_range


class Precision(NamedTuple):
    """How precisely floats are stored and computed. A node that is not in `half` is in fp32."""

    # These store their constants in fp16, and compute in it too if the target can.
    half: frozenset[Node] = frozenset()


def assign_precision(
    graph: Graph, wanted: str, target: Capabilities, notes: list[str]
) -> Precision:
    """`graph` is lowered, so each node is one of the target's ops."""
    if target.computes_in_half:
        return Precision(frozenset(graph.nodes) - single_precision_nodes(graph, notes))
    if wanted == "fp16":
        return Precision(frozenset(graph.nodes) - weights_out_of_range(graph, notes))
    return Precision()


def keep_in_fp32(graph: Graph, layers: Collection[Layer]) -> Graph:
    """The keep-fp32 setting: these layers are neither halved nor quantised."""

    def rule(node: Node, original: Node) -> Node | None:
        return (
            node.with_origin(node.origin._replace(precise=True)) if node.layer in layers else None
        )

    return graph.rewritten(rule) if layers else graph
