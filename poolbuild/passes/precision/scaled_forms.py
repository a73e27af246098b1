"""Norms and quotients, scaled by powers of two so that half precision holds every step.

They give the same in fp32. They are for a target where one step in fp32 costs much of the model.

Before: y = sqrt(sum(x * x))       After: z = x * (8 / peak);  y = sqrt(mean(z * z)) * peak * c
Before: y = a / max(b, 1e-9)       After: y = a / max(b, 2**-14) / s / s, where s is mostly 1
"""

from __future__ import annotations

import math
from typing import NamedTuple

from poolbuild.ir import causes, ops
from poolbuild.ir.compose import binary, clip, reduce, unary
from poolbuild.ir.graph import Graph, claimed
from poolbuild.ir.nodes import Node, constant_power
from poolbuild.ir.ranges import usual_range
from poolbuild.ir.sizes import count, fixed, is_flexible
from poolbuild.ir.tensors import SMALLEST_NORMAL_HALF

# With these, a scale is a normal number in half precision for any peak, and so is this epsilon.
SCALED_PEAK, SMALLEST_PEAK, SMALLEST_EPSILON = 8, 2.0**-10, 0.99e-12


class Scaled(NamedTuple):
    """`values` is a tensor times SCALED_PEAK / `peak`."""

    values: Node
    peak: Node


def scaled_to_its_peak(x: Node, axes: tuple[int, ...], floor: float = SMALLEST_PEAK) -> Scaled:
    peak = binary("max", reduce("max", unary("abs", x), axes), floor)
    return Scaled(x * (SCALED_PEAK / peak), peak)


def is_scaled_to_its_peak(node: Node) -> bool:
    step = node
    for name, position in (("mul", 1), ("div", 1), ("max", 0), ("reduce_max", 0), ("abs", 0)):
        if step.op.name != name:
            return False
        step = step.inputs[position]
    return step is node.inputs[0]


def with_scaled_forms(graph: Graph) -> Graph:
    def build(original: Node, inputs: tuple[Node, ...]) -> Node:
        node, name = original.with_inputs(inputs), original.op.name
        if node.kind != "float" or node.origin.precise not in ("", causes.SQUARES):
            return node
        found = _length(node) if name == "sqrt" else _quotient(node) if name == "div" else None
        return claimed(found, node.origin._replace(precise="")) if found else node

    is_needed = any(x.op.name in ("div", "sqrt") for x in graph.nodes)
    return graph.rebuilt(build) if is_needed else graph


def _length(root: Node) -> Node | None:
    (total,) = root.inputs
    if not isinstance(total.op, ops.Reduce) or total.op.function not in ("mean", "sum"):
        return None
    (squares,), axes = total.inputs, total.op.axes
    sizes = [squares.shape[axis] for axis in axes]
    if constant_power(squares) != 2 or is_flexible(sizes) or 0 in sizes:
        return None
    x = squares.inputs[0]
    # With an infinity, the scaling would give NaN.
    if x.shape != squares.shape or usual_range(x).has_infinity:
        return None
    terms = fixed(count(sizes)) if total.op.function == "sum" else 1
    scaled, peak = scaled_to_its_peak(x, axes)
    size = unary("sqrt", reduce("mean", scaled * scaled, axes))
    return size * (math.sqrt(terms) / SCALED_PEAK) * peak


def _quotient(node: Node) -> Node | None:
    """By a value that a tiny number keeps from 0."""
    a, divisor = node.inputs
    op, least = divisor.op, SMALLEST_NORMAL_HALF
    if isinstance(op, ops.Clip) and SMALLEST_EPSILON < op.low < least and op.high > 1e38:
        (b,) = divisor.inputs
        root = clip(unary("sqrt", clip(b, 0, least) / least), math.sqrt(op.low / least), 1)
        return a / binary("max", b, least) / root / root
    if op.name != "add" or not divisor.inputs[1].is_constant or count(divisor.inputs[1].shape) != 1:
        return None
    b, epsilon = divisor.inputs[0], float(divisor.inputs[1].value.item())
    if not least**2 < epsilon < least or b.shape != divisor.shape:
        return None
    if (values := usual_range(b)).low < 0 or values.has_infinity:
        return None
    most = binary("max", b, least)
    return a / most / (b / most + least / most * (epsilon / least))
