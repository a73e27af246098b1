"""Masks that are made of flags and of one low number, which half precision can prepare itself.

Before: mask = (1 - given) * -3.4e38
After:  mask = (1 - given) * -8192, whose rows have their highest values at the same places
"""

from __future__ import annotations

import math

import numpy as np

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import walk
from poolbuild.ir.nodes import Node, apply

# Several masks of this size can be added up.
UNIT = 2.0**13
# A term of this size or more is taken for a mask. Half precision rounds it to whole numbers.
SMALLEST_MASK = 1024.0
# The ops whose results may be flags.
_GIVEN = (ops.Cast, ops.Input)


def low_number_of(mask: Node) -> float | None:
    """Its size, if each of the mask's values is 0 or a whole multiple of about that."""
    sizes: set[float] = set()
    for node in walk([mask], sources=_terms):
        if node.is_constant:
            if (own := np.abs(node.value[node.value != 0])).size:
                sizes |= {float(own.min()), float(own.max())}
        elif not _terms(node):
            return None
    is_one_size = sizes and min(sizes) >= SMALLEST_MASK and max(sizes) <= 2 * min(sizes)
    return max(sizes) if is_one_size else None


def in_units(mask: Node, size: float) -> Node:
    """The mask, scaled by a power of two that brings its low number to about `UNIT`."""
    scale = UNIT / 2.0 ** math.ceil(math.log2(size))
    done: dict[Node, Node] = {}
    for node in walk([mask], sources=_terms):
        if node.is_constant:
            done[node] = compose.floats(node.value * np.float32(scale))
            continue
        terms = _terms(node)
        inputs = [done[x] if x in terms else x for x in node.inputs]
        if isinstance(node.op, ops.Where) and len(terms) == 1:
            inputs[2] = compose.floats(0)
        done[node] = apply(node.op, *inputs)
    return done[mask]


def _terms(node: Node) -> tuple[Node, ...]:
    """The inputs that scale with it, or none if it isn't made of masks alone."""
    op = node.op
    if isinstance(op, ops.Where):
        condition, chosen, other = node.inputs
        # As in inverted.masked_fill(inverted.bool(), lowest), where what is left is 0.
        is_zero = condition.op == ops.Cast("bool") and condition.inputs[0] is other
        return (chosen,) if is_zero else (chosen, other)
    if op.name == "mul":
        factors = [x for x in node.inputs if not _is_flags(x)]
        return tuple(factors) if len(factors) == 1 else ()
    if isinstance(op, ops.Pad) and op.value:
        return ()
    is_linear = op.moves_data or op.name in ("add", "sub", "neg", "max", "min")
    return tuple(x for x in node.inputs if x.kind == "float") if is_linear else ()


def _is_flags(node: Node) -> bool:
    """Whether it follows from inputs, casts and small whole numbers, and so is a multiplier."""

    def parts(step: Node) -> tuple[Node, ...]:
        is_plain = step.op.moves_data or step.op.name in ("add", "sub", "mul", "max", "min")
        return tuple(x for x in step.inputs if x.kind == "float") if is_plain else ()

    leaves = (x for x in walk([node], sources=parts) if not parts(x))
    return all(
        bool(np.isin(x.value, (-1, 0, 1)).all()) if x.is_constant else isinstance(x.op, _GIVEN)
        for x in leaves
    )
