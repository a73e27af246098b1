"""Losses, which a model has if it was exported with its labels, as for scoring a text."""

from __future__ import annotations

from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import mismatch
from poolbuild.readers.onnx.ops.elements import gather_elements
from poolbuild.readers.onnx.registry import Call, one_of, reads


def _log_softmax(scores: Node) -> Node:
    """The best score's own 1 stays out of the sum, so that a small loss keeps its digits."""
    below = scores - compose.reduce("max", scores, [1])
    is_best = compose.holds("equal", below, 0)
    others = compose.reduce("sum", compose.unary("exp", below) - is_best, [1])
    ties = compose.reduce("sum", is_best, [1]) - 1
    return compose.precise(below - compose.log1p(others + ties), scores)


@reads("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", since=12)
def loss(
    call: Call,
    scores: Node,
    labels: Node,
    weights: Node | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Node]:
    if scores.rank < 2 or labels.rank != scores.rank - 1:
        raise mismatch(f"labels of {list(labels.shape)} don't suit scores of {list(scores.shape)}")
    logs = _log_softmax(scores) if call.op_type == "SoftmaxCrossEntropyLoss" else scores
    is_ignored = None if ignore_index is None else compose.binary("equal", labels, ignore_index)
    classes = compose.where(is_ignored, labels.operand(0), labels) if is_ignored else labels
    picked = compose.squeeze(gather_elements(call, logs, compose.stack([classes], 1), axis=1), [1])
    shares = (
        compose.take(weights, classes, 0)
        if weights
        else compose.expand(logs.operand(1), labels.shape)
    )
    result = picked * shares * -1
    if is_ignored:
        result, shares = (compose.where(is_ignored, x.operand(0), x) for x in (result, shares))
    if one_of("reduction", reduction, ("none", "sum", "mean")) != "none":
        total, weight = (
            compose.reduce("sum", x, range(x.rank), keep=False) for x in (result, shares)
        )
        result = total / weight if reduction == "mean" else total
    return [compose.precise(result, logs), logs]
