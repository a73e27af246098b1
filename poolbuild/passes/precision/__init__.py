"""Deciding, once for every target, how precisely each node is stored and computed."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision.half import single_precision_nodes, weights_out_of_range

# Smaller tensors save next to nothing, and they tend to be the most sensitive ones.
_SMALLEST_QUANTIZED = 1024


class Precision(NamedTuple):
    """A node in neither set is stored and computed in fp32."""

    # These store their constants in fp16, and compute in it too if the target can.
    half: frozenset[Node] = frozenset()
    # These store their weights, which are their second input, in int8.
    int8: frozenset[Node] = frozenset()

    def of_weights(self, node: Node) -> str:
        return "int8" if node in self.int8 else "fp16" if node in self.half else "fp32"


def assign_precision(
    graph: Graph, wanted: str, target: Capabilities, notes: list[str]
) -> Precision:
    """`graph` is lowered, so each node is one of the target's ops."""
    int8 = frozenset(filter(_is_worth_quantizing, graph.nodes) if wanted == "int8" else ())
    if wanted != "fp32" and target.computes_in_half:
        return Precision(frozenset(graph.nodes) - single_precision_nodes(graph, notes), int8)
    if wanted == "fp16":
        return Precision(frozenset(graph.nodes) - weights_out_of_range(graph, notes))
    return Precision(int8=int8)


def keep_in_fp32(graph: Graph, layers: Collection[Layer]) -> Graph:
    """The keep-fp32 setting: these layers are neither halved nor quantised."""

    def rule(node: Node, original: Node) -> Node | None:
        return (
            node.with_origin(node.origin._replace(precise=True)) if node.layer in layers else None
        )

    return graph.rewritten(rule) if layers else graph


def _is_worth_quantizing(node: Node) -> bool:
    if not isinstance(node.op.core, ops.Conv | ops.ConvTranspose | ops.Linear):
        return False
    weights = node.inputs[1].op
    if node.origin.precise or not isinstance(weights, ops.Constant):
        return False
    is_large = weights.array.size >= _SMALLEST_QUANTIZED
    return is_large and all(np.isfinite(block).all() for block in weights.blocks())
