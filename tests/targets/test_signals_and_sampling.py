"""Fourier transforms, folds and sampling at computed places, in their rarer forms."""

import itertools

import numpy as np
import pytest

from tests.support.compiling import FLEXIBLE_TARGETS, Artifact, assert_close, assert_outputs_close
from tests.support.matching import assert_matches, everywhere, loaded
from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints


@everywhere
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.sweep
def test_grid_sampling_in_every_mode(mode, target, tmp_path):
    net = Net(opset=20)
    x, grid = net.input((2, 2, 4, 5)), net.input((2, 6, 7, 2), "grid", net.noise(2, 6, 7, 2) * 2)
    results = [
        net.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=aligned)
        for padding, aligned in itertools.product(("zeros", "border", "reflection"), (0, 1))
    ]
    assert_matches(net.save(tmp_path, *results), target, net.feeds)


@everywhere
def test_a_warp_of_an_image_of_any_size(target, tmp_path):
    net = Net(opset=20)
    x = net.input((1, 2, 4, 5), declared=(1, 2, "h", "w"))
    net.GridSample(x, net.AffineGrid(net.noise(1, 2, 3), net.Shape(x)))
    cases = ({"x": net.noise(1, 2, *shape)} for shape in [(2, 9), (7, 3)])
    assert_matches(net.save(tmp_path), target, *cases, sizes={"h": "2..9", "w": "2..9"})


@everywhere
def test_folds_with_pads_strides_and_dilations(target, tmp_path):
    net = Net()
    x = net.input((2, 2 * 2 * 3, 4 * 3))
    net.Col2Im(x, ints(7, 8), ints(2, 3), dilations=[1, 2], pads=[1, 0, 1, 1], strides=[2, 2])
    assert_matches(net.save(tmp_path), target, net.feeds)


@everywhere
def test_sound_of_any_length_goes_to_a_spectrum_and_back(target, tmp_path):
    net = Net()
    spectrum = net.STFT(
        net.input((1, 40, 1), declared=(1, "n", 1)), 4, net.HammingWindow(12), onesided=0
    )
    frames = net.Gather(net.DFT(spectrum, axis=2, inverse=1), 0, axis=3)
    length = net.Add(net.Mul(net.Shape(frames, start=1, end=2), ints(4)), ints(8))
    image = net.Concat(ints(1), length, axis=0)
    wave = net.Col2Im(net.Transpose(frames, perm=[0, 2, 1]), image, ints(1, 12), strides=[1, 4])
    cases = ({"x": net.noise(1, n, 1)} for n in (12, 13, 99))
    assert_matches(net.save(tmp_path, spectrum, wave), target, *cases, sizes={"n": "12..100"})


@pytest.mark.parametrize("points", [9, 2048, 1500])
@pytest.mark.parametrize("target", ["tflite", "mlpackage"])
def test_transforms_agree_with_numpy_and_long_ones_stay_small(points, target, tmp_path):
    net = Net(opset=20)
    x = net.input((2, points - 2, 1))
    half = net.DFT(x, points, 1, onesided=1)
    back = net.DFT(half, points, 1, onesided=1, inverse=1)
    artifact = Artifact(net.save(tmp_path, half, back), target, precision="fp16")
    results, signal = artifact.run(net.feeds), np.pad(net.feeds["x"], [(0, 0), (0, 2), (0, 0)])
    expected = np.fft.rfft(signal, axis=1)
    assert_close(results[half], np.concatenate([expected.real, expected.imag], 2), 1e-3)
    assert_close(results[back], signal, 1e-3)
    assert sum(x.stat().st_size for x in [artifact.path, *artifact.path.rglob("*")]) < 400_000


@pytest.mark.parametrize("target", FLEXIBLE_TARGETS)
@pytest.mark.parametrize("longest", [40, 3000])
def test_transforms_of_a_flexible_length_agree_with_numpy(longest, target, tmp_path):
    net = Net(opset=20)
    x = net.input((2, 8, 1), declared=(2, "n", 1))
    length = net.Gather(net.Shape(x), 1)
    half, whole = net.DFT(x, None, 1, onesided=1), net.DFT(x, net.Add(length, 3), 1)
    back = net.DFT(half, length, 1, onesided=1, inverse=1), net.DFT(whole, None, 1, inverse=1)
    path = net.save(tmp_path, half, whole, *back)
    run = loaded(Artifact(path, target, sizes={"n": f"2..{longest}"}))
    for n in (2, 7, longest - 3, longest):
        signal = net.noise(2, n, 1)
        padded = np.pad(signal, [(0, 0), (0, 3), (0, 0)])
        spectra = np.fft.rfft(signal, axis=1), np.fft.fft(padded, axis=1), padded
        expected = [np.concatenate([each.real, each.imag], 2) for each in spectra]
        names = half, whole, back[1], back[0]
        assert_outputs_close(run({"x": signal}), dict(zip(names, [*expected, signal], strict=True)))


@everywhere
def test_a_region_that_an_input_names_is_cropped_and_resized(target, tmp_path):
    net = Net()
    x = net.input((1, 2, 7, 9))
    region = net.input((8,), "region", np.array([0, 0, 0.13, -0.2, 1, 1, 0.81, 1.1], "f"))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 5.0}
    results = [
        net.Resize(x, region, None, ints(1, 2, *sizes), mode=mode, **crop)
        for mode in ("linear", "nearest")
        for sizes in ((4, 6), (1, 12))
    ]
    assert_matches(net.save(tmp_path, *results), target, net.feeds)
