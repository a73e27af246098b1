"""Layers after a size that depends on the data, and sizes and parameters that are inputs."""

import numpy as np

from tests.conformance.edges import edge, given
from tests.support.op_catalogue import ints


def first_cells(net, x, axis, *lengths):
    """As many cells as the input `n` says, with a run for each length."""
    net.more = [{"n": ints(length)} for length in lengths[1:]]
    return net.Slice(x, ints(0), given(net, lengths[:1], "n", "int64"), ints(axis))


def shape_of(net, *sizes):
    return net.Concat(*(ints(n) if isinstance(n, int) else n for n in sizes), axis=0)


@edge
def windows_over_a_cut(net):
    x = first_cells(net, net.input((1, 4, 12, 6)), 2, 9, 4, -1, 99)
    features = net.Relu(net.conv(x, 4, 4, 3, 3, pads=[1, 1, 1, 1]))
    small = net.MaxPool(net.Add(x, features), kernel_shape=[2, 2], strides=[2, 2])
    large = net.ConvTranspose(small, net.weights(4, 2, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1])
    return [
        net.Pad(large, ints(0, 0, 2, 0, 0, 0, 1, 0), mode="reflect"),
        net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
        net.conv(x, 4, 2, 4, 1, strides=[3, 1]),
        net.Resize(features, None, [1, 1, 1.5, 2], mode="linear"),
        net.GlobalAveragePool(features),
    ]


@edge
def layers_that_take_an_empty_cut(net):
    x = first_cells(net, net.input((1, 2, 7)), 2, 5, 0, 1)
    weights = (net.weights(12, width)[None] for width in (2, 3))
    every, last = net.LSTM(net.Transpose(x, perm=[2, 0, 1]), *weights, hidden_size=3, outputs=2)
    return [
        net.Resize(x, None, [1.0, 1, 2]),
        net.Resize(x, None, [1, 1, 0.5], mode="linear"),
        net.conv(x, 2, 2, 1, pads=[1, 1]),
        net.ConvTranspose(x, net.weights(2, 2, 4), net.noise(2), strides=[2]),
        every,
        last,
    ]


@edge
def a_convolution_only_if_there_are_cells(net):
    x = first_cells(net, net.input((1, 2, 7)), 2, 5, 0, 2, 3)
    is_long = net.Greater(net.Gather(net.Shape(x), 2), 2)
    convolved, kept = net.body(lambda: [net.conv(x, 2, 2, 3)]), net.body(lambda: [x])
    return [net.If(is_long, then_branch=convolved, else_branch=kept), net.Neg(x)]


@edge
def shapes_that_an_input_gives(net):
    n, x = given(net, [3], "n", "int64"), net.input((2, 1, 6))
    net.more = [{"n": ints(length)} for length in (6, 1, 2)]
    filled = net.ConstantOfShape(shape_of(net, 2, net.Max(n, ints(5)), 6))
    return [
        net.conv(net.Transpose(net.Add(filled, x), perm=[0, 2, 1]), 6, 2, 5),
        net.Expand(x, shape_of(net, 1, n, 1)),
        net.Tile(x, shape_of(net, 1, 2, n)),
        net.Reshape(x, shape_of(net, 0, n, -1)),
        net.OneHot(ints(0, 2, 5), n, [0.0, 1.0]),
        *net.Split(x, shape_of(net, n, net.Sub(ints(6), n)), axis=2, outputs=2),
    ]


@edge
def a_whole_shape_as_an_input(net):
    shape = given(net, [4, 3, 2], "shape", "int64")
    net.more = [{"shape": ints(*sizes)} for sizes in ((0, -1, 2), (-1, 0, 2), (1, 12, -1))]
    return [net.MatMul(net.Reshape(net.input((2, 3, 4)), shape), net.weights(2, 5))]


@edge
def pads_that_inputs_give(net):
    x, pads = net.input((2, 6)), given(net, [0, 2, 1, 3], "pads", "int64")
    net.more = [{"pads": ints(0, -2, 0, 4)}, {"pads": ints(0, 0, 0, 0)}]
    return [net.Pad(x, pads, given(net, 1.5, "value")), net.Pad(x, pads, mode="edge")]


@edge
def ranges_of_floats(net):
    stop, step = given(net, 4.5, "stop"), given(net, 0.75, "step")
    net.more = [{"stop": np.array(value, "f")} for value in (-1, 3)]
    counted = net.Range(0.0, stop, 1.0)
    again = net.Range(0.0, net.Cast(net.Gather(net.Shape(counted), 0), to=1), 1.0)
    return [net.Add(counted, again), net.Range(0.25, stop, step)]


@edge
def resized_by_a_given_ratio(net):
    x, ratio = net.input((1, 3, 12, 10)), given(net, [0.5], "ratio")
    net.more = [{"ratio": np.array([value], "f")} for value in (0.375, 1, 1.75)]
    scales = net.Concat([1.0, 1.0], ratio, ratio, axis=0)
    mode = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
    matte = net.conv(net.Resize(x, None, scales, **mode), 3, 2, 3, 3, pads=[1, 1, 1, 1])
    return [net.Resize(matte, None, None, ints(1, 2, 12, 10), **mode), net.Resize(x, None, scales)]


@edge
def resized_to_a_given_shape(net):
    x, shape = net.input((1, 3, 6, 8)), given(net, [1, 3, 9, 5], "shape", "int64")
    net.more = [{"shape": ints(1, 3, 3, 16)}]
    sides = net.Slice(shape, ints(2), ints(4))
    fitted = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger", "mode": "linear"}
    return [
        net.conv(net.Resize(x, None, None, shape, mode="cubic"), 3, 2, 3, 3),
        net.Resize(x, None, None, shape_of(net, 1, 3, sides)),
        net.Resize(x, None, None, sides, **fitted),
    ]


@edge
def suppression_by_given_thresholds(net):
    corners = net.random.integers(0, 4, (1, 12, 2))
    boxes = given(net, np.concatenate([corners, corners + 4], 2), "boxes")
    scores = given(net, net.random.permutation(24).reshape(1, 2, 12) / 32, "scores")
    most = given(net, [3], "most", "int64")
    overlap, least = given(net, [0.5], "overlap"), given(net, [0.25], "least")
    net.more = [
        *({"most": ints(count)} for count in (0, 1, 2**31 - 1)),
        {"overlap": np.zeros(1, "f"), "least": np.full(1, -1, "f")},
        {"least": np.ones(1, "f")},
    ]
    best = net.ReduceMax(scores, ints(1))
    return [
        net.NonMaxSuppression(boxes, scores, most, overlap, least),
        net.NonMaxSuppression(boxes, best, ints(5), [0.25], least),
        net.NonMaxSuppression(boxes, best, most, overlap),
    ]
