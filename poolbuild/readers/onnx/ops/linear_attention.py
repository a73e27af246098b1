"""The layers of language models that carry a state of one size: ONNX's, and onnxruntime's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from poolbuild.ir import compose, loops, ops
from poolbuild.ir.compose import reshape, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed, mismatch
from poolbuild.readers.common.data_sizes import assumed
from poolbuild.readers.onnx.heads import by_head, shared
from poolbuild.readers.onnx.ops.convolution import conv
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, given, one_of, reads, refuse_any

_FOR_A_CPU = "build the model for a CPU, with the builder's defaults"


@reads("CausalConvWithState", since=27)
def causal_conv(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    past: Node | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Node]:
    if x.rank != 3 or weights.rank != 3 or dilation < 1:
        raise mismatch(f"weights of {list(weights.shape)} don't suit an input of {list(x.shape)}")
    kept = (fixed(weights.shape[2]) - 1) * dilation
    past = past and assumed(past, (*x.shape[:2], kept))
    history = compose.concat([past, x], 2) if past else compose.pad(x, [(kept, 0)])
    y = conv(call, history, weights, bias, dilations=(dilation,), group=fixed(x.shape[1]))
    is_plain = one_of("activation", activation, ("none", "silu", "swish")) == "none"
    return [y if is_plain else unary("silu", y), compose.narrow(history, 2, x.shape[2], kept)]


@reads(f"{MICROSOFT}CausalConvWithState", since=1)
def onnxruntimes_causal_conv(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    past: Node | None = None,
    *,
    activation: str = "none",
    channels_last: Flag = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_window: int = 0,
) -> list[Node]:
    refuse_any(_FOR_A_CPU, ndim=ndim != 1, state_window=state_window)
    if not channels_last:
        return causal_conv(call, x, weights, bias, past, activation=activation, dilation=dilation)

    def turned(each: Node) -> Node:
        return compose.transpose(reshape(each, (*each.shape[:2], -1)), (0, 2, 1))

    results = causal_conv(
        call,
        turned(x),
        weights,
        bias,
        past and turned(past),
        activation=activation,
        dilation=dilation,
    )
    return [reshape(turned(y), (y.shape[0], y.shape[2], *x.shape[2:])) for y in results]


@reads("LinearAttention", since=27, v_num_heads=29)
def linear_attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    past: Node | None = None,
    decay: Node | None = None,
    rate: Node | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> list[Node]:
    """Each head's state is a matrix, to which every token adds its key times its value."""
    rule = one_of("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    heads = v_num_heads or kv_num_heads
    q, v = by_head(query, q_num_heads), by_head(value, heads)
    k = shared(by_head(key, kv_num_heads), heads)
    q = shared(q * (scale or 1 / math.sqrt(fixed(q.shape[3]))), max(heads, q_num_heads))
    batch, readers, length, width = q.shape
    sequences = {
        "q": compose.transpose(reshape(q, (batch, heads, -1, length, width)), (3, 0, 1, 2, 4)),
        "k": _by_token(k, 4),
        "v": _by_token(v, 3),
    }
    if "gated" in rule:
        sequences["kept"] = _by_token(by_head(unary("exp", given(decay)), heads), 4)
    if "delta" in rule:
        sequences["rate"] = _by_token(by_head(given(rate), fixed(count(given(rate).shape[2:]))), 3)

    def step(states: Sequence[Node], rows: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        (state,), now = states, dict(zip(sequences, rows, strict=True))
        state, added = state * now["kept"] if "kept" in now else state, now["v"]
        if "rate" in now:
            added = (added - compose.reduce("sum", state * now["k"], [2])) * now["rate"]
        state = state + now["k"] * added
        return [state], [apply(ops.MatMul(), now["q"], state), *[state] * call.wants(2)]

    shape = batch, heads, width, v.shape[3]
    first = assumed(past, shape) if past else compose.expand(compose.floats(0), shape)
    (last,), rows = loops.scan(step, [first], list(sequences.values()))
    y, *trail = (compose.move_axis(each, 0, 1) for each in rows)
    return [reshape(y, (batch, length, readers * v.shape[3])), last, *trail]


def _by_token(x: Node, new_axis: int) -> Node:
    """From heads to [token, batch, head, ...], with each vector as a column (4) or a row (3)."""
    return compose.stack([compose.move_axis(x, 2, 0)], new_axis)


@reads(f"{MICROSOFT}LinearAttention", since=1)
def onnxruntimes_linear_attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    past: Node | None = None,
    decay: Node | None = None,
    rate: Node | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> list[Node]:
    """`kv_num_heads` counts the values' heads. The keys may have fewer, as wide as the queries'."""
    refuse_any(_FOR_A_CPU, state_window=state_window)
    return linear_attention(
        call,
        *(query, key, value, past, decay, rate),
        kv_num_heads=fixed(count(key.shape[2:])) // fixed(by_head(query, q_num_heads).shape[3]),
        q_num_heads=q_num_heads,
        scale=scale,
        update_rule=update_rule,
        v_num_heads=kv_num_heads,
    )


@reads(f"{MICROSOFT}LinearAttentionGate", since=1)
def gates(call: Call, x: Node, bias: Node, scale: Node, rate: Node | None = None) -> list[Node]:
    decay = compose.precise(unary("softplus", x + bias) * scale, x)
    return [decay, unary("sigmoid", rate)] if rate else [decay]


@reads(f"{MICROSOFT}GatedRMSNorm", since=1)
def gated_rms_norm(
    call: Call, x: Node, gain: Node, gate: Node, *, activation: str = "silu", epsilon: float = 1e-5
) -> Node:
    groups = reshape(x, (*x.shape[:-1], -1, count(gain.shape)))
    normed = reshape(apply(ops.RmsNorm((x.rank,), epsilon), groups) * gain, x.shape)
    function = one_of("activation", activation, ("silu", "swish", "sigmoid"))
    return normed * unary("sigmoid" if function == "sigmoid" else "silu", gate)


@reads(f"{MICROSOFT}GatedAdd", since=1)
def gated_add(call: Call, x: Node, y: Node, gate: Node, weight: Node | None = None) -> Node:
    refuse_any(_FOR_A_CPU, gate_weight=weight)
    return x + y * gate
