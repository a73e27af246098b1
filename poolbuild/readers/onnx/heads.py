"""What the attention ops have in common: their heads, their softmax, and rotary positions."""

from __future__ import annotations

import math
from typing import NamedTuple

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import concat, expand, reshape, transpose, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import disagreement, fixed, mismatch


def by_head(x: Node, heads: int) -> Node:
    """As [batch, head, position, feature]."""
    if 0 in x.shape or not (x.rank == 4 or (x.rank == 3 and heads > 0)):
        raise mismatch(f"{heads} heads don't suit an input of {list(x.shape)}")
    return x if x.rank == 4 else transpose(reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def joined(x: Node) -> Node:
    """Back to [batch, position, feature]."""
    batch, heads, length, features = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * features))


def shared(x: Node, heads: int) -> Node:
    """Each head repeated for the neighbouring query heads that share it."""
    batch, own, length, features = x.shape
    if own == 0 or heads % own != 0:
        raise mismatch(f"{heads} query heads can't share {own} key heads")
    rows = expand(reshape(x, (batch, own, 1, length * features)), (heads // own, 1))
    return x if own == heads else reshape(rows, (batch, heads, length, features))


def after(past: Node | None, new: Node) -> Node:
    """The keys or values of a cache, and then the new ones."""
    if past and past.rank != 4:
        raise mismatch(f"its cache is {list(past.shape)}, and must have four axes")
    if past and past.shape[3] != new.shape[3]:
        error = disagreement(
            f"its cache has heads of {past.shape[3]} features, and the layer has {new.shape[3]}",
            past.shape[3:],
            new.shape[3:],
        )
        error.remedy = f"give the cache's last axis the size {new.shape[3]}"
        raise error
    return concat([past, new], 2) if past else new


class Scoring(NamedTuple):
    """How the products of queries and keys become weights."""

    # None is one over the root of a head's width.
    scale: float | None
    bias: Node | None = None
    # A factor of 0 for each row that sees no key.
    is_alive: Node | None = None
    softcap: float = 0.0
    # For each head, a score that takes a share of the softmax and has no value.
    sinks: Node | None = None

    def factor(self, query: Node) -> float:
        return 1 / math.sqrt(fixed(query.shape[3])) if self.scale is None else self.scale

    def stages(self, query: Node, key: Node) -> list[Node]:
        """The scores: as they are, then capped, then masked, and then as probabilities."""
        keys = compose.swap_last_axes(shared(key, fixed(query.shape[1])))
        scores = apply(ops.MatMul(), query * self.factor(query), keys)
        capped = unary("tanh", scores / self.softcap) * self.softcap if self.softcap > 0 else scores
        masked = capped + self.bias if self.bias else capped
        sinks = self.sinks and expand(compose.along_axis(self.sinks, 1, 4), (*scores.shape[:3], 1))
        weights = apply(ops.Softmax(3), concat([masked, sinks], 3) if sinks else masked)
        weights = compose.narrow(weights, 3, 0, scores.shape[3])
        if self.is_alive:
            masked = compose.where(compose.binary("greater", self.is_alive, 0), masked, -math.inf)
        return [scores, capped, masked, weights * self.is_alive if self.is_alive else weights]

    def mixed(self, query: Node, key: Node, value: Node) -> Node:
        """All of them are by head."""
        heads = fixed(query.shape[1])
        if self.softcap > 0 or self.sinks:
            return apply(ops.MatMul(), self.stages(query, key)[-1], shared(value, heads))
        operands = query, shared(key, heads), shared(value, heads), *filter(None, [self.bias])
        result = apply(ops.Attention(self.factor(query)), *operands)
        return result * self.is_alive if self.is_alive else result


def rotated(x: Node, cos: Node, sin: Node, *, is_interleaved: bool, heads_axis: int = 1) -> Node:
    """`x` has four axes, and the angles are [batch, position, pair]. Other features are kept."""
    features = fixed(x.shape[3])
    if cos.rank != 3 or cos.shape != sin.shape or not 0 < 2 * fixed(cos.shape[2]) <= features:
        raise mismatch(f"angles of {list(cos.shape)} don't suit heads of {list(x.shape)}")
    half = cos.shape[2]
    cos, sin = (compose.stack([each], heads_axis) for each in (cos, sin))
    starts, step = ((0, 1), 2) if is_interleaved else ((0, half), 1)
    a, b = (compose.narrow(x, 3, start, half, step) for start in starts)
    parts = [a * cos - b * sin, a * sin + b * cos]
    if is_interleaved:
        parts = [reshape(compose.stack(parts, 4), (*x.shape[:3], 2 * half))]
    return concat([*parts, compose.narrow(x, 3, 2 * half, features - 2 * half)], 3)
