"""GroupQueryAttention, from which onnxruntime-genai's builder makes its decoders.

It takes no mask. `seqlens_k` counts each row's tokens, which lie at the front of its cache, and the
new ones follow them there. So it is read as attention over the whole cache and the new tokens, with
a mask from that count. Only the cache that it returns has its tokens moved together.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from poolbuild import limits
from poolbuild.ir import compose
from poolbuild.ir.compose import along_axis, arange, binary, size_scalar, where
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, count, fixed, maximum, mismatch, smallest
from poolbuild.readers.common.data_sizes import assumed
from poolbuild.readers.common.parameters import size_in
from poolbuild.readers.onnx.heads import Scoring, after, by_head, joined, rotated
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, given, reads, refuse_any


class _Places(NamedTuple):
    """Where a row's tokens lie among the cache's `room` places and the `new` ones after them.

    The counts are [batch, 1, 1, 1].
    """

    room: Size
    new: Size
    # The tokens before this call, and after it. Only a first prompt may end in padding.
    before: Node
    total: Node
    # If it isn't 0, a full cache drops its oldest tokens, this many at a time.
    stride: Size
    # Whether it is known that the tokens fill all of the places.
    is_full: bool

    def dropped(self, tokens: Node) -> Node | None:
        if self.stride == 0:
            return None
        return (
            (binary("max", tokens - self.room, 0) + (self.stride - 1)) // self.stride * self.stride
        )

    def positions(self) -> Node:
        """Of the token in each place. An empty place has one that is beyond the last."""
        places = arange(self.room + self.new)
        if self.is_full or self.room == 0:
            return places
        dropped = self.dropped(self.before)
        old = places + dropped if dropped else places
        old = where(binary("less", old, self.before), old, self.total)
        return where(binary("less", places, self.room), old, places - self.room + self.before)

    def places_of(self, positions: Node) -> Node:
        dropped = self.dropped(self.before)
        old = positions - dropped if dropped else positions
        new = binary("min", positions - self.before, self.new - 1) + self.room
        return where(binary("less", positions, self.before), old, new)

    def packed(self, cache: Node, length: Size) -> Node:
        """The cache to return: its tokens at the front, and zeros after them."""
        if length == self.room + self.new and (self.is_full or self.room == 0):
            return cache
        batch, heads, places, features = cache.shape
        positions, dropped = arange(length), self.dropped(self.total)
        positions = positions + dropped if dropped else positions
        starts = compose.reshape(arange(batch * heads) * places, (batch, heads, 1, 1))
        indices = compose.reshape(starts + self.places_of(positions), (batch, heads, length))
        tokens = compose.take(compose.reshape(cache, (-1, features)), indices, 0)
        is_used = compose.holds("less", positions, self.before + self.new)
        return tokens * compose.reshape(is_used, (batch, 1, length, 1))


def _places(lasts: Node, query: Node, room: Size, stride: Size) -> _Places:
    batch, _, new, _ = query.shape
    if lasts.kind != "int" or count(lasts.shape) != batch:
        raise mismatch(f"seqlens_k of {lasts.type} doesn't suit a batch of {batch}")
    is_full = lasts.is_known and all(last + 1 == room + new for last in lasts.known_value.flat)
    # The source fails beyond these bounds. They keep every index in range.
    most = limits.TENSOR_ELEMENTS // 2 if stride != 0 else room + new
    total = binary("min", binary("max", compose.cast(lasts, "int64") + 1, 1), most)
    total = along_axis(total, 0, 4)
    return _Places(room, new, binary("max", total - new, 0), total, stride, is_full and stride == 0)


def _length_returned(call: Call, longest: Node, places: _Places) -> Size:
    if places.stride != 0:
        return places.room
    if longest.is_known:
        return maximum(size_in(longest), places.room)
    length = binary("max", compose.cast(compose.reshape(longest, ()), "int64"), places.room)
    return call.step.size_from_data(length, max(smallest(places.room), 1))


def _heads(query: Node, key: Node | None, value: Node | None, counts: list[int]) -> list[Node]:
    parts = [query, key, value]
    if query.rank == 3 and not (key or value) and min(counts) > 0:
        width = query.shape[2] // sum(counts)
        parts = [*compose.split(query, 2, [heads * width for heads in counts])]
    if any(given(x).rank != 3 or given(x).shape[:2] != query.shape[:2] for x in parts):
        raise mismatch("its query, its key and its value must have the same tokens")
    return [by_head(given(x), heads) for x, heads in zip(parts, counts, strict=True)]


def _rotary_positions(stated: Node | None, longest: Node, places: _Places) -> Node:
    """[batch, new]. In a first prompt, onnxruntime counts on from the very first that is stated."""
    steps = compose.with_rank(arange(places.new), 2)
    if not stated:
        return compose.squeeze(places.before, [2, 3]) + steps
    stated = assumed(stated, (places.total.shape[0], places.new))
    longest = compose.cast(compose.reshape(longest, ()), "int64")
    is_prompt = binary("equal", longest, size_scalar(places.new))
    if is_prompt.is_constant and not is_prompt.value:
        return stated
    return where(is_prompt, compose.crop(stated, (0, 0), (1, 1)) + steps, stated)


def _is_seen(positions: Node, places: _Places, is_causal: int, window: int) -> Node:
    own = places.before + along_axis(arange(places.new), 2, 4)
    last = binary("min", own, places.total - 1) if is_causal else places.total - 1
    rules = [binary("less_equal", positions, last)]
    if window >= 0:
        rules.append(binary("greater", positions, own - window))
    return functools.reduce(functools.partial(binary, "and"), rules)


def _bias_by_place(bias: Node, positions: Node) -> Node:
    """The source gives it by position."""
    if bias.rank != 4:
        raise mismatch(f"its attention_bias is {list(bias.shape)}, and must have four axes")
    starts = compose.reshape(arange(count(bias.shape[:3])) * bias.shape[3], (*bias.shape[:3], 1))
    indices = starts + binary("min", positions, bias.shape[3] - 1)
    return compose.take(compose.reshape(bias, (count(bias.shape),)), indices, 0)


@reads(f"{MICROSOFT}GroupQueryAttention", since=1)
def group_query_attention(
    call: Call,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    lasts: Node | None = None,
    longest: Node | None = None,
    cosines: Node | None = None,
    sines: Node | None = None,
    position_ids: Node | None = None,
    score_bias: Node | None = None,
    sinks: Node | None = None,
    k_scale: Node | None = None,
    v_scale: Node | None = None,
    q_norm: Node | None = None,
    k_norm: Node | None = None,
    real_queries: Node | None = None,
    *,
    causal: Flag = 1,
    do_rotary: Flag = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: Flag = 0,
    scale: float = 0.0,
    sliding_window_cache: Flag = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Node]:
    refuse_any(
        "build the model for a CPU, with a cache of floats and the builder's other defaults",
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        k_scale=k_scale,
        v_scale=v_scale,
        q_norm_weight=q_norm,
        k_norm_weight=k_norm,
        query_seqlens=real_queries,
        qk_output=qk_output,
    )
    if bool(past_key) != bool(past_value) or (past_key and past_key.rank != 4):
        raise mismatch("it needs both past tensors or neither, with four axes")
    q, k, v = _heads(query, key, value, [num_heads, kv_num_heads, kv_num_heads])
    room = past_key.shape[2] if past_key else 0
    if sliding_window_cache and not 0 < local_window_size <= smallest(room):
        error = mismatch(f"its cache of {room} places can't hold a window of {local_window_size}")
        error.remedy = f"give that cache a length of {local_window_size} or more"
        raise error
    stride = room - local_window_size + 1 if sliding_window_cache else 0
    places = _places(given(lasts), q, room, stride)
    if do_rotary:
        turns = _rotary_positions(position_ids, given(longest), places)
        cos, sin = (compose.take(given(table), turns, 0) for table in (cosines, sines))
        q, k = (rotated(x, cos, sin, is_interleaved=bool(rotary_interleaved)) for x in (q, k))
    k, v, positions = after(past_key, k), after(past_value, v), places.positions()
    bias = _bias_by_place(score_bias, positions) if score_bias else compose.floats(0)
    bias = where(_is_seen(positions, places, causal, local_window_size), bias, -math.inf)
    # Otherwise every query sees the first token.
    may_see_nothing = score_bias or local_window_size >= 0
    bias, is_alive = compose.without_dead_rows(bias) if may_see_nothing else (bias, None)
    if smooth_softmax == 1 and not sinks:
        sinks = compose.floats(np.zeros(fixed(q.shape[1])))
    result = joined(Scoring(scale or None, bias, is_alive, softcap, sinks).mixed(q, k, v))
    if not (call.wants(1) or call.wants(2)):
        return [result]
    if sliding_window_cache:
        call.step.distrust_runtime("onnxruntime leaves the unused places of its cache unset")
    length = _length_returned(call, given(longest), places)
    return [result, places.packed(k, length), places.packed(v, length)]
