"""The ops that onnxruntime's tools write, against onnxruntime over their options."""

import numpy as np
import onnx
import pytest
from onnx import helper

from poolbuild.errors import ModelError
from tests.support.compiling import FLEXIBLE_TARGETS, read
from tests.support.matching import assert_matches
from tests.support.onnx_nets import Net
from tests.support.onnxruntime_ops import FORMS, OWN, grouped_query_decoder, int32s, saved

SIZES = {"batch": "1..2", "seq": "1..8", "past": "1..12", "total": "past + seq"}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_read_as_onnxruntime_computes_it(name, tmp_path):
    path, feeds = saved(name, tmp_path)
    assert_matches(path, "reference", feeds)


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.parametrize("window", [None, 4])
def test_a_grouped_query_decoder_at_any_size_and_with_any_mask(window, target, tmp_path):
    net, outputs = grouped_query_decoder(window)

    def feeds(new, *masks):
        batch, total = np.shape(masks)
        room = 6 if window else total - new
        cache = {name: net.noise(batch, 2, room, 16) for name in ("past_key", "past_value")}
        return {"x": net.noise(batch, new, 128), "mask": np.array(masks), **cache}

    cases = [feeds(1, [1] * 4), feeds(5, [1] * 7), feeds(1, [1] * 13), feeds(3, [0, 1, 1, 1])]
    cases += [feeds(1, [1, 1, 1, 1], [1, 1, 0, 0])]
    sizes = {"batch": "1..2", "seq": "1..8", "total": "2..20"} if window else SIZES
    assert_matches(net.save(tmp_path, *outputs), target, *cases, sizes=sizes)


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_the_optimisers_attention_with_a_cache_at_any_size(target, tmp_path):
    net = Net()
    x = net.input((1, 1, 8), declared=["batch", "seq", 8])
    mask = net.input((1, 2), "mask", np.ones((1, 2), "i"), ["batch", "total"])
    past = net.input((2, 1, 2, 1, 4), "past", declared=[2, "batch", 2, "past", 4])
    causal = {"num_heads": 2, "unidirectional": 1, **OWN}
    y, present = net.Attention(
        x, net.weights(8, 24), net.noise(24), mask, past, outputs=2, **causal
    )
    turned = net.RotaryEmbedding(y, np.array([2]), net.noise(12, 2), net.noise(12, 2), **OWN)
    cache = (net.Gather(past, index) for index in (0, 1))
    again = net.MultiHeadAttention(turned, turned, y, None, mask, None, *cache, outputs=3, **causal)

    def feeds(batch, new, old):
        flags = np.ones((batch, old + new), "i")
        flags[-1, 0] = 0
        return {
            "x": net.noise(batch, new, 8),
            "mask": flags,
            "past": net.noise(2, batch, 2, old, 4),
        }

    cases = feeds(1, 1, 1), feeds(2, 8, 12), feeds(2, 1, 5)
    assert_matches(net.save(tmp_path, present, *again), target, *cases, sizes=SIZES)


def test_a_cache_of_the_wrong_width_says_which_is_right(tmp_path):
    net, outputs = grouped_query_decoder(width="kv_cache_dim")
    with pytest.raises(ModelError) as raised:
        read(net.save(tmp_path, *outputs), sizes=SIZES | {"kv_cache_dim": 1}).graph()
    assert "last axis the size 16" in raised.value.remedy


def test_the_width_that_the_builder_leaves_open_needs_no_setting(tmp_path):
    net, outputs = grouped_query_decoder(width="kv_cache_dim")
    model = net.model(*outputs)
    model.graph.value_info.append(helper.make_tensor_value_info(outputs[0], 1, [1, "seq", 64]))
    onnx.save(model, path := tmp_path / "net.onnx")
    for sizes in (SIZES, SIZES | {"kv_cache_dim": 16}):
        assert read(path, sizes=sizes).graph().inputs[-1].node.shape[3] == 16


def _grouped(net, x, *more, **settings):
    counts = int32s(2), np.int32(3)
    heads = {"num_heads": 1, "kv_num_heads": 1}
    return net.GroupQueryAttention(x, x, x, None, None, *counts, *more, **heads, **settings, **OWN)


def _projected(net, x, *more, **settings):
    return net.Attention(x, net.noise(8, 24), net.noise(24), *more, num_heads=1, **settings, **OWN)


REFUSED = {
    "k_quant_type": lambda net, x: _grouped(net, x, k_quant_type="PER_TENSOR"),
    "qk_output": lambda net, x: _grouped(net, x, qk_output=1),
    "q_norm_weight": lambda net, x: _grouped(net, x, *[None] * 7, net.noise(8), net.noise(8)),
    "query_seqlens": lambda net, x: _grouped(net, x, *[None] * 9, int32s(2)),
    "do_rotary": lambda net, x: _projected(net, x, do_rotary=1),
    "four axes": lambda net, x: _projected(net, x, np.ones((1, 1, 3, 3), "i")),
    "past_present_share_buffer": lambda net, x: _projected(
        net, x, None, net.noise(2, 1, 1, 9, 8), None, int32s(2), past_present_share_buffer=1
    ),
    "past_sequence_length": lambda net, x: net.MultiHeadAttention(
        x, x, x, *[None] * 5, int32s(2), num_heads=1, **OWN
    ),
    "transB": lambda net, x: net.MatMulBnb4(
        x, np.ones(32, "B"), net.noise(4), K=8, N=8, block_size=16, quant_type=1, transB=0, **OWN
    ),
    "g_idx": lambda net, x: net.MatMulNBits(
        x,
        np.ones((1, 1, 8), "B"),
        net.noise(1),
        np.ones(1, "B"),
        np.zeros(8, "i"),
        K=8,
        N=1,
        block_size=16,
        **OWN,
    ),
    "use_sparse_mixer": lambda net, x: net.MoE(
        x, net.noise(3, 2), net.noise(2, 4, 8), None, net.noise(2, 8, 4), use_sparse_mixer=1, **OWN
    ),
    "state_window": lambda net, x: net.CausalConvWithState(
        x, net.noise(3, 1, 2), state_window=2, **OWN
    ),
    "text generation": lambda net, x: net.BeamSearch(x, **OWN),
    "for a GPU": lambda net, x: net.NhwcConv(x, net.noise(3, 1, 8), **OWN),
    "ordered for one processor": lambda net, x: net.ReorderInput(x, domain="com.microsoft.nchwc"),
    "packed in one tensor": lambda net, x: net.MultiHeadAttention(
        x, net.noise(1, 3, 1, 2, 8), num_heads=1, **OWN
    ),
}


@pytest.mark.parametrize("option", REFUSED)
def test_an_option_that_is_not_read_is_refused_by_name(option, tmp_path):
    net = Net()
    REFUSED[option](net, net.input((1, 3, 8)))
    with pytest.raises(ModelError, match=option):
        read(net.save(tmp_path)).graph()
