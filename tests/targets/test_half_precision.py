"""Half precision in ML Programs: right where it would overflow, and with few fp32 steps.

The results come from poolbuild's evaluator, and the expected values from onnxruntime.
"""

import numpy as np
import pytest

from poolbuild.errors import ModelError
from poolbuild.jobs import SourceFile
from tests.conformance.cases import CASES
from tests.support import apple
from tests.support.compiling import Artifact, assert_outputs_close
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.model_cases import model_case, recorded
from tests.support.norm_spellings import LAYER_NORMS, RMS_NORMS
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.op_catalogue import ints

LOWEST = float(np.finfo("f").min)
CAUSAL = np.tril(np.ones((6, 6), bool))
# Left padding, right padding, and nothing but padding.
PADDING = np.array([[0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [0] * 6])


def halved(path, folder=None, **options):
    return Artifact(path, "mlpackage", folder, precision="fp16", **options)


def checked(net, folder, *outputs, tolerance=5e-3, **options):
    path = net.save(folder, *outputs)
    artifact = halved(path, **options)
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), tolerance)
    return artifact


def added(net, scores, is_real, low):
    return net.Add(scores, net.Mul(net.Sub(1.0, net.Cast(is_real, to=1)), low))


def subtracted(net, scores, is_real, low):
    return net.Sub(scores, net.Mul(net.Cast(net.Not(is_real), to=1), -low))


def chosen(net, scores, is_real, low):
    return net.Add(net.Where(net.And(CAUSAL, is_real), 0.0, low), scores)


def filled(net, scores, is_real, low):
    return net.Where(net.Not(is_real), low, scores)


def filled_then_added(net, scores, is_real, low):
    return added(net, net.Where(CAUSAL, scores, low), is_real, low)


def added_twice_and_clamped(net, scores, is_real, low):
    mask = added(net, np.where(CAUSAL, 0, low).astype("f"), is_real, low)
    return net.Max(net.Add(scores, mask), LOWEST)


def scaled_afterwards(net, scores, is_real, low):
    return net.Div(added(net, scores, is_real, low), 2.0)


def with_a_position_bias(net, scores, is_real, low):
    return net.Add(scores, added(net, net.noise(2, 6, 6), is_real, low))


def with_heads_as_batch(net, scores, is_real, low):
    return net.Reshape(added(net, scores, is_real, low), ints(-1, 6, 6))


def given_by_the_caller(net, scores, is_real, low):
    mask = np.where(CAUSAL & PADDING[:, None, None].astype(bool), 0, low).astype("f")
    return net.Add(scores, net.input(mask.shape, "ready", mask))


MASKINGS = [
    *(added, subtracted, chosen, filled, filled_then_added, added_twice_and_clamped),
    *(scaled_afterwards, with_a_position_bias, with_heads_as_batch, given_by_the_caller),
]


def attention(net, masking, low):
    x = net.input((3, 2, 6, 4))
    is_real = net.Cast(net.Unsqueeze(net.input((3, 6), "mask", PADDING), ints(1, 2)), to=9)
    scores = net.MatMul(x, net.Transpose(net.MatMul(x, net.weights(4, 4)), perm=[0, 1, 3, 2]))
    return net.Softmax(masking(net, scores, is_real, low), name="softmax")


@pytest.mark.parametrize("low", [LOWEST, -1e9, -1e4])
@pytest.mark.parametrize("masking", MASKINGS)
def test_masks_give_the_sources_values_even_in_fully_masked_rows(masking, low, tmp_path):
    net = Net()
    artifact = checked(net, tmp_path, attention(net, masking, low))
    assert not {"softmax", "matmul"} & set(apple.single_precision_steps(artifact.path))
    assert not [warning for warning in artifact.made.warnings if "fp16" in warning]


@pytest.mark.parametrize("masking", [chosen, filled, given_by_the_caller])
def test_a_mask_of_minus_infinity(masking, tmp_path):
    net = Net()
    path = net.save(tmp_path, output := attention(net, masking, -np.inf))
    actual, expected = halved(path).run(net.feeds)[output], run_onnxruntime(path, net.feeds)[output]
    assert np.isnan(expected).any()
    np.testing.assert_allclose(actual, expected, atol=5e-3, equal_nan=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda net, masked: net.Softmax(masked),
        lambda net, masked: net.Softmax(net.Concat(masked, masked, axis=1)),
        lambda net, masked: net.Exp(net.LogSoftmax(masked)),
        lambda net, masked: net.Tanh(net.ReduceMax(masked, ints(1))),
        lambda net, masked: net.Exp(net.Sub(masked, net.ReduceMax(masked, ints(1)))),
    ],
)
def test_a_mask_that_no_attention_takes_stays_in_range(use, tmp_path):
    net = Net()
    is_real = net.input((3, 6), "mask", PADDING.astype(bool))
    checked(net, tmp_path, use(net, added(net, net.input((3, 6)), is_real, LOWEST)))


def test_the_left_padded_causal_mask(tmp_path):
    case = model_case("left-padded-causal-mask")
    artifact = halved(case.path, tmp_path)
    assert_outputs_close(artifact.run(case.inputs), case.outputs, 5e-3)
    assert artifact.verdict().passed


@needs_corpus
def test_magika_needs_no_setting(tmp_path):
    (path,) = (CORPUS / "apps/magika").glob("*.onnx")
    inputs, outputs = recorded(path.parent / "io.npz")
    artifact = halved(path, tmp_path)
    assert_outputs_close(artifact.run(inputs), outputs, 2e-2)
    assert apple.single_precision_steps(artifact.path) == []


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("spelling", LAYER_NORMS + RMS_NORMS)
def test_a_norm_of_large_values_needs_no_fp32_step(spelling, axis, tmp_path):
    net = Net()
    spelling(net, net.input((2, 6, 8), value=net.noise(2, 6, 8) * 3000), axis)
    assert apple.single_precision_steps(checked(net, tmp_path).path) == []


def test_a_constant_row_survives_a_tiny_epsilon(tmp_path):
    net = Net()
    x = net.input((2, 8), value=np.float32([[1] * 8, range(8)]))
    net.LayerNormalization(x, net.noise(8), net.noise(8), epsilon=1e-12)
    checked(net, tmp_path)


@pytest.mark.parametrize("last", ["Log", "Sqrt"])
@pytest.mark.parametrize("gain", [1e-3, 590])
def test_squares_that_feed_a_log_or_a_root(gain, last, tmp_path):
    net = Net()
    real, imaginary = net.Split(
        net.input((4, 32), value=net.noise(4, 32) * np.float32(gain)),
        axis=1,
        num_outputs=2,
        outputs=2,
    )
    power = net.Add(net.Mul(real, real), net.Pow(imaginary, 2.0))
    getattr(net, last)(net.Max(net.MatMul(power, abs(net.noise(16, 5))), 1e-10))
    checked(net, tmp_path)


def test_positions_are_not_rounded_before_their_sine(tmp_path):
    net = Net()
    positions = net.Cast(net.input((4, 1), value=np.array([[0], [999], [2049], [30001]])), to=1)
    net.Mul(net.Sin(net.Mul(positions, [1.0, 0.37, 0.011])), net.input((4, 3), "query"))
    checked(net, tmp_path)


def test_durations_are_rounded_as_in_the_source(tmp_path):
    net = Net()
    hidden = net.Relu(net.conv(net.input((1, 8, 2000)), 8, 8, 3))
    durations = net.Ceil(net.Mul(net.Sigmoid(net.conv(hidden, 8, 1, 3)), 20.0))
    frames = net.Range(0, net.ReduceSum(net.Cast(durations, to=7), keepdims=0), 1)
    checked(net, tmp_path, durations, frames, tolerance=0)


def test_linear_attention_does_not_overflow(tmp_path):
    net = Net()
    q, k, v = (net.input((1, 400, 4), name, abs(net.noise(1, 400, 4)) * 30) for name in "qkv")
    summary = net.MatMul(net.Transpose(k, perm=[0, 2, 1]), net.Pad(v, ints(0, 0, 0, 0, 0, 1), 1.0))
    values, weight = net.Split(net.MatMul(q, summary), ints(4, 1), axis=2, outputs=2)
    net.Div(values, net.Add(weight, 1e-5))
    checked(net, tmp_path)


@pytest.mark.parametrize("shapes", [None, {"x": (1, 4, (64, 640), (64, 4096, 64))}])
def test_an_ordinary_net_has_no_fp32_step(shapes, tmp_path):
    net = Net()
    x = net.HardSwish(net.conv(net.input((1, 4, 64, 64), declared=[1, 4, "H", "W"]), 4, 8, 1, 1))
    x = net.Mul(x, net.HardSigmoid(net.conv(net.GlobalAveragePool(x), 8, 8, 1, 1)))
    x = net.InstanceNormalization(x, net.noise(8), net.noise(8))
    outputs = [
        net.AveragePool(x, kernel_shape=[40, 40], strides=[24, 24]),
        net.ReduceMean(net.Reshape(net.Relu(x), ints(1, 8, 0 if shapes else 1, -1)), ints(3)),
        net.Where(net.Greater(x, 9.0), 0.0, x),
        net.Softmax(x, axis=1),
    ]
    artifact = checked(net, tmp_path, *outputs, shapes=shapes or {"x": (1, 4, 64, 64)})
    assert apple.single_precision_steps(artifact.path) == []


def with_samples(folder, *samples):
    for index, feeds in enumerate(samples):
        np.savez(folder / f"{index}.npz", **feeds)
    return {f"sample:{p.name}": SourceFile(p, p.name) for p in folder.glob("*.npz")}


def power_spectrum(net, peak):
    """Of a tone in a little noise, as 16-bit audio has it."""
    time = np.arange(1600)
    audio = np.rint(peak * np.sin(time * 0.3) + net.noise(1600) * 3).astype("f").reshape(1, 1, -1)
    waves = np.exp(-2j * np.pi * np.outer(range(33), range(64)) / 64) * np.hanning(64)
    x = net.input(audio.shape, value=audio, declared=[1, 1, "samples"])
    real, imaginary = (
        net.Conv(x, part[:, None].astype("f"), strides=[32], name=name)
        for name, part in (("real", waves.real), ("imaginary", waves.imag))
    )
    return net.Add(net.Mul(real, real), net.Mul(imaginary, imaginary))


@pytest.mark.parametrize("peak", [590, 32000])
def test_a_power_spectrum_of_16_bit_audio_is_right_given_samples(peak, tmp_path):
    net = Net()
    power = power_spectrum(net, peak)
    features = net.Log(net.Add(power, 1.0))
    head = net.Tanh(net.conv(net.Mul(features, 0.1), 33, 4, 3, name="head"))
    options = {"files": with_samples(tmp_path, net.feeds), "sizes": {"samples": "800..16000"}}
    artifact = checked(net, tmp_path, power, features, head, tolerance=1e-2, **options)
    said = " ".join(artifact.made.warnings)
    assert "'real'" in said and "'head'" not in said
    assert apple.single_precision_steps(artifact.path).count("conv") == 2


def test_samples_keep_just_what_overflows(tmp_path):
    net = Net()
    x = net.Relu(net.MatMul(net.input((2, 8)), net.weights(8, 8), name="before"))
    large = net.MatMul(net.Mul(x, 300.0, name="gain"), net.weights(8, 8) * 900, name="large")
    net.MatMul(
        net.Tanh(net.Div(net.Abs(large, name="size"), 6e4, name="small")),
        net.weights(8, 3),
        name="after",
    )
    quiet = {"x": net.feeds["x"] / 100}
    artifact = checked(net, tmp_path, files=with_samples(tmp_path, quiet, net.feeds))
    (warning,) = artifact.made.warnings
    assert "would overflow in 'large', 'size', 'small'; those layers stay in fp32" in warning


def test_samples_keep_just_what_drifts(tmp_path):
    net = Net()
    x = net.Relu(net.MatMul(net.input((2, 8)), net.weights(8, 8), name="before"))
    cancelled = net.Sub(net.Add(x, 900.0, name="up"), 900.0, name="down")
    net.MatMul(cancelled, net.weights(8, 3), name="after")
    (warning,) = checked(net, tmp_path, files=with_samples(tmp_path, net.feeds)).made.warnings
    assert "would drift in 'up', 'down';" in warning


def test_samples_find_overflow_in_a_branch_and_in_a_loop(tmp_path):
    net = Net()
    x = net.input((2, 8))

    def through_large(y, name):
        return net.Div(net.Mul(net.Mul(y, 900.0), 900.0, name=name), 5e4)

    then, otherwise = net.body(lambda: [through_large(x, "taken")]), net.body(lambda: [x])
    y = net.If(net.Greater(net.ReduceMax(x), 0.0), then_branch=then, else_branch=otherwise)
    body = net.body(lambda a, b: [net.Add(a, through_large(b, "repeated"))], "f", "f")
    total = net.Scan(np.zeros(2, "f"), net.Transpose(x), body=body, num_scan_inputs=1)
    files = with_samples(tmp_path, net.feeds)
    (warning,) = checked(net, tmp_path, y, total, files=files).made.warnings
    assert "taken'" in warning and "repeated'" in warning


def test_samples_that_show_no_fault_change_nothing(tmp_path):
    net = Net()
    net.Softmax(net.Flatten(net.Relu(net.conv(net.input((1, 3, 6, 6)), 3, 4, 3, 3))))
    plain, measured = (
        checked(net, tmp_path, files=f) for f in ({}, with_samples(tmp_path, net.feeds))
    )
    assert apple.spec_of(plain.path) == apple.spec_of(measured.path)
    assert not measured.made.warnings


def test_an_unfit_sample_is_named(tmp_path):
    net = Net()
    net.Relu(net.input((1, 3)))
    with pytest.raises(ModelError, match=r"^0\.npz: .*\[1, 4\]"):
        checked(net, tmp_path, files=with_samples(tmp_path, {"x": net.noise(1, 4)}))


def test_indices_beyond_what_half_precision_can_count(tmp_path):
    net = Net()
    cells = net.random.permutation(2000).reshape(1, 1, 40, 50).astype("f")
    x = net.Relu(net.input((1, 3, 40, 50), value=np.tile(cells, (1, 3, 1, 1))))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = net.MaxPool(x, outputs=2, **window)
    flat = net.Concat(net.Mul(net.Flatten(x), 0.0), net.Flatten(pooled), axis=1)
    outputs = indices, net.MaxUnpool(pooled, indices, **window), net.ArgMax(flat, axis=1)
    checked(net, tmp_path, *outputs, net.Cast(indices, to=1), tolerance=0)


def test_a_padded_sample_keeps_no_more_in_fp32(tmp_path):
    trial = CASES["edges/masked_attention_and_a_masked_mean"](tmp_path)
    files = with_samples(tmp_path, trial.runs[0][0])
    plain, measured = (halved(trial.path, files=each).made for each in ({}, files))
    assert measured.contents["fp32_layers"] == plain.contents["fp32_layers"]
    assert not [x for x in measured.warnings if "samples" in x]
