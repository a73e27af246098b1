"""The guards for faults that several runtimes have, at infinities and at NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import binary, unary, where
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ranges import ORDINARY
from poolbuild.ir.tensors import LOWEST
from poolbuild.passes.lower.guards import Facts, Guard

# A sigmoid that stops short of 0 stops below this, which only such a factor makes count.
_FLOOR_OF_A_GATE, _HUGE = 1e-37, 1e24


def carrying_nan(names: Collection[str]) -> Guard:
    """For ops that make a number of NaN."""

    def is_needed(node: Node, facts: Facts) -> bool:
        is_given = node.kind == "float" and any(facts.floats[x].has_nan for x in node.inputs)
        return is_given and facts.is_watched(node)

    def cure(node: Node, result: Node) -> Node:
        given = node.inputs if isinstance(node.op, ops.Binary) else node.inputs[:1]
        for x in given:
            if not x.is_constant or (x.value != x.value).any():
                result = where(binary("greater_equal", x, -math.inf), result, x)
        return result

    return Guard(names, is_needed, cure)


def keeping_infinity(
    names: Collection[str], is_affected: Callable[[Node, Facts], bool] = lambda *_: True
) -> Guard:
    """For ops that clip their result to the largest float."""

    def is_needed(node: Node, facts: Facts) -> bool:
        return node.kind == "float" and is_affected(node, facts) and facts.shows_infinity(node)

    def cure(node: Node, result: Node) -> Node:
        a, *others = node.inputs
        if isinstance(node.op.core, ops.Pool | ops.Reduce):
            # Only an infinity is still at the limit when it is halved.
            size = unary("abs", apply(node.op, a * 0.5))
        else:
            poles = {"div": others, "pow": [a]}.get(node.op.name, [])
            causes = [
                *map(compose.is_infinite, node.inputs),
                *(binary("equal", x, 0) for x in poles),
            ]
            # A GPU has choices, but no logic.
            size = result.operand(0)
            for cause in causes:
                size = where(cause, unary("abs", result), size)
        infinity = where(binary("greater", result, 0), result.operand(math.inf), -math.inf)
        return where(binary("greater_equal", size, -LOWEST), infinity, result)

    return Guard(names, is_needed, cure)


def _gates_a_mask(node: Node, facts: Facts) -> bool:
    products = (x for x in facts.graph.users[node] if x.op.name == "mul")
    return any(facts.floats[x].low < -_HUGE for product in products for x in product.inputs)


def closed(gate: Node) -> Node:
    """A sigmoid's result, with 0 where it has stopped just short of that."""
    return where(binary("less", gate, _FLOOR_OF_A_GATE), gate.operand(0), gate)


# For a sigmoid that is never quite 0.
CLOSING_GATES = Guard(("sigmoid",), _gates_a_mask, lambda _, gate: closed(gate))


def holds_extreme(op: ops.ArgReduce, x: Node) -> Node:
    """1.0 at each place that the op may pick."""
    comparison = "greater_equal" if op.function == "max" else "less_equal"
    return compose.holds(comparison, x, compose.reduce(op.function, x, [op.axis]))


def can_be_very_low(node: Node, facts: Facts) -> bool:
    """Whether its input can be a mask, or -inf."""
    return node.inputs[0].kind == "float" and facts.given(node).low < -ORDINARY
