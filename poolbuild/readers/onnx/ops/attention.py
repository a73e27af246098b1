"""Attention over a whole sequence, as in vision transformers."""

from __future__ import annotations

import math

from poolbuild.errors import UnsupportedError
from poolbuild.ir import ops
from poolbuild.ir.compose import expand, reshape, transpose, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import fixed, mismatch
from poolbuild.readers.onnx.registry import Call, Flag, reads


@reads("Attention", since=23)
def attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    lengths: Node | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> Node:
    # `qk_matmul_output_mode` concerns only the fourth output, which is refused.
    q, k, v = _by_head(query, q_num_heads), *(_by_head(x, kv_num_heads) for x in (key, value))
    is_bias = mask is None or (mask.kind == "float" and mask.shape[-1:] == k.shape[2:3])
    if is_causal or past_key or past_value or lengths or not is_bias:
        raise UnsupportedError(
            "it is causal, has a cache, or has a mask other than a float for every key",
            "export the model with opset 22 or lower, which writes attention out",
        )
    k, v = (_shared(x, fixed(q.shape[1])) for x in (k, v))
    factor = 1 / math.sqrt(fixed(q.shape[3])) if scale is None else scale
    scores = apply(ops.MatMul(), q * factor, transpose(k, (0, 1, 3, 2)))
    scores = unary("tanh", scores / softcap) * softcap if softcap else scores
    mixed = apply(ops.MatMul(), apply(ops.Softmax(3), scores + mask if mask else scores), v)
    if query.rank == 4:
        return mixed
    return reshape(transpose(mixed, (0, 2, 1, 3)), (*query.shape[:2], -1))


def _by_head(x: Node, heads: int) -> Node:
    """As [batch, head, position, feature]."""
    if 0 in x.shape or not (x.rank == 4 or (x.rank == 3 and heads > 0)):
        raise mismatch(f"{heads} heads don't suit an input of {list(x.shape)}")
    return x if x.rank == 4 else transpose(reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def _shared(x: Node, heads: int) -> Node:
    """Each head repeated for the neighbouring query heads that share it."""
    batch, own, length, features = x.shape
    rows = expand(reshape(x, (batch, own, 1, length * features)), (heads // own, 1))
    return x if own == heads else reshape(rows, (batch, heads, length, features))
