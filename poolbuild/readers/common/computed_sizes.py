"""Short vectors that are computed as the model runs, and the sizes that they hold.

Exporters join known sizes and computed ones into one shape, so each element is traced on its own.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import Frozen
from poolbuild.ir.graph import Graph
from poolbuild.ir.intervals import Range
from poolbuild.ir.nodes import Node
from poolbuild.ir.ranges import CERTAIN, Ranges
from poolbuild.ir.size_arithmetic import element_of
from poolbuild.ir.sizes import Size, count, fixed_shape, is_flexible, largest
from poolbuild.ir.tensors import Array
from poolbuild.readers.common.parameters import LayerCall

_DEEPEST_TRACE = 12
# The source leaves a cast undefined once it overflows. This bound leaves room to add such numbers.
_LARGEST_CAST = 2**48
_ROUNDING = 2.0**-12


class Computed(Frozen):
    """An element that is known only at run time."""

    # Equal for two that are always equal.
    key: Hashable
    # A tensor that holds it, with as few other elements as could be found.
    holder: Node


def traced(x: Node, depth: int = _DEEPEST_TRACE) -> Array:
    """Each element of a short tensor: a number, a size, or a `Computed`."""
    if x.is_known:
        return x.known_value.astype(object)
    op, shape = x.op, fixed_shape(x.shape)
    if depth and x.inputs and all(map(is_short, x.inputs)):
        if isinstance(op, ops.Gather) and x.inputs[1].is_constant:
            return op.evaluate([traced(x.inputs[0], depth - 1), x.inputs[1].value])
        if isinstance(op, ops.Concat | ops.Reshape | ops.Transpose | ops.Slice | ops.Tile):
            if not op.has_flexible_offsets:
                return np.asarray(op.evaluate([traced(y, depth - 1) for y in x.inputs]), object)
        elif isinstance(op, ops.Elementwise):
            each = np.frompyfunc(lambda *operands: _result(x, operands), len(x.inputs), 1)
            return np.asarray(each(*(traced(y, depth - 1) for y in x.inputs)), object)
    elements = (Computed((x, at), x) for at in range(math.prod(shape)))
    return np.fromiter(elements, object).reshape(shape)


def is_short(x: Node) -> bool:
    is_tensor = x.dtype != "tuple" and not is_flexible(x.shape)
    return is_tensor and largest(count(x.shape)) <= 2 * limits.RANK


def _result(x: Node, operands: tuple[Any, ...]) -> Any:
    if not any(isinstance(each, Computed) for each in operands):
        known = element_of(x.op, [y.dtype for y in x.inputs], x.dtype, *operands)
        if known is not None:
            return known
    elif x.op == ops.Cast("int64") and x.inputs[0].kind == "int":
        return operands[0]
    keys = (each.key if isinstance(each, Computed) else each for each in operands)
    return Computed((x.op, x.dtype, *keys), x)


def sizes_held(call: LayerCall, vector: Node, low: int, high: int) -> tuple[Size, ...]:
    """Those that are computed are held between the two bounds."""
    vector, sizes = compose.reshape(vector, (count(vector.shape),)), []
    ranges, made = _RangesOfCounts(Graph([], []), CERTAIN), call.step.assembly.computed_sizes
    for at, element in enumerate(traced(vector)):
        if not isinstance(element, Computed):
            sizes.append(element)
            continue
        least, most = map(int, ranges[element.holder].clipped(low, high)[:2])
        if (key := (element.key, least, most)) not in made:
            scalar = compose.cast(compose.reshape(compose.narrow(vector, 0, at, 1), ()), "int64")
            within = compose.binary("min", compose.binary("max", scalar, least), most)
            made[key] = call.step.size_from_data(within, least, most)
        sizes.append(call.step.as_assumed(made[key]))
    return tuple(sizes)


def lowest(x: Node) -> float:
    return _RangesOfCounts(Graph([], []), CERTAIN)[x].low


class _RangesOfCounts(Ranges):
    """Ranges that hold however floats are rounded on the way to a whole number."""

    def unwrapped(self, node: Node) -> Range:
        found = super().unwrapped(node)
        if isinstance(node.op, ops.Cast) and node.inputs[0].kind == "float" != node.kind:
            return found.clipped(-_LARGEST_CAST, _LARGEST_CAST)
        if node.kind != "float" or node.is_constant:
            return found
        # Rounding never carries a value past a whole number.
        low, high = (0 if math.isinf(x) or x % 1 == 0 else abs(x) * _ROUNDING for x in found[:2])
        return Range(found.low - low, found.high + high, found.has_nan)
