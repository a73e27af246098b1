"""Finding attention.

Before: p = softmax((q * a) @ (transpose(k) * b) + bias + mask);  y = where(is_nan(p), 0, p) @ v
After:  y = attention(q, k, v, bias + mask, scale=a * b)

PyTorch's exporters add the test for NaN, so that a row that is masked everywhere gives zeros. Here
such rows are found from the mask, once for all layers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from poolbuild.ir import compose, ops
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Shape, count, largest
from poolbuild.ir.tensors import ABSORBS_A_SCORE
from poolbuild.passes.recognise.patterns import call, is_number, match, named

# A mask is repeated to fit a reshape of the scores only up to this size.
_LARGEST_REPEATED_MASK = 1 << 21
# Real scores take a handful of steps from their product to their softmax.
_MOST_STEPS = 12
_ABSORBS_ANY_SCORE = 2.0**60

_weights = named("weights")
_GUARDED = call("where", call("not", call("greater_equal", _weights, _weights)), 0, _weights)


class _Scores(NamedTuple):
    """product * scale + mask"""

    product: Node
    scale: float = 1.0
    mask: Node | None = None
    # Whether the mask has a lower number than the source fills with. That is right for one mask.
    is_lowered: bool = False


def recognise_attention(graph: Graph) -> Graph:
    def rule(node: Node, original: Node) -> Node | None:
        if not isinstance(node.op, ops.MatMul) or not _softmax_behind(original, graph.uses):
            return None
        softmax, is_guarded = _softmax_behind(node, None) or (node, False)
        scores = _scores_in(softmax.inputs[0])
        if scores and scores.mask:
            mask = _regrouped(scores.mask, softmax.shape, scores.product.shape)
            scores = scores._replace(mask=mask) if mask else None
        if not scores or node.inputs[0].shape[:-2] != node.inputs[1].shape[:-2]:
            return None
        if not (found := _attention(scores, node.inputs[1], is_guarded=is_guarded)):
            return None
        cause = softmax.origin.precise or scores.product.origin.precise
        found = compose.reshape(found, node.shape)
        return compose.precise(found, cause=cause) if cause else found

    return graph.rewritten(rule)


def _softmax_behind(mixed: Node, uses: Mapping[Node, int] | None) -> tuple[Node, bool] | None:
    """The softmax that only this product reads, and whether its NaNs become zeros on the way."""
    node, is_guarded, readers = mixed.inputs[0], False, 1
    while uses is None or uses[node] == readers:
        if isinstance(node.op, ops.Softmax):
            return (node, is_guarded) if node.op.axis == node.rank - 1 else None
        if found := match(_GUARDED, node):
            node, is_guarded, readers = found["weights"], True, 3
        elif compose.regroups_batches(node):
            node, readers = node.inputs[0], 1
        else:
            break
    return None


def _scores_in(node: Node, depth: int = 0) -> _Scores | None:
    """For a node that is scores, with its mask shaped for the node itself."""
    op = node.op
    if isinstance(op, ops.MatMul):
        return _Scores(node)
    if depth > _MOST_STEPS:
        return None
    if compose.regroups_batches(node):
        inner = _scores_in(node.inputs[0], depth + 1)
        if not inner or not inner.mask:
            return inner
        mask = _regrouped(inner.mask, node.inputs[0].shape, node.shape)
        return inner._replace(mask=mask) if mask else None
    for position, x in enumerate(node.inputs if isinstance(op, ops.Binary | ops.Where) else ()):
        if x.shape == node.shape and (inner := _scores_in(x, depth + 1)):
            return _one_step_on(inner, node, position)
    return None


def _one_step_on(inner: _Scores, node: Node, position: int) -> _Scores | None:
    """`inner` is the node's input at `position`."""
    op, mask = node.op, inner.mask
    if isinstance(op, ops.Where):
        condition, fill = node.inputs[0], node.inputs[3 - position]
        if not is_number(fill) or fill.value.item() > -ABSORBS_A_SCORE:
            return None
        # Filling a score equals adding to it only if the sum has no digit left for the score.
        is_lowered = fill.value.item() > -_ABSORBS_ANY_SCORE
        if inner.is_lowered or (mask and is_lowered):
            return None
        values = (mask or compose.floats(0), compose.binary("min", fill, -_ABSORBS_ANY_SCORE))
        mask = apply(op, condition, *values[:: 1 if position == 1 else -1])
        return inner._replace(mask=mask, is_lowered=is_lowered)
    other = node.inputs[1 - position]
    if inner.is_lowered and not (op.name in ("mul", "div") and _is_moderate(other)):
        return None
    if op.name == "add":
        return inner._replace(mask=mask + other if mask else other)
    if op.name == "sub" and position == 0:
        return inner._replace(mask=mask - other if mask else other * -1)
    if not is_number(other) or not (number := other.value.item()):
        return None
    if op.name == "mul" or (op.name == "div" and position == 0):
        scale = inner.scale * number if op.name == "mul" else inner.scale / number
        return inner._replace(scale=scale, mask=mask and apply(op, mask, other))
    if op.name == "max" and mask and number <= -_ABSORBS_ANY_SCORE:
        return inner._replace(mask=apply(op, mask, other))
    return None


def _is_moderate(factor: Node) -> bool:
    return is_number(factor) and 2**-16 < factor.value.item() < 2**16


def _regrouped(mask: Node, before: Shape, after: Shape) -> Node | None:
    """A mask for scores of one shape, made to fit them once their leading axes are regrouped."""
    if before == after:
        return mask
    if count(mask.shape[:-2]) == 1:
        return compose.reshape(mask, mask.shape[-2:])
    full = (*before[:-2], *mask.shape[-2:])
    if mask.is_constant and largest(count(full)) > _LARGEST_REPEATED_MASK:
        return None
    return compose.reshape(compose.expand(mask, full), (*after[:-2], *mask.shape[-2:]))


def _attention(scores: _Scores, value: Node, *, is_guarded: bool) -> Node | None:
    (query, first), (keys, second) = map(_unscaled, scores.product.inputs)
    batches = scores.product.shape[:-2]
    if not batches or not query.shape[:-2] == keys.shape[:-2] == batches:
        return None
    mask, is_alive = scores.mask, None
    if mask and is_guarded:
        mask, is_alive = compose.without_dead_rows(mask)
    op = ops.Attention(scores.scale * first * second)
    inputs = query, compose.swap_last_axes(keys), compose.reshape(value, batches + value.shape[-2:])
    mixed = apply(op, *inputs, *filter(None, [mask]))
    return mixed * is_alive if is_alive else mixed


def _unscaled(x: Node) -> tuple[Node, float]:
    """The tensor before it was multiplied by a number, and that number."""
    if x.op.name in ("mul", "div") and is_number(x.inputs[1]) and x.inputs[0].shape == x.shape:
        number = x.inputs[1].value.item()
        if number and math.isfinite(number):
            return x.inputs[0], number if x.op.name == "mul" else 1 / number
    return x, 1.0
