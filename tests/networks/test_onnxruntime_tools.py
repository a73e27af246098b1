"""Published transformers after onnxruntime's tools: `make test-zoo`.

Core ML's results come from poolbuild's evaluator. The expected values are onnxruntime's.
"""

import functools
import shutil

import numpy as np
import onnx
import pytest

from tests.networks.test_transformers import FOLDER, SIZES, every_target, sentence
from tests.support.compiling import Artifact, assert_close, assert_outputs_close
from tests.support.matching import loaded
from tests.support.onnx_nets import Net, onnxruntime_session
from tests.support.transformers import generate

pytestmark = pytest.mark.zoo
MADE = FOLDER / "onnxruntime"
CACHED = {
    "batch_size": 1,
    "sequence_length": "1..64",
    "past_sequence_length": "1..256",
    "total_sequence_length": "past_sequence_length + sequence_length",
}
# "The capital of France is"
PROMPT = [504, 3575, 282, 4649, 314]


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def ops_in(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@every_target
def test_minilm_after_the_optimiser(target, tmp_path):
    path = MADE / "minilm.onnx"
    assert ops_in(path) >= {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"}
    exact, halved = (
        loaded(Artifact(path, target, tmp_path, sizes=SIZES["minilm"], precision=precision))
        for precision in ("fp32", "fp16")
    )
    source = onnxruntime_session(path)
    for length, real in [(8, 8), (8, 5), (64, 9), (200, 77)]:
        feeds = sentence(path, length, real)
        (ours,), (rough,), (theirs,) = (run(feeds).values() for run in (exact, halved, source))
        print(f"{target}: {np.abs(ours - theirs).max() / np.abs(theirs).max():.1e}")
        assert_close(ours, theirs)
        assert cosine(rough[0, :real].mean(0), theirs[0, :real].mean(0)) >= 0.9999


@every_target
@pytest.mark.parametrize(("name", "likeness"), [("fp16", 0.9999), ("int8", 0.98)])
def test_a_smaller_minilm_stays_small(name, likeness, target, tmp_path):
    path = MADE / f"minilm_{name}.onnx"
    artifact = Artifact(path, target, tmp_path, sizes=SIZES["minilm"], precision=None)
    size = sum(file.stat().st_size for file in [artifact.path, *artifact.path.rglob("*")])
    feeds = sentence(MADE / "minilm.onnx", 32, 20)
    (ours,), (theirs,) = loaded(artifact)(feeds).values(), onnxruntime_session(path)(feeds).values()
    found = cosine(ours[0, :20].mean(0), theirs[0, :20].mean(0))
    print(f"{target}: {size / path.stat().st_size:.3f} of the size, cosine {found:.6f}")
    assert size < 1.05 * path.stat().st_size
    assert found >= likeness


def first_step(tokens=PROMPT):
    """No target takes an empty cache, so it has one place, which the mask doesn't count."""
    names = (f"past_key_values.{n}.{part}" for n in range(30) for part in ("key", "value"))
    cache = dict.fromkeys(names, np.zeros((1, 3, 1, 64), "f"))
    mask = np.array([[0] + [1] * len(tokens)])
    return {"input_ids": np.array([tokens]), "attention_mask": mask, **cache}


@every_target
def test_smollm2_from_the_builder_generates_onnxruntimes_tokens(target, tmp_path):
    path = MADE / "smollm2_fp32/model.onnx"
    assert "GroupQueryAttention" in ops_in(path)
    run, source = loaded(Artifact(path, target, tmp_path, sizes=CACHED)), onnxruntime_session(path)
    ours, theirs = run(first_step()), source(first_step())
    print(
        f"{target}: {np.abs(ours['logits'] - theirs['logits']).max() / theirs['logits'].max():.1e}"
    )
    assert_outputs_close(ours, theirs, 5e-4)
    tokens = (generate(each, first_step(), 20, "past_key_values") for each in (run, source))
    assert next(tokens) == next(tokens)


def with_exact_products(path):
    """The source lets its products round their inputs, a block at a time."""
    model = onnx.load(path)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    return model


def with_rows_rounded(model):
    """As LiteRT's 4-bit kernel rounds its input: to 256 levels that span a whole row."""
    net, last = Net(), np.array([-1])
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            x = node.input[0]
            step = net.Div(net.Sub(net.ReduceMax(x, last), net.ReduceMin(x, last)), 255.0)
            node.input[0] = net.Mul(net.Round(net.Div(x, step)), step)
    model.graph.node.extend(net.nodes)
    model.graph.initializer.extend(net.initializers)
    return model


@functools.cache
def exact_text(path):
    """50 tokens as one input, and their logits."""
    exact = onnxruntime_session(with_exact_products(path).SerializeToString())
    feeds = first_step(PROMPT + generate(exact, first_step(), 45, "past_key_values")[0])
    return feeds, exact(feeds)["logits"]


@every_target
def test_smollm2_in_four_bits_is_as_near_as_its_kernels_allow(target, tmp_path):
    path = MADE / "smollm2_int4/model.onnx"
    peer, (feeds, right) = path, exact_text(path)
    if target == "tflite":
        peer = with_rows_rounded(with_exact_products(path)).SerializeToString()
    artifact = Artifact(path, target, tmp_path, sizes=CACHED, precision=None)
    ours, theirs = (run(feeds)["logits"] for run in (loaded(artifact), onnxruntime_session(peer)))
    errors = [np.sqrt(np.mean((x - right) ** 2) / np.mean(right**2)) for x in (ours, theirs)]
    same = np.mean(ours.argmax(-1) == right.argmax(-1))
    print(f"{target}: {errors[0]:.1e} beside {errors[1]:.1e}, and {same:.0%} of the tokens")
    assert artifact.made.precision == "int4"
    assert errors[0] <= 1.5 * errors[1]
    assert same >= 0.85
