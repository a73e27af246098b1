"""A source's narrow floats: fp16 weights stay small, and bfloat16 and float8 are read."""

import subprocess

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.support.compiling import EVERY_TARGET, Artifact, assert_outputs_close
from tests.support.matching import assert_matches, everywhere
from tests.support.onnx_nets import Net, run_onnx_reference, run_onnxruntime
from tests.support.workspace import POOLBUILD

STORING_TARGETS = ("tflite", "mnn", "onnx", "mlmodel")


def half_net():
    """Every kind of weights in fp16, and cast so that onnxruntime computes in fp32."""
    net = Net()

    def halves(*shape):
        return net.Cast(net.weights(*shape).astype("e"), to=1)

    image = net.Conv(net.input((1, 32, 4, 4)), halves(64, 32, 3, 3), halves(64), pads=[1] * 4)
    image = net.ConvTranspose(net.Relu(net.batch_norm(image, 64)), halves(64, 32, 3, 3), group=2)
    line = net.Conv(
        net.Reshape(net.batch_norm(image, 64), np.array([1, 64, 36])), halves(96, 64, 3)
    )
    rows = net.Gather(halves(200, 96), net.input((3,), "ids", np.array([7, 0, 199])))
    turned = net.Reshape(halves(192 * 96), np.array([96, 192]))
    rows = net.Gemm(net.Relu(net.MatMul(rows, turned)), halves(192, 96), net.noise(96), alpha=0.3)
    return net, [line, rows]


@pytest.mark.parametrize("target", STORING_TARGETS)
def test_fp16_weights_stay_as_small_and_lose_nothing(target, tmp_path):
    net, outputs = half_net()
    source = net.save(tmp_path, *outputs)
    artifact = Artifact(source, target, precision=None)
    # mlmodel has a table only in fp32.
    slack = 1.25 if target == "mlmodel" else 1.05
    assert artifact.path.stat().st_size < slack * source.stat().st_size
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(source, net.feeds), 3e-6)


def test_each_listed_shape_keeps_them(tmp_path):
    net = Net()
    weights = net.Cast(net.weights(64, 64, 3, 3).astype("e"), to=1)
    net.batch_norm(net.Conv(net.input((1, 64, 4, 4)), weights), 64)
    source = net.save(tmp_path)
    artifact = Artifact(
        source, "tflite", precision=None, shapes={"x": [(1, 64, n, n) for n in (4, 6)]}
    )
    assert artifact.path.stat().st_size < 1.1 * source.stat().st_size


def test_asking_for_fp32_widens_them(tmp_path):
    net, outputs = half_net()
    source, sizes = net.save(tmp_path, *outputs), []
    for flags in ([], ["--precision", "fp32"]):
        path = tmp_path / f"{len(flags)}.tflite"
        subprocess.run(
            [*POOLBUILD, "convert", source, "-o", path, *flags], check=True, cwd=tmp_path
        )
        sizes.append(path.stat().st_size / source.stat().st_size)
    assert sizes == pytest.approx([1, 2], abs=0.06)


def test_a_source_that_computes_in_fp16_is_not_held_to_more_digits_than_it_has(tmp_path):
    net = Net()
    x = net.input((4, 64), value=net.noise(4, 64).astype("e"))
    offset = net.Cast(net.MatMul(x, net.weights(64, 64).astype("e")), to=1)
    rounded = net.Cast(net.Cast(net.Add(offset, 20.0), to=TensorProto.FLOAT16), to=1)
    net.Sub(rounded, 20.0)
    verdict = Artifact(net.save(tmp_path), "tflite", precision=None).verdict()
    assert verdict.passed
    assert verdict.error > 1e-3


SMALL_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")


@everywhere
def test_bfloat16_and_float8_weights(target, tmp_path):
    net = Net(opset=21)
    x, scales = net.input((3, 8)), net.random.uniform(0.1, 0.2, 6).astype("f")
    weights = [net.Cast(net.noise(8, 6).astype(ml_dtypes.bfloat16), to=1)]
    for name in SMALL_FLOATS:
        stored = (net.noise(8, 6) * 20).astype(getattr(ml_dtypes, name))
        weights += [net.DequantizeLinear(stored, scales), net.Cast(stored, to=1)]
    path = net.save(tmp_path, *(net.MatMul(x, each) for each in weights))
    assert_matches(path, target, net.feeds, tolerance=1e-5)


def test_scaled_float8_weights_are_stored_in_fp16(tmp_path):
    net = Net(opset=21)
    stored = (net.noise(128, 128) * 20).astype(ml_dtypes.float8_e4m3fn)
    net.MatMul(net.input((1, 128)), net.DequantizeLinear(stored, abs(net.noise(128))))
    artifact = Artifact(net.save(tmp_path), "tflite", precision=None)
    assert artifact.path.stat().st_size < 2.2 * stored.size


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_rounding_to_narrow_floats_is_exact(target, tmp_path):
    net = Net(opset=21)
    # Every tie of the coarser types is among these, and so are values beyond their range.
    values = np.outer(np.arange(-64, 65) / 32, 2.0 ** np.arange(-18, 18)).astype("f")
    values = np.stack([values, values * np.float32(1 + 2**-8), values * np.float32(1.013)])
    x, outputs = net.input(values.shape, value=values), []
    for name in SMALL_FLOATS:
        grid = np.float32(0.25), np.zeros((), getattr(ml_dtypes, name))
        outputs.append(net.DequantizeLinear(net.QuantizeLinear(x, *grid), *grid))
    outputs.append(net.Cast(net.Cast(x, to=TensorProto.BFLOAT16), to=1))
    path = net.save(tmp_path, *outputs)
    actual = Artifact(path, target).run(net.feeds)
    for name, expected in run_onnx_reference(path, net.feeds).items():
        np.testing.assert_array_equal(actual[name], expected, name)
