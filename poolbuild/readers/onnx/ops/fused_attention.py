"""The attention ops that onnxruntime's transformer optimiser and its quantiser write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose
from poolbuild.ir.compose import along_axis, arange, binary, floats, where
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import Size, count, mismatch
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.onnx.heads import Scoring, after, by_head, joined
from poolbuild.readers.onnx.ops.convolution import matmul
from poolbuild.readers.onnx.ops.integer_products import matmul_integer_to_float
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, Ints, given, reads, refuse_any

_FOR_A_CPU = "optimise the model for a CPU, or give poolbuild the model from before that"
_WITHOUT_SHARING = "export the model with a cache that grows, without past_present_share_buffer"


class _Masking(NamedTuple):
    """What these ops add to their scores."""

    padding: Node | None
    fill: float
    is_causal: int
    bias: Node | None = None

    def added(self, query: Node, new: Node, keys: Size) -> Node | None:
        batch, _, queries, _ = query.shape
        is_real = self.padding and _real_keys(self.padding, batch, keys)
        mask = is_real and where(is_real, floats(0), self.fill)
        if self.is_causal and queries != 1:
            rows = along_axis(arange(queries), 0, 2)
            is_seen = binary("less_equal", arange(keys), rows + (keys - new.shape[2]))
            if new.shape[2] != queries:
                # Nothing is hidden from the last query, however many keys there are.
                is_seen = binary("or", is_seen, binary("equal", rows, queries - 1))
            mask = where(is_seen, mask or floats(0), LOWEST)
        return mask + self.bias if mask and self.bias else mask or self.bias


def _real_keys(mask: Node, batch: Size, keys: Size) -> Node | None:
    """From flags, or from where each row ends and then perhaps where each starts."""
    if mask.rank > 3:
        raise UnsupportedError("its mask has four axes", _FOR_A_CPU)
    if mask.rank == 2 and mask.shape[1] == 1 and keys != 1:
        # The same for every key, which changes no softmax.
        return None
    if mask.rank > 1:
        rows = count(mask.shape[1:-1])
        return binary("greater", compose.reshape(mask, (mask.shape[0], 1, rows, mask.shape[-1])), 0)
    if mask.shape not in ((batch,), (2 * batch,), (3 * batch + 2,)):
        raise mismatch(f"a mask of {list(mask.shape)} doesn't suit a batch of {batch}")

    def is_before(start: Size) -> Node:
        bounds = compose.cast(compose.narrow(mask, 0, start, batch), "int64")
        return binary("less", arange(keys), along_axis(bounds, 0, 4))

    if mask.shape != (2 * batch,):
        return is_before(0)
    return binary("and", is_before(0), compose.unary("not", is_before(batch)))


def _attended(
    call: Call, heads: Sequence[Node], past: Sequence[Node | None], masking: _Masking, scale: float
) -> list[Node]:
    """The result, the keys and values so far, and the masked scores if they are wanted."""
    query, key, value = heads
    keys, values = after(past[0], key), after(past[1], value)
    scoring = Scoring(scale or None, masking.added(query, key, keys.shape[2]))
    scores = [scoring.stages(query, keys)[2]] if call.wants(3) else []
    return [joined(scoring.mixed(query, keys, values)), keys, values, *scores]


@reads(f"{MICROSOFT}MultiHeadAttention", since=1)
def multi_head_attention(
    call: Call,
    query: Node,
    key: Node | None = None,
    value: Node | None = None,
    bias: Node | None = None,
    padding: Node | None = None,
    score_bias: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    past_length: Node | None = None,
    beams: Node | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> list[Node]:
    refuse_any(_WITHOUT_SHARING, past_sequence_length=past_length, cache_indirection=beams)
    if query.rank == 5 or (key and key.rank == 5):
        raise UnsupportedError("its keys and values are packed in one tensor", _FOR_A_CPU)
    parts = [query, given(key), given(value)]
    if query.rank != 3 or parts[1].rank != parts[2].rank or bool(past_key) != bool(past_value):
        raise mismatch("its query, its key, its value and their past don't fit together")
    bias = bias and compose.reshape(bias, (count(bias.shape),))
    if bias and parts[1].rank == 4:
        # Keys and values that come by head are from a cache, and have had their bias.
        parts[0] = query + compose.narrow(bias, 0, 0, query.shape[2])
    elif bias:
        biases = compose.split(bias, 0, [count(x.shape[2:]) for x in parts])
        parts = [x + each for x, each in zip(parts, biases, strict=True)]
    masking = _Masking(padding, mask_filter_value, unidirectional, score_bias)
    heads = [by_head(x, num_heads) for x in parts]
    return _attended(call, heads, (past_key, past_value), masking, scale)[: len(call.outputs)]


def _self_attention(
    call: Call,
    packed: Node,
    widths: Ints,
    heads: int,
    past: Node | None,
    masking: _Masking,
    scale: float,
) -> list[Node]:
    """`packed` has the queries, keys and values side by side. A cache stacks the last two."""
    if packed.rank != 3 or len(widths) not in (0, 3) or (past and past.rank != 5):
        raise mismatch("its input, its qkv_hidden_sizes and its past don't fit together")
    parts = compose.split(packed, 2, widths or [packed.shape[2] // 3] * 3)
    cache = [compose.squeeze(x, [0]) for x in compose.split(past, 0, [1, 1])] if past else None
    result, *present = _attended(
        call, [by_head(x, heads) for x in parts], cache or (None, None), masking, scale
    )
    return [result, compose.stack(present)] if call.wants(1) else [result]


@reads(f"{MICROSOFT}Attention", since=1)
def projected_attention(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    padding: Node | None = None,
    past: Node | None = None,
    score_bias: Node | None = None,
    past_length: Node | None = None,
    *,
    do_rotary: Flag = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: Flag = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> list[Node]:
    _refuse_gpu_forms(do_rotary, past and past_present_share_buffer)
    product = matmul(call, x, weights)
    packed = product + bias if bias else product
    masking = _Masking(padding, mask_filter_value, unidirectional, score_bias)
    return _self_attention(call, packed, qkv_hidden_sizes, num_heads, past, masking, scale)


@reads(f"{MICROSOFT}QAttention", since=1)
def quantized_attention(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Node,
    weight_scale: Node,
    padding: Node | None = None,
    x_zero: Node | None = None,
    weight_zero: Node | None = None,
    past: Node | None = None,
    *,
    do_rotary: Flag = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: Flag = 0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> list[Node]:
    _refuse_gpu_forms(do_rotary, past and past_present_share_buffer)
    packed = matmul_integer_to_float(
        call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    masking = _Masking(padding, mask_filter_value, unidirectional)
    return _self_attention(call, packed, (), num_heads, past, masking, scale)


def _refuse_gpu_forms(rotates: int, shares_a_buffer: object) -> None:
    refuse_any(_FOR_A_CPU, do_rotary=rotates)
    refuse_any(_WITHOUT_SHARING, past_present_share_buffer=shares_a_buffer)
