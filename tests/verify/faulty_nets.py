"""A detector and a text encoder, each of which can be written with one fault.

An artifact of the faulty net, judged against the sound one, is what a bug in a writer would give.
"""

import numpy as np
from onnx import TensorProto

from tests.support.onnx_nets import Net

BOXES, CLASSES, ROWS, LENGTH, WIDTH = 4, 40, 1000, 48, 32


def changed(array, where, value):
    copy = array.copy()
    copy[where] = value
    return copy


def swapped(array, a, b):
    return changed(array, [a, b], array[[b, a]])


# By name: the layer that must be blamed, or the one that a target fuses it into. Then, for each
# parameter to change, its new value or a function of the old one.
DETECTOR_FAULTS = {
    "classes reversed": ("classes", {"class_weights": lambda w: w[::-1]}),
    "two classes swapped": ("classes", {"class_weights": lambda w: swapped(w, 3, 4)}),
    "one class's bias lost": ("classes", {"class_bias": lambda b: changed(b, 7, 0)}),
    "scores reversed at the output": ("joined", {"score_order": slice(None, None, -1)}),
    "a hard sigmoid for a sigmoid": ("scores", {"squash": "HardSigmoid"}),
    "boxes 3% too large": ("pixels", {"size": 660.0}),
    "one filter zeroed": ("middle", {"middle_weights": lambda w: changed(w, 5, 0)}),
    "one input channel lost": ("middle", {"middle_weights": lambda w: changed(w, np.s_[:, 2], 0)}),
    "weights 10% too large": ("middle", {"middle_weights": lambda w: w * np.float32(1.1)}),
    "a kernel transposed": ("middle", {"middle_weights": lambda w: w.swapaxes(2, 3)}),
    "padding on the wrong side": ("middle", {"middle_pads": [2, 1, 0, 1]}),
    "red and blue swapped": ("stem", {"stem_weights": lambda w: w[:, ::-1]}),
    "a batch norm's epsilon": ("stem", {"epsilon": 0.3}),
    "a ReLU6 without its top": ("stem relu6, stem", {"top": 1e4}),
    "another leak": ("middle leaky", {"leak": 0.2}),
    "a max pool shifted": ("max", {"max_pads": [0, 0, 2, 2]}),
    "an average that counts padding": ("average", {"count_include_pad": 1}),
    "corners aligned in a resize": ("resize", {"corners": "align_corners"}),
}
ENCODER_FAULTS = {
    "998 rows zeroed": ("embed", {"table": lambda t: changed(t, np.s_[2:], 0)}),
    "one row zeroed": ("embed", {"table": lambda t: changed(t, 617, 0)}),
    "the last row lost": ("embed", {"table": lambda t: changed(t, -1, t[-2])}),
    "two rows swapped": ("embed", {"table": lambda t: swapped(t, 400, 900)}),
    "positions off by one": ("placed", {"positions": lambda p: np.roll(p, 1, 1)}),
    "a mask that is too weak": ("bias", {"shut": -2.0}),
    # Attention is one op, and a fault in fused layers is laid at the first of them.
    "attention not scaled": ("scaled, scores", {"temperature": 1.0}),
    "a softmax on the wrong axis": ("softmax, masked, scores", {"axis": 1}),
    "a norm's epsilon": ("norm", {"epsilon": 0.5}),
    "no guard against full padding": ("guard", {"least": 0.0}),
}


def _parameters(changes):
    def parameter(name, value):
        change = changes.get(name, value)
        result = change(value) if callable(change) else change
        return np.ascontiguousarray(result) if isinstance(result, np.ndarray) else result

    return parameter


def detector(**changes):
    """Its one output holds box corners of up to 640 beside class scores below 1."""
    net, given = Net(), _parameters(changes)
    x = net.input((1, 3, 16, 16))
    x = net.Conv(x, given("stem_weights", net.weights(32, 3, 3, 3) / 4), pads=[1] * 4, name="stem")
    statistics = [np.full(32, value, np.float32) for value in (1, 0.2, 0.1, 0.8)]
    x = net.BatchNormalization(x, *statistics, epsilon=given("epsilon", 1e-5), name="stem norm")
    x = net.Clip(x, 0.0, given("top", 6.0), name="stem relu6")
    window = {"kernel_shape": [3, 3]}
    x = net.MaxPool(x, **window, strides=[2, 2], pads=given("max_pads", [1] * 4), name="max")
    weights = given("middle_weights", net.weights(32, 32, 3, 3))
    x = net.Conv(x, weights, net.noise(32), pads=given("middle_pads", [1] * 4), name="middle")
    x = net.LeakyRelu(x, alpha=given("leak", 0.1), name="middle leaky")
    counts = given("count_include_pad", 0)
    x = net.AveragePool(x, **window, pads=[1] * 4, count_include_pad=counts, name="average")
    corners = {"coordinate_transformation_mode": given("corners", "half_pixel")}
    x = net.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="linear", **corners, name="resize")
    boxes = net.Sigmoid(net.Conv(x, net.weights(BOXES, 32, 1, 1), name="boxes"), name="shares")
    boxes = net.Mul(boxes, given("size", 640.0), name="pixels")
    weights = given("class_weights", net.weights(CLASSES, 32, 1, 1))
    bias = given("class_bias", np.full(CLASSES, -2, np.float32))
    scores = net.Conv(x, weights, bias, name="classes")
    scores = getattr(net, given("squash", "Sigmoid"))(scores, name="scores")
    if "score_order" in changes:
        scores = net.Gather(scores, np.arange(CLASSES)[changes["score_order"]], axis=1)
    net.Concat(boxes, scores, axis=1, name="joined")
    return net


def encoder(**changes):
    """Attention over tokens, and their mean where the second input says that they are real."""
    net, given = Net(), _parameters(changes)
    ids = net.input((1, LENGTH), "ids", np.zeros((1, LENGTH), np.int32))
    real = net.input((1, LENGTH), "real", np.ones((1, LENGTH), np.int32))
    x = net.Gather(given("table", net.noise(ROWS, WIDTH)), ids, name="embed")
    x = net.Add(x, given("positions", net.noise(1, LENGTH, WIDTH)), name="placed")
    keys = net.MatMul(x, net.weights(WIDTH, WIDTH), name="keys")
    scores = net.MatMul(x, net.Transpose(keys, perm=[0, 2, 1], name="turned"), name="scores")
    scores = net.Mul(scores, given("temperature", 0.1), name="scaled")
    real = net.Cast(real, to=TensorProto.FLOAT, name="floats")
    bias = net.Mul(net.Sub(1.0, real, name="padding"), given("shut", -1e4), name="bias")
    shares = net.Softmax(
        net.Add(scores, bias, name="masked"), axis=given("axis", 2), name="softmax"
    )
    x = net.Add(x, net.MatMul(shares, x, name="mixed"), name="residual")
    x = net.LayerNormalization(x, net.noise(WIDTH), epsilon=given("epsilon", 1e-5), name="norm")
    weighted = net.Mul(x, net.Unsqueeze(real, [2], name="column"), name="kept")
    total = net.ReduceSum(weighted, [1], keepdims=0, name="total")
    count = net.Max(net.ReduceSum(real, [1], name="count"), given("least", 1.0), name="guard")
    net.Div(total, count, name="mean")
    return net
