"""What samples gain, judged in LiteRT against onnxruntime on inputs that the build didn't see."""

import numpy as np
import pytest

from poolbuild.jobs import SourceFile
from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import SAME, save_samples, weights_in


def saved(inputs, folder):
    for number, x in enumerate(inputs):
        np.savez(folder / f"{number}.npz", x=x)
    return {f"sample:{x.name}": SourceFile(x, x.name) for x in sorted(folder.glob("*.npz"))}


def error_of(artifact, source, x):
    """The root of the squared error, as a share of the output's."""
    (own,), (exact,) = artifact.run({"x": x}).values(), run_onnxruntime(source, {"x": x}).values()
    return np.linalg.norm(own - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("target", "precision", "groups", "options"),
    [
        ("tflite", "int4", 1, {}),
        ("tflite", "int8", 64, {}),
        ("mnn", "int4", 2, {}),
        ("mlpackage", "int4", 1, {"int4_form": "tables"}),
    ],
)
def test_errors_cancel_on_inputs_that_move_together(target, precision, groups, options, tmp_path):
    net = Net()
    net.conv(net.input((1, 64, 24, 24)), 64, 128, 3, 3, group=groups)
    # Smooth, and made of few patterns of channels.
    patterns = net.noise(5, 1, 4, 24, 24).cumsum(3).cumsum(4)
    *samples, unseen = np.einsum("cp,snphw->snchw", net.noise(64, 4), patterns)
    source = net.save(tmp_path)
    plain, fitted = (
        error_of(Artifact(source, target, precision=precision, files=x, **options), source, unseen)
        for x in ({}, saved(samples, tmp_path))
    )
    assert fitted < 0.6 * plain


def test_a_long_row_is_rounded_in_pieces(tmp_path):
    net = Net()
    net.Gemm(net.input((256, 1600)), net.weights(8, 1600), transB=1)
    *samples, unseen = net.noise(3, 256, 8) @ net.noise(8, 1600)
    source = net.save(tmp_path)
    artifact = Artifact(source, "tflite", precision="int4", files=saved(samples, tmp_path))
    assert error_of(artifact, source, unseen) < 0.03


def test_channels_that_the_samples_leave_at_rest_keep_their_weights(tmp_path):
    net = Net()
    net.Gemm(net.input((64, 64)), weights := net.weights(32, 64), transB=1)
    samples = net.noise(4, 64, 64) * (np.arange(64) < 40)
    artifact = Artifact(
        net.save(tmp_path), "tflite", precision="int4", files=saved(samples, tmp_path)
    )
    errors = (weights_in(artifact) - weights)[:, 40:]
    assert np.linalg.norm(errors) < 0.13 * np.linalg.norm(weights[:, 40:])


def uneven_channels():
    """The second layer makes up for channels that are 30 times as small as the first."""
    net, sizes = Net(), np.array([30] + [1] * 15, "f")[:, None, None, None]
    x = net.Conv(net.input((1, 8, 32, 32)), net.weights(16, 8, 3, 3) * sizes, **SAME)
    x = net.MaxPool(net.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    net.Conv(x, net.weights(16, 16, 1, 1) / sizes.swapaxes(0, 1))
    return net


def hidden_by_a_relu():
    """One channel of a branch lies far below 0, where the ReLU after the sum hides it."""
    net = Net()
    x, bias = net.input((1, 16, 32, 32)), np.array([-300] + [0] * 15, "f")
    x = net.Relu(net.Add(net.Conv(x, net.weights(16, 16, 1, 1), bias), x))
    net.conv(x, 16, 16, 1, 1)
    return net


@pytest.mark.parametrize("make", [uneven_channels, hidden_by_a_relu])
def test_int8_full_spends_its_levels_where_they_count(make, tmp_path):
    net = make()
    source, files = net.save(tmp_path), save_samples(net, tmp_path / "samples")
    artifact = Artifact(source, "tflite", precision="int8-full", files=files)
    assert set(artifact.made.contents["layer_precisions"].values()) == {"int8-full"}
    assert error_of(artifact, source, net.feeds["x"]) < 0.035
    assert artifact.verdict().passed


def test_under_a_budget_larger_inputs_than_the_samples_are_not_clipped(tmp_path):
    net = Net()
    net.conv(net.Relu(net.conv(net.input((1, 8, 8, 8)), 8, 8, 1, 1)), 8, 8, 1, 1)
    source, x = net.save(tmp_path), net.feeds["x"]
    files = saved([x * np.float32(size) for size in (0.4, 0.5, 0.6, 0.7, 1)], tmp_path)
    artifact = Artifact(source, "tflite", precision="int8-full", files=files, max_error=0.05)
    assert set(artifact.made.contents["layer_precisions"].values()) == {"int8-full"}
    assert error_of(artifact, source, x * np.float32(1.3)) < 0.03
