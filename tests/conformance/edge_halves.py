"""Nets that half precision gets wrong as they stand, on inputs of the sizes that apps have."""

import numpy as np

from tests.conformance.edges import LOWEST, edge, given


def audio(net, *shape):
    """A tone in a little noise, in 16 bits."""
    tone = 20_000 * np.sin(np.arange(shape[-1]) * 0.3) + net.noise(*shape) * 300
    return given(net, np.rint(tone))


def dense(net, x, inputs, outputs):
    return net.Add(net.MatMul(x, net.weights(outputs, inputs).T), net.noise(outputs) * 0.1)


def power_spectrum(net):
    waves = np.exp(-2j * np.pi * np.outer(range(33), range(64)) / 64) * np.hanning(64)
    x = audio(net, 1, 1, 640)
    real, imaginary = (
        net.Conv(x, part[:, None].astype("f"), strides=[32]) for part in (waves.real, waves.imag)
    )
    return net.Add(net.Mul(real, real), net.Pow(imaginary, 2.0))


@edge
def a_power_spectrum_of_16_bit_audio(net):
    power = power_spectrum(net)
    features = net.Log(net.Add(net.Conv(power, abs(net.weights(8, 33, 1))), 1.0))
    return [net.Mul(power, 1e-7), net.Tanh(net.conv(net.Mul(features, 0.1), 8, 4, 3))]


@edge
def a_logarithm_of_a_product_of_thousands(net):
    x, y = (given(net, 3000 + net.noise(4, 64) * 300, name) for name in "xy")
    products = net.MatMul(x, net.noise(64, 8) + 1), net.Mul(x, y)
    return [net.Log(net.Abs(each)) for each in products]


@edge
def norms_of_hundreds_and_of_thousandths(net):
    x = given(net, net.noise(4, 32) * np.float32([[900], [3e-3], [0], [1]]))
    root = net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [1]), 1e-6))
    normed = net.LayerNormalization(x, net.noise(32), net.noise(32), epsilon=1e-12)
    return [dense(net, net.Div(x, root), 32, 8), dense(net, normed, 32, 8)]


@edge
def weights_that_overflow_on_the_way(net):
    x = net.Relu(net.MatMul(net.input((4, 16)), net.weights(16, 16) * 400))
    x = net.Relu(net.MatMul(x, net.weights(16, 16) * 400))
    return [net.Tanh(net.MatMul(x, net.weights(16, 16) * 2e-5))]


@edge
def sums_of_pixels(net):
    x = given(net, net.random.integers(128, 256, (1, 3, 24, 24)))
    features = net.Relu(net.conv(x, 3, 4, 1, 1))
    return [net.Mul(net.ReduceSum(x, [2, 3]), 1e-3), net.ReduceMean(net.Mul(features, features))]


# In fp32, a phase of 1,000 is itself rounded by 1e-4 at each step.
@edge(tolerance=2e-3)
def the_phase_of_a_vocoder(net):
    pitch = net.Add(
        net.Mul(net.Tanh(net.conv(net.input((1, 4, 900), "frames"), 4, 1, 1)), 50.0), 220.0
    )
    phase = net.CumSum(net.Mul(pitch, 2 * np.pi / 1000), 2)
    return [net.Mul(net.Sin(phase), 0.01), net.Mul(net.Cos(net.Mul(audio(net, 1, 64), 0.1)), 0.01)]


@edge
def a_grid_on_a_wide_picture(net):
    picture, (rows, columns) = net.input((1, 2, 6, 1280)), np.mgrid[-1:1:6j, -1:1:1280j]
    grid = np.stack([columns, rows], -1)[None].astype("f")
    moved = net.Add(net.Mul(net.input(grid.shape, "flow"), 2e-3), grid)
    return [net.GridSample(picture, moved, align_corners=1)]


@edge
def keypoints_of_a_heat_map(net):
    scores = net.Sqrt(net.ReduceSumSquare(net.conv(net.input((1, 3, 12, 12)), 3, 4, 3, 3), [1]))
    peaks = net.MaxPool(scores, kernel_shape=[5, 5], pads=[2] * 4)
    return [net.Cast(net.Equal(scores, peaks), to=1)]


def masked_encoder(net, low):
    ids = given(net, net.random.integers(0, 50, (3, 8)), "ids", "i8")
    mask = given(net, [[1] * 8, [0] * 5 + [1] * 3, [0] * 8], "attention_mask", "i8")
    flags = net.Cast(net.Unsqueeze(mask, [1]), to=1)
    x = net.LayerNormalization(net.Gather(net.noise(50, 16), ids), net.noise(16), net.noise(16))
    query, key, value = (dense(net, x, 16, 16) for _ in range(3))
    scores = net.Mul(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])), 0.25)
    weights = net.Softmax(net.Add(scores, net.Mul(net.Sub(1.0, flags), low)))
    return net.Add(x, net.MatMul(weights, value)), flags


@edge
def masked_attention_and_a_masked_mean(net):
    x, flags = masked_encoder(net, LOWEST)
    kept = net.Transpose(flags, perm=[0, 2, 1])
    total, count = net.ReduceSum(net.Mul(x, kept), [1]), net.ReduceSum(kept, [1])
    return [x, net.Div(total, net.Clip(count, 1e-9))]


@edge
def lengths_of_large_features(net):
    """A unit vector, and ConvNeXt v2's response norm. The second picture gives only zeros."""
    x = net.Relu(
        net.Conv(given(net, net.noise(2, 3, 6, 6) * [[[[255]]], [[[0]]]]), net.weights(8, 3, 1, 1))
    )
    lengths = net.ReduceL2(x, [2, 3])
    response = net.Div(lengths, net.Add(net.ReduceMean(lengths, [1]), 1e-6))
    return [net.Mul(x, response), net.Div(x, net.Clip(net.ReduceL2(x, [1]), 1e-12))]


@edge
def attention_over_many_equal_keys(net):
    x = net.LayerNormalization(
        net.Mul(net.input((1, 1500, 8)), 0.01), net.noise(8) * 0.1, net.noise(8)
    )
    query, key, value = (dense(net, x, 8, 8) for _ in range(3))
    weights = net.Softmax(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])))
    return [net.MatMul(weights, value)]


@edge
def recurrent_layers_of_few_steps_and_of_many(net):
    short, long = net.input((8, 1, 6), "short"), net.input((150, 1, 6), "long")
    weights = net.weights(24, 6)[None], net.weights(24, 6)[None]
    return [net.LSTM(x, *weights, hidden_size=6) for x in (short, long)]


@edge
def large_weights_that_are_stored_in_half(net):
    x = net.input((2, 128))
    large, small = (net.Cast((net.noise(128, 128) * n).astype("e"), to=1) for n in (3000, 0.1))
    return [net.Relu(net.MatMul(net.Mul(net.MatMul(x, large), net.noise(128) / 30000), small))]
