"""Norms as exporters write them out. Each takes a net, a tensor of [2, 6, 8] and an axis."""

import numpy as np

from tests.support.op_catalogue import ints

EPSILON = 1e-5


def _mean(net, x, axis):
    return net.ReduceMean(x, ints(axis))


def _gain(net, axis):
    return net.noise(*[(2, 1, 1), (6, 1), (8,)][axis]) + np.float32(3)


def pytorch(net, x, axis):
    centred = net.Sub(x, _mean(net, x, axis))
    deviation = net.Sqrt(net.Add(_mean(net, net.Pow(centred, 2.0), axis), EPSILON))
    return net.Add(net.Mul(net.Div(centred, deviation), _gain(net, axis)), _gain(net, axis))


def keras(net, x, axis):
    mean = _mean(net, x, axis)
    centred = net.Sub(x, mean)
    variance = _mean(net, net.Mul(centred, centred), axis)
    factor = net.Mul(net.Reciprocal(net.Sqrt(net.Add(variance, EPSILON))), _gain(net, axis))
    return net.Add(net.Mul(x, factor), net.Sub(_gain(net, axis), net.Mul(mean, factor)))


def flax(net, x, axis):
    cells = (2, 6, 8)[axis]
    mean, squares = (
        net.Mul(net.ReduceSum(each, ints(axis), keepdims=0), 1 / cells)
        for each in (x, net.Mul(x, x))
    )
    variance = net.Unsqueeze(net.Max(0.0, net.Sub(squares, net.Mul(mean, mean))), ints(axis))
    factor = net.Mul(net.Pow(net.Add(variance, EPSILON), -0.5), _gain(net, axis))
    return net.Mul(net.Sub(x, net.Unsqueeze(mean, ints(axis))), factor)


def unbiased_and_expanded(net, x, axis):
    cells = (2, 6, 8)[axis]
    centred = net.Add(x, net.Neg(net.Expand(_mean(net, x, axis), ints(2, 6, 8))))
    variance = net.Div(net.ReduceSum(net.Mul(centred, centred), ints(axis)), cells - 1.0)
    return net.Div(centred, net.Expand(net.Pow(net.Add(EPSILON, variance), 0.5), ints(2, 6, 8)))


def llama(net, x, axis):
    root = net.Sqrt(net.Add(_mean(net, net.Pow(x, 2.0), axis), EPSILON))
    return net.Mul(_gain(net, axis), net.Mul(x, net.Div(1.0, root)))


def unit_length(net, x, axis):
    return net.Div(x, net.Sqrt(net.Add(net.ReduceSum(net.Mul(x, x), ints(axis)), EPSILON)))


LAYER_NORMS = [pytorch, keras, flax, unbiased_and_expanded]
RMS_NORMS = [llama, unit_length]
