"""Small encoders and decoders in every target, against onnxruntime."""

from collections import Counter
from functools import partial

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from poolbuild.errors import ModelError
from poolbuild.passes.quantize import weights
from poolbuild.writers.tflite import prologue
from tests.support import apple
from tests.support.compiling import EVERY_TARGET, FLEXIBLE_TARGETS, Artifact, assert_outputs_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.transformers import EACH, STYLES, WIDTH, WORDS, decoder, encoder, generate

ENCODER_SIZES = {"batch": "1..4", "seq": "1..64"}
DECODER_SIZES = {"batch": "1..2", "seq": "1..8", "past": "1..40", "total": "past + seq"}
every_style = pytest.mark.parametrize("style", STYLES)


def saved(made, folder):
    net, outputs = made
    return net.save(folder, *outputs)


def sentences(batch, length):
    """Whole, padded on the right, padded on the left, and nothing but padding."""
    ids = np.random.default_rng(length).integers(0, WORDS, (batch, length))
    at = np.arange(length)
    masks = np.array([at >= 0, at <= length // 2, at >= length // 2, at < 0], int)
    return {"input_ids": ids, "attention_mask": masks[:batch]}


def prompts():
    """Two of different lengths, padded on the left. The cache starts as one masked position."""
    mask = np.array([[0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 1, 1]])
    return {
        "input_ids": np.array([[3, 14, 15, 9, 26], [0, 0, 0, 27, 18]]),
        "attention_mask": mask,
        "position_ids": np.maximum(mask.cumsum(1) - 1, 0)[:, 1:],
        **{f"past_{index}": np.zeros((2, 2, 1, EACH), "f") for index in range(4)},
    }


@every_style
@pytest.mark.parametrize("positions", ["learned", "relative", "rotary"])
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.sweep
def test_an_encoder_takes_any_batch_and_length(target, positions, style, tmp_path):
    path = saved(encoder(style, positions), tmp_path)
    artifact = Artifact(path, target, sizes=ENCODER_SIZES)
    for size in [(1, 1), (4, 7), (2, 64)]:
        feeds = sentences(*size)
        assert_outputs_close(artifact.run(feeds), run_onnxruntime(path, feeds), 2e-4)


@every_style
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_fixed_sizes_work_in_every_target(target, style, tmp_path):
    for made, feeds in ((encoder(style, "relative"), sentences(4, 9)), (decoder(style), prompts())):
        path = saved(made, tmp_path)
        artifact = Artifact(path, target, shapes={name: x.shape for name, x in feeds.items()})
        assert_outputs_close(artifact.run(feeds), run_onnxruntime(path, feeds), 2e-4)


@every_style
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_decoder_generates_onnxruntimes_tokens(target, style, tmp_path):
    path = saved(decoder(style), tmp_path)
    expected = generate(partial(run_onnxruntime, path), prompts(), 20)
    assert len(set(expected[0])) > 3
    assert generate(Artifact(path, target, sizes=DECODER_SIZES).run, prompts(), 20) == expected


@every_style
@pytest.mark.parametrize("system", [None, "iOS18"])
@pytest.mark.sweep
def test_half_precision_with_padding(system, style, tmp_path):
    cases = [
        (encoder(style, "relative"), ENCODER_SIZES, sentences(4, 9)),
        (decoder(style), DECODER_SIZES, prompts()),
    ]
    for made, sizes, feeds in cases:
        path = saved(made, tmp_path)
        artifact = Artifact(
            path, "mlpackage", precision="fp16", sizes=sizes, deployment_target=system
        )
        assert_outputs_close(artifact.run(feeds), run_onnxruntime(path, feeds), 1e-2)
        apple.assert_apple_reexports_it_unchanged(artifact.path, tmp_path)
        spec = apple.spec_of(artifact.path)
        assert apple.op_types(spec).count("scaled_dot_product_attention") == (2 if system else 0)
        assert spec.specificationVersion == (9 if system else 6)
        in_fp32 = set(apple.single_precision_steps(artifact.path))
        assert not in_fp32 & {"linear", "matmul", "softmax", "layer_norm", "gelu"}


@every_style
def test_each_target_gets_its_own_ops(style, tmp_path):
    path = saved(encoder(style), tmp_path)
    build = partial(Artifact, path, sizes={"batch": 1, "seq": 8})
    found = Counter(apple.op_types(apple.spec_of(build("mlpackage").path)))
    assert [found[op] for op in ("layer_norm", "gelu", "linear", "softmax")] == [4, 2, 12, 2]
    # Four residuals and two masks, but none of the twelve biases or four shifts.
    assert found["add"] < 10
    found = Counter(node.op_type for node in onnx.load(build("onnx").path).graph.node)
    assert (found["LayerNormalization"], found["IsNaN"], found["ReduceMean"]) == (4, 0, 0)


def test_a_mean_inside_a_norm_is_no_pool_and_one_over_tokens_is(tmp_path):
    net, _ = encoder("eager")
    over_tokens = net.ReduceMean(net.Transpose("tokens", perm=[0, 2, 1]), axes=[2], name="pooled")
    artifact = Artifact(net.save(tmp_path, over_tokens), "tflite", sizes=ENCODER_SIZES)
    sections = artifact.description.sections
    assert [pool["name"] for pool in sections["pools"]] == ["pooled"]
    means = [layer["op"] for layer in sections["layers"] if layer["type"] == "ReduceMean"]
    assert means == ["reduce_mean"] * 8 + ["average_pool"]
    assert artifact.verdict().passed


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_table_that_two_layers_share_is_stored_once(target, precision, tmp_path):
    net = Net()
    table = net.noise(4000, WIDTH)
    ids = net.input((1, 3), value=np.array([[0, 7, 3999]]))
    net.MatMul(net.Tanh(net.Gather(table, ids)), table.T.copy())
    path = net.save(tmp_path)
    artifact = Artifact(path, target, precision=precision)
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), 3e-3)
    size = sum(file.stat().st_size for file in [artifact.path, *artifact.path.rglob("*")])
    assert size < 1.4 * table.nbytes / (2 if precision == "fp16" else 1)


def test_a_table_is_not_shared_with_one_that_differs_in_its_last_row(tmp_path):
    net = Net()
    table = net.noise(600, WIDTH)
    other = table.copy()
    other[-1, -1] += 1
    net.MatMul(net.Gather(table, net.input((2,), value=np.array([0, 599]))), other.T.copy())
    path = net.save(tmp_path)
    assert_outputs_close(Artifact(path, "onnx").run(net.feeds), run_onnxruntime(path, net.feeds))


@pytest.mark.parametrize("is_packed", [False, True])
def test_mnns_gelu_of_a_large_tensor_is_close_everywhere(is_packed, tmp_path):
    values = np.r_[np.linspace(-12, 12, 30_000), 300, -300, 1e6, -1e6, 1e30, -1e30].astype("f")
    net = Net(opset=20)
    x = net.input((1, 3, 2, 5001), value=values.reshape(1, 3, 2, -1))
    y = net.Gelu(net.Conv(x, np.ones((3, 1, 1, 1), "f"), group=3) if is_packed else x)
    path = net.save(tmp_path)
    actual, expected = Artifact(path, "mnn").run(net.feeds), run_onnxruntime(path, net.feeds)
    np.testing.assert_allclose(actual[y], expected[y], rtol=1e-6, atol=4e-5)


@every_style
@pytest.mark.parametrize("target", ["tflite", "mnn", "onnx"])
def test_shared_key_heads_are_not_repeated(target, style, tmp_path):
    artifact = Artifact(saved(decoder(style), tmp_path), target, sizes=DECODER_SIZES)
    assert not {"tile", "expand"} & {name.lower() for name in artifact.made.contents["ops"]}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_xnnpack_takes_the_layers_of_a_flexible_decoder_in_its_first_part(
    precision, tmp_path, monkeypatch
):
    monkeypatch.setattr(prologue, "FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(weights, "_SMALLEST_QUANTIZED", 1)
    path, sizes = saved(decoder("guarded"), tmp_path), DECODER_SIZES | {"batch": 1}
    artifact = Artifact(path, "tflite", precision=precision, sizes=sizes)
    interpreter = Interpreter(str(artifact.path))
    interpreter.allocate_tensors()
    assert [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE") == 1
    assert (verdict := artifact.verdict()).passed, verdict


@every_style
@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
def test_a_cache_may_start_empty(target, style, tmp_path):
    path, sizes = saved(decoder(style), tmp_path), DECODER_SIZES | {"past": "0..40"}
    if target == "mlpackage":
        with pytest.raises(ModelError, match=r"'past_0' .* Core ML takes none empty"):
            Artifact(path, target, sizes=sizes)
        return
    first = {name: x[:, :, :0] if "past" in name else x for name, x in prompts().items()}
    first["attention_mask"] = first["attention_mask"][:, 1:]
    expected = generate(partial(run_onnxruntime, path), first, 6)
    assert generate(Artifact(path, target, sizes=sizes).run, first, 6) == expected


def test_a_layer_that_would_compute_on_nothing_is_refused(tmp_path):
    net = Net()
    net.Softmax(net.input((1, 3, 8), declared=[1, "n", 8]), axis=1, name="scores")
    with pytest.raises(ModelError, match=r"layer 'scores': it can't take an empty .* 0\.\.6"):
        Artifact(net.save(tmp_path), "tflite", sizes={"n": "0..6"})
