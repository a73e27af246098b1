"""A float of any size is exact as a whole number, so it needs no wide integer to be sorted.

Before: y = top_k(cast(x, int64))
After:  y = cast(top_k(trunc(x)), int64)
"""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.intervals import Range
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ranges import Ranges
from poolbuild.ir.tensors import EXACT_IN_FLOAT
from poolbuild.passes.lower.integers.needs import values_of


def with_whole_floats(graph: Graph, ranges: Ranges, held: Range) -> Graph:
    """`held` is what the target's integers hold."""
    floats: dict[Node, Node] = {}

    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node, op = original.with_inputs(inputs), original.op
        if isinstance(op, ops.Cast) and inputs[0].kind == "float":
            if node.dtype == "int64" and not ranges[original].is_within(held):
                floats[original] = _truncated(inputs[0], ranges[original.inputs[0]])
            return node
        given = values_of(original)
        if not any(x in floats for x in given):
            return node
        stays_exact = op.moves_data or op.has("never_rounds") or isinstance(op, ops.Pick)
        if isinstance(op, ops.Cast):
            stays_exact = node.kind != "int"
        if not stays_exact or not all(x in floats or _is_small(ranges[x]) for x in given):
            return node
        if isinstance(op, ops.Pad) and abs(op.value) > EXACT_IN_FLOAT:
            return node
        if isinstance(op, ops.Pick):
            result = apply(op, floats[original.inputs[0]])
        else:
            operands, places = list(inputs), op.value_inputs
            pairs = zip(given, inputs[places], strict=True)
            operands[places] = [floats.get(x) or compose.cast(y, "float32") for x, y in pairs]
            is_cast = isinstance(op, ops.Cast)
            result = compose.cast(operands[0], node.dtype) if is_cast else apply(op, *operands)
        is_changed = result.type != node.type
        origin = node.origin._replace(tensor=None) if is_changed else node.origin
        result = claimed(compose.precise(result, *inputs), origin)
        if not is_changed:
            return result
        floats[original] = result
        if node.dtype == "tuple":
            return node
        return claimed(compose.precise(compose.cast(result, node.dtype)), node.origin)

    is_cast = (isinstance(x.op, ops.Cast) and x.inputs[0].kind == "float" for x in graph.nodes)
    return graph.rebuilt(build) if any(is_cast) else graph


def _truncated(x: Node, values: Range) -> Node:
    needs_no_sign = values.low >= 0 and not x.op.has("jumps")
    return compose.unary("floor", x) if needs_no_sign else compose.truncated(x)


def _is_small(values: Range) -> bool:
    return values.magnitude <= EXACT_IN_FLOAT
