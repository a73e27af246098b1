"""Rewriting a graph until a target can say every node of it."""

from __future__ import annotations

from poolbuild.errors import ModelError, UnsupportedError, listing
from poolbuild.ir.graph import Graph, Node, stand_in, unclaimed
from poolbuild.ir.sizes import is_flexible
from poolbuild.passes.capabilities import Capabilities
from poolbuild.passes.flexible import reshape_to_run_time_sizes
from poolbuild.passes.identities import merge_reshapes

# Each rewrite makes a node simpler, so real chains are short. A longer one is going in circles.
_DEEPEST_REWRITE = 16
_CUT = "change those layers, cut the model before them with outputs, or choose another target"


class TargetLacksError(UnsupportedError):
    def __init__(self, target: str, lacks: list[str], remedy: str) -> None:
        super().__init__("\n  ".join([f"the target {target} can't hold:", *lacks]), remedy)
        self.lacks = lacks


def lower(graph: Graph, target: Capabilities) -> Graph:
    """Raises TargetLacksError, naming every layer that has no exact form in the target."""
    has_flexible_inputs = any(is_flexible(port.node.shape) for port in graph.inputs)
    if has_flexible_inputs and not target.flexible:
        remedy = "give each input one shape in input-shapes, or choose another target"
        raise TargetLacksError(target.target, ["flexible input sizes"], remedy)
    refused: dict[str, dict[str, None]] = {}
    remedies: dict[str, None] = {}

    def refuse(node: Node, cause: str) -> None:
        what = f"{node.layer.type} ({cause})" if node.layer else cause
        refused.setdefault(what, {})[node.layer.name if node.layer else node.tensor or ""] = None

    def rule(node: Node, original: Node) -> Node | None:
        try:
            return _lowered(node, target, 0)
        except ModelError as error:
            refuse(node, error.cause)
            remedies[error.remedy] = None
            return None

    lowered = merge_reshapes(graph.rewritten(rule))
    if has_flexible_inputs and not refused:
        lowered = lowered.rewritten(lambda node, _: reshape_to_run_time_sizes(node))
    ends = [port.node for port in (*lowered.inputs, *lowered.outputs)]
    for node in ends if refused else (*ends, *lowered.nodes):
        if node.rank > target.max_rank:
            refuse(node, f"a tensor of rank {node.rank}, above its limit of {target.max_rank}")
        elif 0 in node.shape:
            refuse(node, "an empty tensor")
    if refused:
        lacks = [f"{what}: {listing(names, most=50)}" for what, names in refused.items()]
        raise TargetLacksError(target.target, lacks, "\n".join(remedies) or _CUT)
    return lowered


def _lowered(node: Node, target: Capabilities, depth: int) -> Node:
    if not node.inputs or target.is_native(node):
        return node
    # Many models need no rewrite at all.
    from poolbuild.passes.rewrites import rewrite

    replacement = rewrite(node, target) if depth < _DEEPEST_REWRITE else None
    if replacement is None:
        x = node.inputs[0]
        limit = "" if target.fits_rank(node) else f", above its limit of rank {target.max_rank}"
        raise UnsupportedError(f"{node.op.name} of {x.kind}{list(x.shape)}{limit}", _CUT)
    parts = unclaimed([replacement])
    stand_in(replacement, node)
    done: dict[Node, Node] = {}
    for part in parts:
        inputs = tuple(done.get(source, source) for source in part.inputs)
        done[part] = _lowered(part.with_inputs(inputs), target, depth + 1)
    return done.get(replacement, replacement)
