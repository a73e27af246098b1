"""ONNX's own attention op."""

from __future__ import annotations

import math
from functools import partial, reduce

from poolbuild.ir import compose
from poolbuild.ir.compose import reshape
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, count, disagreement, mismatch, smallest
from poolbuild.readers.onnx.heads import Scoring, after, by_head, joined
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
    q, k, v = by_head(query, q_num_heads), *(by_head(x, kv_num_heads) for x in (key, value))
    k, v = after(past_key, k), after(past_value, v)
    ahead = 0 if is_causal else right_window_size
    is_near = _window(q.shape[2], k.shape[2], past_key, lengths, left_window_size, ahead)
    scoring = Scoring(scale, *_bias(mask, is_near, k.shape[2]), softcap)
    mixed, extra = scoring.mixed(q, k, v), []
    if call.wants(3):
        stage = int(one_of("qk_matmul_output_mode", str(qk_matmul_output_mode), "0123"))
        extra = [scoring.stages(q, k)[stage]]
    return [joined(mixed) if query.rank == 3 else mixed, k, v, *extra][: max(len(call.outputs), 1)]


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
    return reduce(partial(compose.binary, "and"), rules)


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
