"""Finding composite ops, however an exporter spelt them.

Before: y = x * 0.5 * (1 + erf(x / 1.414))
After:  y = gelu(x)

A target that has the op then runs it in one step. For the others, lowering writes it out again.
"""

from poolbuild.ir import compose
from poolbuild.ir.graph import Graph, unclaimed, walk
from poolbuild.ir.nodes import Node
from poolbuild.passes.layout.reshapes import merge_reshapes
from poolbuild.passes.recognise import activations, gains
from poolbuild.passes.recognise.patterns import Rule
from poolbuild.passes.simplify.common import merge_common

# At each node, the first rule that fits is applied.
RULES = (
    activations.SILU,
    activations.MISH,
    activations.GELU,
    activations.GELU_TANH,
    gains.RESPONSE_NORM,
)


def recognise(graph: Graph) -> Graph:
    # Most convolutional nets have none of these, so each search is loaded only if it may succeed.
    present = {node.op.name for node in graph.nodes}
    if present & {"sqrt", "pow"}:
        from poolbuild.passes.recognise.norms import recognise_norms

        graph = recognise_norms(graph)
        present = {node.op.name for node in graph.nodes}
    if present >= {"softmax", "matmul"}:
        from poolbuild.passes.recognise.attention import recognise_attention

        graph = merge_common(merge_reshapes(recognise_attention(graph)))
    rules = [rule for rule in RULES if rule.needs in present]

    def replace_node(node: Node, original: Node) -> Node | None:
        return next(filter(None, (_applied(rule, node) for rule in rules)), None)

    return graph.rewritten(replace_node) if rules else graph


def _applied(rule: Rule, node: Node) -> Node | None:
    for captures in rule.pattern.matches(node, {}):
        found = rule.build(**captures)
        # A constant in the pattern can have broadcast the result to more axes.
        if found and found.type == node.type:
            sources = [source for made in unclaimed([found]) for source in made.inputs]
            replaced = walk([node], stop=lambda step: step in sources)  # noqa: B023
            cause = max((step.origin.precise for step in replaced), default="")
            return compose.precise(found, cause=cause) if cause else found
    return None
