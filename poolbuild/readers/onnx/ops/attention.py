"""Attention, and rotary positions."""

from __future__ import annotations

import functools
import math
from functools import partial

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import concat, expand, reshape, transpose, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, count, disagreement, fixed, mismatch, smallest
from poolbuild.readers.onnx.registry import Call, Flag, one_of, reads


@reads("Attention", since=23, left_window_size=25, right_window_size=25)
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
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Node]:
    if bool(past_key) != bool(past_value) or (past_key and lengths):
        raise mismatch("it needs both past tensors or neither, and no lengths beside them")
    q, k, v = _by_head(query, q_num_heads), *(_by_head(x, kv_num_heads) for x in (key, value))
    cache = [concat([past, x], 2) if past else x for past, x in ((past_key, k), (past_value, v))]
    k, v = (_shared(x, fixed(q.shape[1])) for x in cache)
    ahead = 0 if is_causal else right_window_size
    is_near = _window(q.shape[2], k.shape[2], past_key, lengths, left_window_size, ahead)
    bias, is_alive = _bias(mask, is_near, k.shape[2])
    factor = 1 / math.sqrt(fixed(q.shape[3])) if scale is None else scale
    extra = []
    if softcap > 0 or call.wants(3):
        stages = _stages(q, k, factor, softcap, bias, is_alive)
        mixed = apply(ops.MatMul(), stages[-1], v)
        extra = [stages[int(one_of("qk_matmul_output_mode", str(qk_matmul_output_mode), "0123"))]]
    else:
        mixed = apply(ops.Attention(factor), q, k, v, *filter(None, [bias]))
        mixed = mixed * is_alive if is_alive else mixed
    if query.rank == 3:
        mixed = reshape(transpose(mixed, (0, 2, 1, 3)), (*query.shape[:2], -1))
    return [mixed, *cache, *extra][: max(len(call.outputs), 1)]


def _stages(
    q: Node, k: Node, scale: float, softcap: float, bias: Node | None, is_alive: Node | None
) -> list[Node]:
    """The scores: as they are, then capped, then masked, and then as probabilities."""
    scores = apply(ops.MatMul(), q * scale, compose.swap_last_axes(k))
    capped = unary("tanh", scores / softcap) * softcap if softcap > 0 else scores
    masked = capped + bias if bias else capped
    weights = apply(ops.Softmax(3), masked)
    if is_alive:
        masked = compose.where(compose.binary("greater", is_alive, 0), masked, -math.inf)
    return [scores, capped, masked, weights * is_alive if is_alive else weights]


def _window(
    queries: Size, keys: Size, past: Node | None, lengths: Node | None, behind: int, ahead: int
) -> Node | None:
    """Which keys each query may see. A negative `behind` or `ahead` sets no limit."""
    if not lengths and behind < 0 and ahead < 0:
        return None
    columns, rows = compose.arange(keys), reshape(compose.arange(queries), (queries, 1))
    rules = []
    if lengths:
        real = reshape(compose.cast(lengths, "int64"), (count(lengths.shape), 1, 1, 1))
        rules.append(compose.binary("less", columns, real))
        rows = rows + (real - queries)
    elif past:
        rows = rows + past.shape[2]
    if behind >= 0:
        rules.append(compose.binary("greater_equal", columns, rows - behind))
    if ahead >= 0:
        rules.append(compose.binary("less_equal", columns, rows + ahead))
    return functools.reduce(partial(compose.binary, "and"), rules)


def _bias(mask: Node | None, is_near: Node | None, keys: Size) -> tuple[Node | None, Node | None]:
    """What to add to the scores, and a factor of 0 for each row that sees no key."""
    if mask and mask.kind == "bool":
        mask = compose.where(mask, compose.floats(0), -math.inf)
    if mask and mask.rank and mask.shape[-1] != keys:
        if smallest(keys - mask.shape[-1]) < 0:
            raise disagreement(f"its mask is longer than its {keys} keys", mask.shape[-1:], [keys])
        mask = compose.pad(compose.cast(mask, "float32"), [(0, keys - mask.shape[-1])], -math.inf)
    if is_near:
        mask = compose.where(is_near, mask or compose.floats(0), -math.inf)
    return compose.without_dead_rows(compose.cast(mask, "float32")) if mask else (None, None)


def _by_head(x: Node, heads: int) -> Node:
    """As [batch, head, position, feature]."""
    if 0 in x.shape or not (x.rank == 4 or (x.rank == 3 and heads > 0)):
        raise mismatch(f"{heads} heads don't suit an input of {list(x.shape)}")
    return x if x.rank == 4 else transpose(reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))


def _shared(x: Node, heads: int) -> Node:
    """Each head repeated for the neighbouring query heads that share it."""
    batch, own, length, features = x.shape
    if heads % own != 0:
        raise mismatch(f"{heads} query heads can't share {own} key heads")
    rows = expand(reshape(x, (batch, own, 1, length * features)), (heads // own, 1))
    return x if own == heads else reshape(rows, (batch, heads, length, features))


@reads("RotaryEmbedding", since=23)
def rotary_embedding(
    call: Call,
    x: Node,
    cosines: Node,
    sines: Node,
    positions: Node | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Node:
    if not (x.rank == 4 or (x.rank == 3 and num_heads > 0)):
        raise mismatch(f"{num_heads} heads don't suit an input of {list(x.shape)}")
    heads = x if x.rank == 4 else reshape(x, (*x.shape[:2], num_heads, -1))
    features = fixed(heads.shape[3])
    turned = rotary_embedding_dim or features
    cos, sin = (compose.take(t, positions, 0) if positions else t for t in (cosines, sines))
    if turned > features or cos.rank != 3 or cos.shape != sin.shape or 2 * cos.shape[2] != turned:
        raise mismatch(f"angles of {list(cos.shape)} don't suit an input of {list(x.shape)}")
    batch, length, half = cos.shape
    by_head = (batch, 1, length, half) if x.rank == 4 else (batch, length, 1, half)
    cos, sin = reshape(cos, by_head), reshape(sin, by_head)
    starts, step = ((0, 1), 2) if interleaved else ((0, half), 1)
    a, b = (compose.narrow(heads, 3, start, half, step) for start in starts)
    parts = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        pairs = concat([reshape(part, (*part.shape, 1)) for part in parts], 4)
        parts = [reshape(pairs, (*heads.shape[:3], turned))]
    rest = compose.narrow(heads, 3, turned, features - turned)
    return reshape(concat([*parts, rest], 3), x.shape)
