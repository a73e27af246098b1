"""One small net for each form of the ops that onnxruntime's tools write."""

from functools import partial

import numpy as np

from tests.support.onnx_nets import Net

OWN = {"domain": "com.microsoft"}
LOWEST = float(np.finfo("f").min)
FORMS = {}


def forms(**settings_by_name):
    """The function gets a net and one form's settings, and gives the outputs."""

    def register(build):
        for name, settings in settings_by_name.items():
            FORMS[f"{build.__name__}_{name}"] = partial(build, **settings)
        return build

    return register


def saved(name, folder):
    """The model, and inputs for it."""
    outputs = FORMS[name](net := Net(opset=21))
    return net.save(folder, *([outputs] if isinstance(outputs, str) else outputs)), net.feeds


def int32s(*values):
    return np.array(values, np.int32)


def _fed(net, name, values, dtype=np.int32):
    return None if values is None else net.input(np.shape(values), name, np.array(values, dtype))


def _tables(pairs):
    angles = np.outer(np.arange(32), 0.7 ** np.arange(pairs)).astype("f")
    return np.cos(angles), np.sin(angles)


_FLAGS = [[1, 1, 0], [0, 1, 1]]


@forms(
    plain={},
    lengths={"mask": [3, 1], "mask_filter_value": LOWEST},
    no_length={"mask": [0, 2], "mask_filter_value": LOWEST},
    ends_and_starts={"mask": [3, 2, 1, 0]},
    lengths_and_offsets={"mask": [2, 1, 0, 3, 6, 0, 3, 6]},
    flags={"mask": _FLAGS, "mask_filter_value": -2.0, "scale": 0.7},
    one_flag={"mask": [[0], [1]]},
    flags_by_query={"mask": [[*_FLAGS, [1, 0, 1]]] * 2},
    causal={"mask": _FLAGS, "unidirectional": 1, "mask_filter_value": -3.0},
    causal_and_blank={"mask": _FLAGS, "unidirectional": 1, "mask_filter_value": LOWEST},
    cached={"past": 2, "unidirectional": 1, "mask": [[0, 1, 1, 1, 1], [1] * 5]},
    wider_values={"qkv_hidden_sizes": [8, 8, 12], "bias": (1, 2, 3, 3)},
    shared_bias={"bias": (2, 1, 3, 3), "mask": [3, 2]},
)
def attention(net, mask=None, past=0, bias=None, **settings):
    width = sum(settings.get("qkv_hidden_sizes", [24]))
    given = net.input((2, 3, 6)), net.weights(6, width), net.noise(width), _fed(net, "mask", mask)
    more = net.input((2, 2, 2, past, 4), "past") if past else None, bias and net.input(bias, "bias")
    return net.Attention(*given, *more, num_heads=2, outputs=1 + bool(past), **settings, **OWN)


@forms(
    plain={"mask": [3, 2]},
    by_column={"columns": 24, "unidirectional": 1, "past": 2, "scale": 0.3},
)
def quantized_attention(net, mask=None, past=0, columns=1, **settings):
    levels, scale, zero = net.DynamicQuantizeLinear(net.input((2, 3, 6)), outputs=3)
    weights = net.random.integers(-60, 60, (6, 24), np.int8)
    scales = net.random.uniform(0.005, 0.01, columns).astype("f")
    given = levels, weights, net.noise(24), scale, scales, _fed(net, "mask", mask), zero
    more = np.zeros(columns, np.int8), net.input((2, 2, 2, past, 4), "past") if past else None
    return net.QAttention(*given, *more, num_heads=2, outputs=1 + bool(past), **settings, **OWN)


@forms(
    plain={},
    biased={"is_biased": True, "bias": (2, 2, 3, 3), "mask": _FLAGS, "scale": 1.0},
    across={"keys": 5, "wide": 12, "is_biased": True, "mask": [5, 2]},
    across_and_causal={"keys": 5, "unidirectional": 1},
    across_by_head={"keys": 5, "is_by_head": True, "is_biased": True, "outputs": 1},
    cached={"past": 2, "unidirectional": 1, "is_biased": True, "bias": (1, 1, 3, 5)},
    one_step={
        "past": 4,
        "queries": 1,
        "keys": 1,
        "unidirectional": 1,
        "mask": [[0, 1, 1, 1, 1]] * 2,
    },
    scores={"mask": _FLAGS, "mask_filter_value": -5.0, "outputs": 4},
)
def multi_head(net, queries=3, keys=3, wide=8, past=0, mask=None, bias=None, outputs=3, **settings):
    shapes = (
        [(2, 2, keys, 4)] * 2
        if settings.pop("is_by_head", 0)
        else [(2, keys, n) for n in (8, wide)]
    )
    given = [net.input(*pair) for pair in zip([(2, queries, 8), *shapes], "qkv", strict=True)]
    given += [net.noise(16 + wide) if settings.pop("is_biased", False) else None]
    given += [_fed(net, "mask", mask), bias and net.input(bias, "bias")]
    given += [net.input((2, 2, past, 4), name) for name in ("pk", "pv") if past]
    made = net.MultiHeadAttention(*given, num_heads=2, outputs=outputs, **settings, **OWN)
    if outputs == 4:
        # onnxruntime can't infer the type of the scores.
        net.declare(made[3], np.float32)
    return made if past or outputs == 1 else [made[0], *made[3:]]


@forms(
    prompt={"lasts": [2, 2]},
    padded_prompt={"lasts": [2, 0], "pairs": 8},
    step={"new": 1, "past": 4, "lasts": [4, 2], "pairs": 8, "is_packed": True},
    chunk={"past": 2, "lasts": [4], "pairs": 8, "rotary_interleaved": 1, "scale": 0.4},
    partly_turned={"past": 2, "lasts": [3], "pairs": 8, "width": 32},
    known_counts={"past": 2, "lasts": [4], "is_fed": False},
    buffer={"past": 8, "lasts": [4], "longest": 5, "pairs": 8},
    prompt_in_a_buffer={"past": 8, "lasts": [1, 2], "longest": 3},
    window={"past": 3, "lasts": [5], "local_window_size": 2},
    padded_window={"new": 5, "lasts": [1], "local_window_size": 2},
    both_ways={"lasts": [1, 2], "causal": 0},
    stated_positions={"past": 1, "lasts": [3], "pairs": 8, "positions": [[4, 7, 9]]},
    stated_in_a_prompt={"lasts": [2, 2], "pairs": 8, "positions": [[4, 7, 9], [1, 5, 2]]},
    biased={"past": 3, "lasts": [4], "bias": (1, 4, 3, 6), "softcap": 1.5},
    biased_step={"new": 1, "past": 3, "lasts": [3, 1], "bias": (1, 1, 1, 4)},
    smooth={"past": 1, "lasts": [3], "smooth_softmax": 1},
    sinks={"past": 1, "lasts": [3], "has_sinks": True, "local_window_size": 3},
    **{
        f"sliding_{new}_to_{last}": {
            "new": new,
            "past": 6,
            "lasts": [last],
            "longest": last + 1,
            "pairs": 8,
            "local_window_size": 4,
            "sliding_window_cache": 1,
        }
        for new, last in [(3, 2), (1, 4), (1, 5), (1, 6), (1, 7), (1, 9), (3, 7), (9, 8), (8, 20)]
    },
)
def grouped_query(net, lasts, new=3, past=0, longest=None, pairs=0, width=16, **settings):
    batch, option = len(lasts), lambda name, default=None: settings.pop(name, default)
    counts = {"q": 8} if option("is_packed") else {"q": 4, "k": 2, "v": 2}
    given = [net.input((batch, new, heads * width), name) for name, heads in counts.items()]
    given += [None] * (3 - len(given))
    given += [net.input((batch, 2, past, width), name) if past else None for name in ("pk", "pv")]
    given += [_fed(net, "lasts", lasts) if option("is_fed", True) else int32s(*lasts)]
    given += [np.int32(longest or past + new), *(_tables(pairs) if pairs else (None, None))]
    given += [_fed(net, "positions", option("positions"), np.int64)]
    given += [(bias := option("bias")) and net.input(bias, "bias")]
    given += [net.noise(4)] if option("has_sinks") else []
    settings |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(pairs > 0)}
    y, *cache = net.GroupQueryAttention(*given, outputs=3, **settings, **OWN)
    if "sliding_window_cache" in settings:
        cache = [net.Where(_is_resident(net, np.array(lasts) + 1), x, 0.0) for x in cache]
    return [y, *cache]


def _is_resident(net, tokens):
    """The places that hold a token, of 6 with a window of 4. The others are left unset."""
    evictions = net.Div(net.Add(net.Max(net.Sub(tokens, 6), 0), 2), 3)
    kept = net.Reshape(net.Sub(tokens, net.Mul(evictions, 3)), np.array([-1, 1, 1, 1]))
    return net.Less(np.arange(6)[:, None], kept)


@forms(buffer={"longest": 4}, growing={"longest": 6})
def grouped_query_of_a_given_length(net, longest):
    given = [net.input((1, 2, 8), name) for name in "qkv"]
    given += [net.input((1, 1, 4, 8), name) for name in ("pk", "pv")]
    given += [_fed(net, "lasts", [longest - 1]), _fed(net, "longest", [longest])]
    return net.GroupQueryAttention(*given, num_heads=1, kv_num_heads=1, outputs=3, **OWN)


def grouped_query_decoder(window=None, width=16):
    """One layer, with its counts taken from a mask as onnxruntime-genai's builder takes them."""
    net = Net(opset=21)
    x = net.input((1, 1, 128), declared=["batch", "seq", 128])
    mask = net.input((1, 2), "mask", np.ones((1, 2), int), ["batch", "total"])
    cache = [
        net.input((1, 2, 1, 16), name, declared=["batch", 2, 6 if window else "past", width])
        for name in ("past_key", "past_value")
    ]
    tokens = net.ReduceSum(mask, np.array([1]), keepdims=0)
    lasts = net.Cast(net.Sub(tokens, 1), to=6)
    longest = net.Cast(net.Gather(net.Shape(mask), 1), to=6)
    sliding = {"local_window_size": window, "sliding_window_cache": 1} if window else {}
    given = x, None, None, *cache, lasts, longest, *_tables(8)
    heads = {"num_heads": 4, "kv_num_heads": 2}
    y, *cache = net.GroupQueryAttention(*given, do_rotary=1, outputs=3, **heads, **sliding, **OWN)
    return net, [y, *(net.Where(_is_resident(net, tokens), x, 0.0) if window else x for x in cache)]


@forms(
    from_an_offset={"positions": [3], "scale": 2.0},
    stated={"interleaved": 1, "is_packed_batching": 1},
    partly={"num_heads": 2, "rotary_embedding_dim": 4, "pairs": 2},
    by_head={"shape": (2, 2, 3, 8), "positions": 5},
)
def rotary(net, shape=(2, 3, 16), positions=((4, 0, 9), (1, 2, 3)), pairs=4, **settings):
    places = _fed(net, "positions", positions, np.int64)
    return net.RotaryEmbedding(net.input(shape), places, *_tables(pairs), **settings, **OWN)


@forms(
    in_sections={"mrope_section": [2, 3, 3], "scale": 0.5},
    in_turn={"mrope_section": [4, 2, 2], "mrope_layout": 1, "interleaved": 1},
)
def multimodal_rotary(net, **settings):
    places = _fed(net, "positions", net.random.integers(0, 32, (3, 2, 3)), np.int64)
    return net.MRotaryEmbedding(
        net.input((2, 3, 32)), places, *_tables(8), num_heads=2, **settings, **OWN
    )


@forms(
    **{
        f"{mode}_{padding}": {"mode": mode, "padding_mode": padding, "align_corners": index % 2}
        for mode in ("bilinear", "nearest", "bicubic")
        for index, padding in enumerate(("zeros", "border", "reflection"))
    }
)
def grid_sample(net, **settings):
    return net.GridSample(
        net.input((1, 2, 5, 4)), net.input((1, 3, 3, 2), "grid"), **settings, **OWN
    )


@forms(plain={})
def older_standard_ops(net):
    x = net.input((3, 4))
    return [net.Trilu(x, np.array(1), upper=0, **OWN), net.GatherND(x, int32s([2], [0]), **OWN)]


@forms(padded={"pads": [1, 0, 1, 1], "strides": [2, 1], "ceil_mode": 1})
def channels_last_max_pool(net, **settings):
    levels = _fed(net, "x", net.random.integers(0, 255, (1, 6, 5, 3)), np.uint8)
    return net.NhwcMaxPool(levels, kernel_shape=[3, 2], **settings, **OWN)


@forms(plain={"has_segments": False}, with_segments={"has_segments": True})
def quantized_embedding(net, has_segments):
    ids, mask = _fed(net, "ids", [[1, 0, 4], [2, 2, 3]]), _fed(net, "mask", _FLAGS)
    shapes = (5, 8), (6, 8), (5, 8) if has_segments else None, (8,), (8,)
    tables = [shape and net.random.integers(0, 255, shape, np.uint8) for shape in shapes]
    scales = [shape and np.float32(net.random.uniform(0.01, 0.02)) for shape in shapes]
    zeros = [shape and np.uint8(net.random.integers(100, 150)) for shape in shapes]
    given = ids, ids if has_segments else None, *tables, mask, *scales, *zeros
    return net.QEmbedLayerNormalization(*given, outputs=2, **OWN)


def _bytes(net, *shape):
    return net.random.integers(0, 256, shape, np.uint8)


def _scales(net, *shape):
    return net.random.uniform(0.02, 0.06, shape).astype("f")


@forms(
    fp4={"quant_type": 0},
    nf4={"quant_type": 1, "K": 21, "N": 5},
)
def bitsandbytes(net, K=32, N=8, **settings):
    x = net.input((2, 3, K))
    stored = _bytes(net, (N * K + 1) // 2), _scales(net, -(-N * K // 16))
    return net.MatMulBnb4(x, *stored, K=K, N=N, block_size=16, **settings, **OWN)


@forms(
    fractional_zeros={"zeros": "float", "inputs": 40},
    reordered={"is_reordered": True},
    reordered_with_fractions={"zeros": "float", "is_reordered": True},
    two_bits={"bits": 2},
    eight_bits={"bits": 8, "zeros": "packed", "inputs": 40},
    empty={"rows": 0},
)
def n_bits(net, zeros=None, inputs=48, bits=4, is_reordered=False, rows=6):
    points = {
        "float": net.random.uniform(5, 10, (6, 3)).astype("f"),
        "packed": _bytes(net, 6, -(-3 * bits // 8)),
    }
    groups = net.random.permutation(inputs).astype("i") // 16 if is_reordered else None
    stored = _bytes(net, rows, 3, 2 * bits), _scales(net, 6, 3), points.get(zeros), groups
    sizes = {"K": inputs, "N": 6, "bits": bits, "block_size": 16}
    x = net.input((2, inputs))
    return net.Add(net.MatMulNBits(x, *stored, net.noise(6), **sizes, **OWN), net.input((6,), "y"))


_SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
_LIMITED = {**_SWIGLU, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8}


@forms(
    relu={},
    gelu={"activation_type": "gelu", "k": 2},
    silu={"activation_type": "silu", "k": 3, "normalize_routing_weights": 1},
    identity={"activation_type": "identity"},
    swiglu={**_SWIGLU, "k": 2},
    limited={**_LIMITED, "k": 2, "normalize_routing_weights": 1},
)
def experts(net, **settings):
    wide = 12 if "swiglu_fusion" in settings else 6
    layers = net.noise(4, wide, 8), net.noise(4, wide), net.noise(4, 8, 6), net.noise(4, 8)
    return net.MoE(net.input((1, 5, 8)), net.input((5, 4), "scores"), *layers, **settings, **OWN)


@forms(
    by_row={**_SWIGLU},
    in_eight_bits={**_LIMITED, "bits": 8, "normalize_routing_weights": 1},
    in_blocks={**_LIMITED, "block_size": 16},
    with_zero_points={**_SWIGLU, "block_size": 16, "has_zeros": True},
    with_weights={**_SWIGLU, "has_weights": True},
    with_normalised_weights={**_SWIGLU, "has_weights": True, "normalize_routing_weights": 1},
)
def quantized_experts(net, bits=4, has_zeros=False, has_weights=False, **settings):
    given, blocks = (
        [net.input((5, 32)), net.input((5, 4), "scores")],
        [2] * ("block_size" in settings),
    )
    for rows in (64, 32):
        scales = _scales(net, 4, rows, *blocks) / 2 ** (bits - 4)
        given += [_bytes(net, 4, rows, 4 * bits), scales, net.noise(4, rows)]
    given += [None] * 3 + [_bytes(net, 4, rows, 1) if has_zeros else None for rows in (64, 32)]
    given += [None, net.Sigmoid(net.input((5, 4), "weights"))] if has_weights else []
    return net.QMoE(*given, k=2, expert_weight_bits=bits, **settings, **OWN)


@forms(
    plain={"past": None},
    carried={"activation": "silu", "dilation": 2, "past": (2, 4, 4)},
    channels_last={"shape": (2, 3, 2, 2), "past": (2, 2, 2, 2), "channels_last": 1},
)
def causal_convolution(net, past, shape=(2, 4, 3), **settings):
    given = net.input(shape), net.noise(4, 1, 3), net.noise(4), past and net.input(past, "past")
    return net.CausalConvWithState(*given, outputs=2, **settings, **OWN)


@forms(
    linear={"update_rule": "linear", "heads": (4, 2, 2)},
    gated={"update_rule": "gated", "decays": 8, "scale": 0.3},
    delta={"update_rule": "delta", "rates": 1},
    gated_delta={"decays": 2, "rates": 2},
    more_values={"heads": (2, 2, 4), "decays": 4, "rates": 4},
    fewer_keys={"heads": (4, 1, 2), "decays": 2, "rates": 2},
)
def linear_attention(net, heads=(2, 2, 2), decays=0, rates=0, **settings):
    widths = zip("qkv", np.multiply(heads, (4, 4, 3)).tolist(), strict=True)
    given = [net.Mul(net.input((2, 6, width), name), 0.5) for name, width in widths]
    given += [net.input((2, heads[2], 4, 3), "past")]
    given += [net.Neg(net.Abs(net.input((2, 6, decays), "decay"))) if decays else None]
    given += [net.Sigmoid(net.input((2, 6, rates), "rate")) if rates else None]
    counts = {"q_num_heads": heads[0], "kv_num_heads": heads[2]}
    return net.LinearAttention(*given, outputs=2, **counts, **settings, **OWN)


@forms(silu={}, sigmoid={"activation": "sigmoid"})
def gates(net, **settings):
    x, y, gate = net.input((2, 3, 8)), net.input((2, 3, 8), "y"), net.input((2, 3, 1), "gate")
    return [
        *net.LinearAttentionGate(x, net.noise(8), net.noise(8), y, outputs=2, **OWN),
        net.GatedRMSNorm(x, net.noise(4), y, **settings, **OWN),
        net.GatedAdd(x, y, gate, **OWN),
    ]
