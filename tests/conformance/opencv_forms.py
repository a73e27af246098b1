"""Small nets that OpenCV gets wrong when they are written the plain way."""

import numpy as np

from tests.support.op_catalogue import ints


def whole(net, shape, name="x"):
    """Integers other than 0."""
    values = net.random.integers(1, 9, shape) * net.random.choice([-1, 1], shape)
    return net.input(shape, name, values)


def vector(net, name="x"):
    return net.Reshape(net.input((2, 4), name), ints(-1))


def pooled(net, declared=None):
    x = net.input((2, 3, 6, 6), declared=declared)
    return net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)


def values_plus_indices(net):
    values, indices = pooled(net)
    return net.Add(values, net.Cast(indices, to=1))


def through(to, make):
    return lambda net: net.Cast(net.Cast(make(net, net.Mul(net.input((2, 8)), 3.0)), to=to), to=1)


# OpenCV ran each of these in its plain form, and gave wrong values.
MISREAD = {
    "unpooling": lambda net: net.MaxUnpool(*pooled(net), kernel_shape=[2, 2], strides=[2, 2]),
    "indices": values_plus_indices,
    "a cast to integers": through(7, lambda net, x: x),
    "a cast of clipped values": through(6, lambda net, x: net.Clip(x, 0.0, 4.0)),
    "a cast of rounded values, clipped": through(
        6, lambda net, x: net.Clip(net.Round(x), -1.5, 2.5)
    ),
    "a cast to booleans": through(9, lambda net, x: net.Relu(x)),
    "an integer quotient": lambda net: net.Div(whole(net, (3, 5)), whole(net, (3, 5), "y")),
    "a pad of integers": lambda net: net.Pad(whole(net, (2, 3)), ints(0, 1, 1, 0), np.int64(7)),
    "GELU on five axes": lambda net: net.Gelu(net.input((1, 2, 3, 4, 5))),
    "a mean of three axes": lambda net: net.GlobalAveragePool(net.input((2, 3, 4, 5, 6))),
    "a max of four axes": lambda net: net.ReduceMax(net.input((2, 3, 4, 5, 6)), ints(0, 2, 3, 4)),
    "a vector and a number": lambda net: net.Mul(vector(net), 2.0),
    "a vector and a constant": lambda net: net.Sub(vector(net), net.noise(8)),
    "a vector and a matrix": lambda net: net.Add(net.input((8, 8), "y"), vector(net)),
    "a tiled vector": lambda net: net.Tile(vector(net), ints(2)),
    "computed indices": lambda net: net.Gather(net.input((9, 4), "y"), whole(net, (3,))),
    "an input joined to a constant": lambda net: net.Concat(
        net.noise(1, 3), net.input((1, 3)), axis=0
    ),
    "broadcast matrices": lambda net: net.MatMul(net.input((2, 3, 4, 5)), net.noise(2, 1, 5, 6)),
    "no softplus": lambda net: net.Log(net.Add(net.Exp(net.input((2, 3))), 2.0)),
}
