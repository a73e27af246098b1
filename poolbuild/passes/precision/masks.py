"""Making an attention mask safe in half precision.

Before: p = softmax(scores + mask)             where the mask holds 0 and -3.4e38
After:  top = max(mask) over each row          once for all layers
        p = softmax(scores * (top > -2**28) + clip(mask - top, -30000, 0))

Half precision would turn the mask into -inf, and a fully masked row into NaN. A softmax doesn't
change when a row is shifted, so the mask is moved until each row's highest value is 0. In the
source, a row that is masked everywhere loses its scores to rounding, and comes out uniform. The
product does the same here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poolbuild import limits
from poolbuild.ir import causes, compose, ops
from poolbuild.ir.graph import Graph, walk, with_origins
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.tensors import ABSORBS_A_SCORE, LOWEST
from poolbuild.passes.precision.flag_masks import SMALLEST_MASK, UNIT, in_units, low_number_of
from poolbuild.passes.precision.structure import computed_floats
from poolbuild.passes.simplify.common import merge_common

# Far below every score of a network with norms, and with room to subtract a row's maximum.
_MASKED = -30_000.0
# The most steps from a norm to the scores that follow from it.
_FURTHEST_NORM = 16
# The size taken for a float input, since the caller may pass a mask in it.
_ANY = -LOWEST


class _Logits(NamedTuple):
    """scores + mask. None stands for zero."""

    scores: Node | None
    mask: Node | None


def with_safe_masks(graph: Graph, *, serves_fp32: bool = False) -> Graph:
    """With `serves_fp32`, it must also be exact in fp32, where scores can be of any size."""
    splitter = _Splitter(serves_fp32)

    def rule(node: Node, original: Node) -> Node | None:
        if isinstance(node.op, ops.Attention) and not node.origin.precise:
            return splitter.safe_attention(node)
        if not isinstance(node.op, ops.Softmax) or node.origin.precise:
            return None
        (logits,) = node.inputs
        if not splitter.has_mask(logits):
            return None
        if safe := splitter.made_safe(logits, node.op.axis):
            return apply(node.op, safe)
        # The mask can't be told from the scores, as when both are inputs.
        return _in_single_precision(node, lambda step: step is node or splitter.has_mask(step))

    safe = graph.rewritten(rule)
    return graph if safe is graph else merge_common(safe)


def _in_single_precision(last: Node, is_included: Callable[[Node], bool]) -> Node:
    steps = walk([last], stop=lambda step: not is_included(step))
    return with_origins(steps, lambda step: step.origin._replace(precise=causes.MASK)).get(
        last, last
    )


def _operands(node: Node) -> list[Node]:
    """The inputs whose values reach the node's own as they are, or just scaled and summed."""
    if node.op.moves_data or node.op.has("carries_masks"):
        return [x for x in node.inputs if x.kind == "float"]
    return []


class _Splitter:
    """Splits logits into their scores and their mask."""

    def __init__(self, serves_fp32: bool) -> None:
        self._serves_fp32 = serves_fp32
        # For each node, the largest constant behind it.
        self._sizes: dict[Node, float] = {}
        # The nodes that come from a layer's result, and not just from constants and inputs.
        self._has_scores: set[Node] = set()
        self._shifted: dict[tuple[Node, int, float], tuple[Node, Node | None]] = {}

    def has_mask(self, node: Node) -> bool:
        """Whether it is computed with a mask. A tensor that is only an input's values is not."""
        while node.op.moves_data and len(_operands(node)) == 1:
            node = node.inputs[0]
        return bool(node.inputs) and self._size(node) >= SMALLEST_MASK

    def _size(self, last: Node) -> float:
        pending = [last]
        while pending:
            node = pending[-1]
            if unseen := [x for x in _operands(node) if x not in self._sizes]:
                pending += unseen
                continue
            self._sizes[pending.pop()] = self._own_size(node)
            is_result = node.inputs and not _operands(node) and not isinstance(node.op, ops.Cast)
            if is_result or self._has_scores.intersection(_operands(node)):
                self._has_scores.add(node)
        return self._sizes[last]

    def _own_size(self, node: Node) -> float:
        if node.is_constant:
            has_infinity = any(np.isinf(block).any() for block in node.weights.blocks())
            return max(node.weights.largest_magnitude(), SMALLEST_MASK * has_infinity)
        if isinstance(node.op, ops.Input):
            return _ANY
        operands = _operands(node)[: 1 if node.op.name == "div" else None]
        if node.op.name == "mul":
            # In (1 - given) * -10000, the input holds only zeros and ones.
            factors = [self._sizes[x] for x in operands if x.is_constant]
            if factors and factors[0] >= SMALLEST_MASK:
                return factors[0]
        return max((self._sizes[x] for x in operands), default=0)

    def made_safe(self, logits: Node, axis: int) -> Node | None:
        """Logits with the same softmax, all within half precision's range."""
        source = logits.inputs[0]
        if isinstance(logits.op, ops.Reshape):
            keeps_rows = axis == logits.rank - 1 and source.shape[-1:] == logits.shape[-1:]
            safe = self.made_safe(source, source.rank - 1) if keeps_rows else None
            return safe and compose.reshape(safe, logits.shape)
        low = self._low_enough_for(logits)
        if low == _MASKED and (filled := self._with_a_smaller_fill(logits)):
            return filled
        scores, mask = self._split(logits) or (None, None)
        if not scores or not mask:
            return None
        shifted, is_seen = self._shifted_mask(mask, axis - logits.rank, low)
        return (scores * is_seen if is_seen else scores) + shifted

    def safe_attention(self, node: Node) -> Node | None:
        query, key, value, *mask = node.inputs
        if not mask or self._size(mask[0]) < SMALLEST_MASK:
            return None
        bias, rest = self._split(mask[0]) or (None, None)
        if not rest:
            bias, rest = None, mask[0]
        shifted, is_seen = self._shifted_mask(rest, -1, self._low_enough_for(query))
        if bias:
            shifted = shifted + (bias * is_seen if is_seen else bias)
        return apply(node.op, query * is_seen if is_seen else query, key, value, shifted)

    def _low_enough_for(self, scores: Node) -> float:
        steps = [scores]
        for _ in range(_FURTHEST_NORM if self._serves_fp32 else 0):
            if any(isinstance(x.op, ops.Standardize | ops.RmsNorm) for x in steps):
                return _MASKED
            steps = list({x: None for step in steps for x in computed_floats(step)})
        return -np.inf if self._serves_fp32 else _MASKED

    def _with_a_smaller_fill(self, logits: Node) -> Node | None:
        """Where masked scores are replaced by one number, any low number does as well."""
        if not isinstance(logits.op, ops.Where):
            return None
        condition, *values = logits.inputs
        fills = [x for x in values if self._size(x) >= SMALLEST_MASK and x.is_constant]
        others = [x for x in values if x not in fills]
        if len(fills) != 1 or fills[0].value.size != 1 or self.has_mask(others[0]):
            return None
        fill = fills[0] if np.isinf(fills[0].value) else compose.binary("max", fills[0], _MASKED)
        return apply(logits.op, condition, *(fill if x in fills else x for x in values))

    def _shifted_mask(self, mask: Node, axis: int, low: float) -> tuple[Node, Node | None]:
        """The shifted mask, and 0 for each row that loses its scores. `axis` is negative."""
        if (mask, axis, low) not in self._shifted:
            shifted, seen = _from_flags(mask, axis, low) or self._in_fp32(mask, axis, low)
            is_all_seen = not seen or (seen.is_constant and seen.value.all())
            self._shifted[mask, axis, low] = shifted, None if is_all_seen else seen
        return self._shifted[mask, axis, low]

    def _in_fp32(self, mask: Node, axis: int, low: float) -> tuple[Node, Node | None]:
        exact = _in_single_precision(mask, lambda step: bool(_operands(step)))
        below, top = _below_each_top(exact, axis)
        shifted = below if np.isinf(low) else compose.clip(below, low, 0)
        seen = compose.holds("less", compose.unary("abs", top), ABSORBS_A_SCORE)
        seen = compose.precise(seen, cause=causes.MASK)
        is_all_seen = self._size(mask) < ABSORBS_A_SCORE
        return compose.precise(shifted, cause=causes.MASK), None if is_all_seen else seen

    def _split(self, node: Node, depth: int = 0) -> _Logits | None:
        if self._size(node) < SMALLEST_MASK:
            return _Logits(node, None)
        is_biased = node.op.name == "add" and min(map(self._size, node.inputs)) < SMALLEST_MASK
        if node not in self._has_scores and not is_biased:
            return _Logits(None, node)
        if node.op.moves_data or depth > limits.NESTING:
            return None
        parts = [self._split(x, depth + 1) for x in _operands(node)]
        first, last = parts[0], parts[-1]
        if not first or not last:
            return None
        if node.op.name in ("add", "sub"):
            sign = 1 if node.op.name == "add" else -1
            return _Logits(*(_sum(a, b, sign) for a, b in zip(first, last, strict=True)))
        if isinstance(node.op, ops.Where):
            return self._chosen(node.inputs[0], first, last)
        if node.op.name in ("mul", "div") and node.inputs[1].is_constant and not last.mask:
            return _Logits(*(x and apply(node.op, x, node.inputs[1]) for x in first))
        if node.op.name == "max" and first.mask and self._is_absorbing(last):
            return _Logits(first.scores, apply(node.op, first.mask, node.inputs[1]))
        return None

    def _chosen(self, condition: Node, first: _Logits, last: _Logits) -> _Logits:
        zero = compose.floats(0)
        mask = compose.where(condition, first.mask or zero, last.mask or zero)
        if self._is_absorbing(first) or self._is_absorbing(last):
            return _Logits(first.scores or last.scores, mask)
        return _Logits(compose.where(condition, first.scores or zero, last.scores or zero), mask)

    def _is_absorbing(self, logits: _Logits) -> bool:
        scores, mask = logits
        return bool(
            not scores and mask and mask.is_constant and (mask.value <= -ABSORBS_A_SCORE).all()
        )


def _below_each_top(mask: Node, axis: int) -> tuple[Node, Node]:
    rows = compose.with_rank(mask, max(mask.rank, -axis))
    top = compose.reduce("max", rows, [rows.rank + axis])
    return rows - top, top


def _from_flags(mask: Node, axis: int, low: float) -> tuple[Node, Node | None] | None:
    """With no step in fp32."""
    size = low_number_of(mask) or 0
    if size == np.inf:
        # A row that is masked throughout stays so, and gives NaN as in the source.
        return compose.binary("max", mask, low) + _below_each_top(mask, axis)[1], None
    if 0 < size <= 2 * UNIT:
        return _below_each_top(mask, axis)[0], None
    if size < ABSORBS_A_SCORE:
        return None
    below, top = _below_each_top(in_units(mask, size), axis)
    shifted = compose.where(compose.binary("less", below, 0), compose.floats(low), 0)
    return shifted, compose.holds("equal", top, 0)


def _sum(a: Node | None, b: Node | None, sign: int) -> Node | None:
    b = b * -1 if b and sign < 0 else b
    return a + b if a and b else a or b
