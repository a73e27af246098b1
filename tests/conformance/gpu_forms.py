"""Small nets that the GPU gets wrong, or leaves to the CPU, when they are written the plain way.

Each is an input's shape, and a function that adds the layers.
"""

import numpy as np
from onnx import TensorProto

IMAGE = (1, 3, 5, 6)
AROUND = [0, 0, 1, 1, 0, 0, 1, 1]


def mixed(net, x):
    return net.conv(x, 3, 3, 1, 1)


def pooled(net, x, op="AveragePool", size=2):
    return getattr(net, op)(x, kernel_shape=[size, size])


def trained(net, x):
    """The result of a layer, since choices on an input's own values are left to the CPU."""
    return net.LeakyRelu(net.MatMul(x, np.eye(net.feeds["x"].shape[-1], dtype="f")), alpha=0.5)


def whole_numbers(net, x):
    return net.Cast(net.Round(net.Mul(trained(net, x), 3.0)), to=TensorProto.INT32)


def as_floats(net, x):
    return net.Cast(x, to=TensorProto.FLOAT)


def other(net, *shape):
    return net.input(shape, "other")


def positive(net, x):
    return net.Add(net.Abs(x), np.abs(net.noise(6)) + 1)


def shuffled(net, x):
    groups = net.Reshape(net.conv(x, 3, 6, 1, 1), [1, 2, 3, 5, 6])
    x = net.Reshape(net.Transpose(groups, perm=[0, 2, 1, 3, 4]), [1, 6, 5, 6])
    net.conv(x, 6, 2, 1, 1)


def left_masked(net, x):
    scores = net.MatMul(net.Relu(mixed(net, x)), net.weights(6, 12))
    net.Softmax(net.Add(scores, np.float32([-np.inf] * 5 + [0] * 7)))


def padded_through_transposes(net, x):
    x = net.Pad(net.Transpose(mixed(net, x), perm=[0, 2, 3, 1]), [0, 1, 1, 0, 0, 1, 1, 0])
    pooled(net, net.Transpose(x, perm=[0, 3, 1, 2]))


def enlarged(net, x, kernel, **attributes):
    weights = net.weights(net.feeds["x"].shape[1], 9, kernel, kernel)
    return net.ConvTranspose(x, weights, net.noise(9), strides=[2, 2], **attributes)


FAULTS = {
    "zeros before a max": (IMAGE, lambda n, x: pooled(n, n.Pad(mixed(n, x), AROUND), "MaxPool")),
    "a window of zeros alone": (
        IMAGE,
        lambda n, x: pooled(n, n.Pad(n.Relu(mixed(n, x)), [0, 0, 2, 0, 0, 0, 0, 0]), "MaxPool"),
    ),
    "zeros joined on before an average": (
        IMAGE,
        lambda n, x: pooled(n, n.Concat(mixed(n, x), np.zeros((1, 3, 1, 6), "f"), axis=2)),
    ),
    "zeros before an average, through transposes": (IMAGE, padded_through_transposes),
    "zeros before a large average": (
        (1, 3, 18, 18),
        lambda n, x: n.AveragePool(x, kernel_shape=[17, 17], pads=[8] * 4, count_include_pad=1),
    ),
    "a pad of -inf": (IMAGE, lambda n, x: n.Sigmoid(n.Pad(x, AROUND, -np.inf))),
    "a pad of three axes": ((2, 3, 5), lambda n, x: n.Pad(x, [0, 1, 0, 0, 2, 1])),
    "a mirror of three axes": ((2, 3, 5), lambda n, x: n.Pad(x, [0, 1, 0] * 2, mode="reflect")),
    "a pad of integers": (
        (2, 3, 4),
        lambda n, x: as_floats(n, n.Pad(whole_numbers(n, x), [0, 1, 1] * 2, np.int32(7))),
    ),
    "a pad of channels before a broadcast": (
        (1, 3, 3, 4),
        lambda n, x: n.Add(other(n, 1, 1, 1, 8), n.Pad(x, [0] * 7 + [4])),
    ),
    "a constant vector": ((5,), lambda n, x: n.Sub(x, n.noise(5))),
    "a constant column": ((3, 5), lambda n, x: n.Mul(x, n.noise(3, 1))),
    "constant integers": (
        (2, 3, 4),
        lambda n, x: as_floats(n, n.Add(whole_numbers(n, x), np.arange(4, dtype="i4"))),
    ),
    "a choice that broadcasts": (
        (1, 4),
        lambda n, x: n.Where(n.Greater(other(n, 4), 0.0), x, n.noise(1, 4)),
    ),
    "a softmax of a vector": ((6,), lambda n, x: n.Softmax(trained(n, x))),
    "a negative slope": (IMAGE, lambda n, x: n.LeakyRelu(x, alpha=-0.5)),
    "a steep slope": (IMAGE, lambda n, x: n.LeakyRelu(x, alpha=1.5)),
    "a running sum of rows": ((4, 5), lambda n, x: n.CumSum(x, 0)),
    "a running sum, backwards": (IMAGE, lambda n, x: n.CumSum(x, 2, reverse=1, exclusive=1)),
    "the largest of negatives": (
        (5, 6),
        lambda n, x: n.Gather(n.noise(6, 2), n.ArgMax(n.Sub(n.Round(trained(n, x)), 9.0), axis=1)),
    ),
    "the least of a sum": (IMAGE, lambda n, x: n.ReduceMin(n.Add(x, other(n, *IMAGE)), [1])),
    "a logarithm before a product": (
        (5, 6),
        lambda n, x: n.MatMul(n.Log(positive(n, x)), n.weights(6, 3)),
    ),
    "a quotient before a sum": ((5, 6), lambda n, x: n.ReduceSum(n.Div(x, positive(n, x)), [1])),
    "a scale before groups": (
        IMAGE,
        lambda n, x: n.conv(
            n.Mul(n.Relu(n.conv(x, 3, 8, 1, 1)), n.noise(8, 1, 1)), 8, 8, 3, 3, group=2
        ),
    ),
    "a 1x1 depthwise with a multiplier": (IMAGE, lambda n, x: n.conv(x, 3, 6, 1, 1, group=3)),
    "a computed depthwise": (IMAGE, lambda n, x: n.Conv(x, other(n, 6, 1, 3, 3), group=3)),
    "computed groups": ((1, 8, 5, 6), lambda n, x: n.Conv(x, other(n, 8, 4, 3, 3), group=2)),
    "a transposed SAME of odd size": (IMAGE, lambda n, x: enlarged(n, x, 3, pads=[0, 0, 1, 1])),
    "a ReLU after a transposed convolution": (IMAGE, lambda n, x: n.Relu(enlarged(n, x, 2))),
    "a channel shuffle": (IMAGE, shuffled),
    "a choice between matrices": ((5, 6), lambda n, x: n.Where(n.Less(x, 0.0), x, other(n, 1, 6))),
    "a constant on the left": (IMAGE, lambda n, x: n.MatMul(n.noise(1, 3, 2, 5), mixed(n, x))),
    "one matrix for a batch": (IMAGE, lambda n, x: n.MatMul(mixed(n, x), other(n, 6, 2))),
    "a mask of -inf on the left": (IMAGE, left_masked),
    "every other column": ((5, 6), lambda n, x: n.Slice(x, [1], [6], [1], [2])),
}

# Each has enough weights to be quantised.
INT8_FAULTS = {
    "fully connected": ((3, 70), lambda n, x: n.Relu(n.Gemm(x, n.weights(33, 70), transB=1))),
    "groups": ((2, 32, 6, 6), lambda n, x: n.Relu(n.conv(x, 32, 32, 3, 3, group=4))),
    "a multiplier": ((1, 64, 6, 6), lambda n, x: n.conv(x, 64, 128, 3, 3, group=64)),
    "transposed": ((1, 30, 5, 6), lambda n, x: n.Relu(enlarged(n, x, 4, pads=[1] * 4))),
}
