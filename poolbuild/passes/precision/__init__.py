"""Deciding, once for every target, how precisely each node is stored and computed.

plan.py       holds what the settings ask for each layer
forms.py      rewrites steps so that half precision can take them, as `scaled_forms.py` does
measured.py   marks the steps that it gets wrong on the samples
needs.py      marks those that it would get wrong, from `magnitudes.py` and `structure.py`
half.py       turns the marks into what a lowered graph keeps in fp32
exact_halves.py  finds what an fp32 artifact can store in fp16 and lose nothing
"""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from poolbuild.ir import causes
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Layer, Node
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.precision import half
from poolbuild.passes.precision.plan import Plan


class Precision(NamedTuple):
    """How precisely floats are stored and computed. A node that is not in `half` is in fp32."""

    # These store their constants in fp16, and compute in it too if the target can.
    half: frozenset[Node] = frozenset()
    # The steps that must compute in fp32 where others may not, each with its cause.
    exact: Mapping[Node, str] = MappingProxyType({})


def assign_precision(graph: Graph, plan: Plan, target: Capabilities, notes: list[str]) -> Precision:
    """`graph` is lowered, so each node is one of the target's ops."""
    if target.computes_in_half:
        exact = half.single_precision_nodes(graph, notes)
        return Precision(frozenset(graph.nodes).difference(exact), exact)
    exact = {}
    if target.is_halved_by_apps:
        # In a quantised file, the setting is about weights.
        is_quantized = plan.usual not in ("fp16", "fp32")
        ignored = (*causes.MILD, causes.SETTING) if is_quantized else causes.MILD
        exact = half.kept_from_accelerators(graph, ignored)
    if plan.has("fp16"):
        halved = frozenset(node for node in graph.nodes if plan.of(node) == "fp16")
        return Precision(halved.difference(half.weights_out_of_range(graph, notes)), exact)
    return Precision(exact=exact)


def keep_in_fp32(graph: Graph, layers: Collection[Layer], cause: str = causes.SETTING) -> Graph:
    """These layers are neither halved nor quantised."""

    def rule(node: Node, original: Node) -> Node | None:
        is_kept = node.layer in layers
        return node.with_origin(node.origin._replace(precise=cause)) if is_kept else None

    return graph.rewritten(rule) if layers else graph
