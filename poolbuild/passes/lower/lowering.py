"""Rewriting a graph until a target can say every node of it.

Before: y = silu(x), for a target that has no such op
After:  y = x * sigmoid(x)
"""

from __future__ import annotations

from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir import ops
from poolbuild.ir.graph import Graph, claimed, claims
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.traits import Trait
from poolbuild.ir.sizes import depends_on_data, is_flexible
from poolbuild.passes.layout.reshapes import merge_reshapes
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.guards import with_guards
from poolbuild.passes.lower.refusals import CUT, FLEXIBLE_INPUTS, Refusals, TargetLacksError

# Each rewrite makes a node simpler, so real chains are short. A longer one is going in circles.
_DEEPEST_REWRITE = 16


def lower(graph: Graph, target: Capabilities) -> Graph:
    """Raises TargetLacksError, naming every layer that has no exact form in the target."""
    is_measured = bool(is_flexible(graph.input_sizes) or graph.counts)

    def native(graph: Graph) -> Graph:
        graph = rewrite_to_native(graph, target)
        if not is_measured:
            return graph
        from poolbuild.passes.lower.measuring import with_run_time_sizes

        return rewrite_to_native(with_run_time_sizes(graph), target)

    graph = native(graph)
    if target.guards and (guarded := with_guards(graph, target.guards)) is not graph:
        graph = native(guarded)
    refusals = Refusals(target)
    refusals.check_shapes(graph.nodes)
    refusals.raise_any(graph)
    return graph


def rewrite_to_native(graph: Graph, target: Capabilities, postponed: Trait | None = None) -> Graph:
    """Rewrite each node that the target lacks, but for those whose trait is `postponed`."""
    if is_flexible(graph.input_sizes) and not target.flexible:
        remedy = "give each axis one size in sizes or input-shapes, or choose another target"
        raise TargetLacksError(target.target, [FLEXIBLE_INPUTS], remedy)
    refusals = Refusals(target)
    lacks_sizes = graph.has_data_sizes and not target.flexible
    for node in graph.counts.values() if lacks_sizes else ():
        if node in graph.uses and node.inputs:
            refusals.add(node, "a size that depends on the data")

    def lowered(node: Node, depth: int) -> Node:
        is_postponed = postponed and node.op.has(postponed) and target.fits_rank(node)
        if isinstance(node.op, ops.Pick) and isinstance(node.inputs[0].op, ops.Tuple):
            return node.inputs[0].inputs[node.op.index]
        if not node.inputs or is_postponed or isinstance(node.op, ops.Tuple | ops.Pick):
            return node
        if all(source.is_constant for source in node.inputs) and not target.flexible:
            # Such a target has no ranges, so those that were left to run time are folded now.
            node = claimed(apply(node.op, *node.inputs), node.origin)
        if not node.inputs or target.is_native(node):
            return node
        replacement = _rewritten(node, target, depth)
        parts = claims(replacement, node.origin)
        done: dict[Node, Node] = {}
        for part in parts.values():
            inputs = tuple(done.get(source, source) for source in part.inputs)
            done[part] = lowered(part.with_inputs(inputs), depth + 1)
        return done[parts[replacement]] if parts else replacement

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node = original.with_inputs(inputs)
        if (
            lacks_sizes
            and not isinstance(node.op, ops.Control)
            and _has_data_sizes(original, graph)
        ):
            return node
        try:
            return lowered(node, 0)
        except ModelError as error:
            refusals.add(node, error.cause, error.remedy)
            return node

    graph = merge_reshapes(graph.rebuilt(build))
    refusals.raise_any(graph)
    return graph


def _has_data_sizes(node: Node, graph: Graph) -> bool:
    types = [x.type for x in (node, *node.inputs)] + list(node.type.parts)
    return graph.sources(node) != node.inputs or any(depends_on_data(x.shape) for x in types)


def _rewritten(node: Node, target: Capabilities, depth: int) -> Node:
    # Many models need no rewrite at all.
    from poolbuild.passes.lower.rewrites import rewrite

    replacement = rewrite(node, target) if depth < _DEEPEST_REWRITE else None
    if replacement is None:
        limit = "" if target.fits_rank(node) else f", above its limit of rank {target.max_rank}"
        raise UnsupportedError(f"{node.op.name} of {node.inputs[0].type}{limit}", CUT)
    assert replacement.type == node.type, f"{replacement} can't replace {node}"
    return replacement
