"""Infinities, NaN, masks, tiny results and ties."""

import numpy as np
from numpy import inf, nan

from tests.conformance.edges import LOWEST, each_pair, edge, given
from tests.support.op_catalogue import ints

EXTREMES = [nan, -inf, inf, LOWEST, -1e9, 1e9, -200, 200, -30, 30, 0, -0.0, 1, -2.5]
MASKED_ROWS = [[-inf] * 3, [-inf, 1, 2], [LOWEST] * 3, [-inf, LOWEST, -inf], [3, -1e9, 3]]


@edge
def activations_at_extremes(net):
    x = given(net, EXTREMES)
    names = "Relu Sigmoid Tanh Softplus Softsign HardSwish HardSigmoid Selu Mish Gelu Erf"
    return [
        *(getattr(net, op)(x) for op in f"{names} LeakyRelu Elu Celu Shrink".split()),
        net.Mul(x, net.Sigmoid(x)),
        net.Gelu(x, approximate="tanh"),
        net.PRelu(net.Reshape(x, ints(1, 2, 7, 1)), np.float32([[[0.1]], [[-2]]])),
    ]


@edge
def functions_at_extremes(net):
    x = given(net, EXTREMES)
    names = "Abs Exp Log Sqrt Reciprocal Floor Ceil Round Sign IsNaN IsInf Atan Asinh Acosh Cosh"
    return [*(getattr(net, op)(x) for op in names.split()), net.Cast(x, to=9)]


@edge
def clips_at_extremes(net):
    x = given(net, EXTREMES)
    bounds = [(0.0, 6.0), (-2.0, 3.0), (0.0,), (LOWEST,), (None, -LOWEST), (-inf, 1.0)]
    return [net.Clip(x, *pair) for pair in bounds]


@edge
def pairs_of_extremes(net):
    a, b = each_pair(net, [nan, -inf, inf, -1e9, 0, -0.0, 1.5, -2])
    names = "Add Sub Mul Div Max Min Equal Less Greater LessOrEqual GreaterOrEqual"
    return [*(getattr(net, op)(a, b) for op in names.split()), net.Pow(a, 3.0)]


@edge
def infinities_that_a_layer_makes(net):
    x = net.Log(net.Relu(net.conv(net.input((1, 2, 6, 6)), 2, 4, 1, 1)))
    pooled = net.MaxPool(x, kernel_shape=[2, 1])
    return [net.Relu(x), net.Elu(x), pooled, net.Greater(net.Exp(x), 0.0), net.Floor(net.Neg(x))]


@edge
def masked_rows(net):
    x = given(net, MASKED_ROWS)
    weights = net.Softmax(x)
    return [
        weights,
        net.Where(net.IsNaN(weights), 0.0, weights),
        net.Greater(weights, 0.0),
        net.LogSoftmax(x),
        net.ArgMax(x, axis=1),
        net.ArgMin(net.Neg(x), axis=1),
        net.MaxPool(net.Unsqueeze(x, ints(0, 1)), kernel_shape=[1, 2]),
        net.Pad(x, ints(0, 1, 0, 1), -inf),
    ]


@edge
def infinities_in_what_is_kept(net):
    kept = net.Compress(given(net, [-inf, inf, 1, 0]), given(net, [1, 1, 0, 1], "keep", bool))
    return [net.Add(kept, 1.0), net.IsInf(net.Mul(kept, 2.0)), net.Div(1.0, kept)]


@edge
def logs_of_small_results(net):
    x = given(net, [-80, -40, -17, -12, -8, -3.4, 0, 5])
    return [net.Log(net.Softplus(x)), net.Log(net.Exp(net.Mul(x, -1.1)))]


@edge
def filled_scores_and_a_second_mask(net):
    query, key, value = (given(net, net.noise(1, 2, 3, 4) * 9, name) for name in "qkv")
    is_seen = given(net, [[1, 0, 0], [0, 0, 0], [1, 1, 1]], "seen", bool)
    padding = given(net, [LOWEST, 0, 0], "padding")

    def attended(masked):
        scores = net.MatMul(query, net.Transpose(key, perm=[0, 1, 3, 2]))
        return net.MatMul(net.Softmax(masked(scores)), value)

    return [
        attended(lambda x: net.Div(net.Where(is_seen, x, -1e9), 2.0)),
        attended(lambda x: net.Add(net.Where(is_seen, x, -1e9), padding)),
        attended(lambda x: net.Max(net.Add(x, padding), -1e9)),
        attended(lambda x: net.Where(is_seen, x, LOWEST)),
    ]


@edge
def almost_a_gelu(net):
    x = given(net, [-1, 0.5, 3, 300])
    gate = net.Add(net.Erf(net.Div(x, 2**0.5)), 1.00015)
    return [net.Sub(net.Mul(net.Mul(x, gate), 0.5), x)]


def _nearest_ties(net, x):
    forms = [
        {"coordinate_transformation_mode": grid, "nearest_mode": rule}
        for grid in ("asymmetric", "half_pixel")
        for rule in ("round_prefer_floor", "round_prefer_ceil")
    ]
    return [
        net.Resize(x, None, None, ints(1, size), **form) for form in forms for size in (4, 9, 18)
    ]


@edge
def ties_of_a_nearest_resize(net):
    return _nearest_ties(net, net.input((1, 14)))


@edge(sizes={"width": "2..30"})
def ties_of_a_nearest_resize_at_any_size(net):
    net.more += [{"x": net.noise(1, width)} for width in (7, 21, 26)]
    return _nearest_ties(net, net.input((1, 14), declared=(1, "width")))


@edge(sizes={"rows": "4..200"})
def a_flexible_size_in_float64(net):
    x = net.input((100, 2), declared=("rows", 2))
    net.more += [{"x": net.noise(rows, 2)} for rows in (10, 200)]
    rows = net.Mul(net.Cast(net.Shape(x, end=1), to=11), np.array([0.29]))
    return [net.Slice(x, ints(0), net.Cast(net.Floor(rows), to=7), ints(0))]


@edge
def a_count_scaled_in_float64(net):
    count = net.Cast(given(net, [100], dtype="int64"), to=11)
    return [net.Cast(net.Floor(net.Mul(count, np.array(0.29))), to=7)]


@edge
def infinities_that_kernels_clip(net):
    x = net.Log(given(net, np.arange(16).reshape(2, 2, 2, 2) // 6))
    return [
        net.Sub(x, net.noise(1, 2, 2, 1)),
        net.ReduceMax(x, [3]),
        net.ReduceMax(x, [2, 3]),
        net.MaxPool(net.Neg(x), kernel_shape=[2, 1], strides=[3, 2]),
        net.Identity(net.Mul(x, net.noise(2, 1, 1))),
    ]


@edge
def infinities_beside_a_size_from_data(net):
    x = given(net, [-inf, inf, 1, 0])
    kept = net.Compress(net.noise(3), given(net, [1, 0, 1], "keep", bool))
    return [net.Mul(x, 3.0), net.Div(1.0, x), kept]


@edge
def large_scores_of_a_few_classes(net):
    scores = net.Mul(net.conv(net.input((1, 4, 6, 6)), 4, 3, 1, 1), 8.0)
    return [net.Softmax(net.Add(scores, offset), axis=1) for offset in (120.0, -120.0)]


@edge
def remainders_of_large_floats(net):
    x = given(net, [0.3, 7, -1e4, 123456.789, -3e7, 1e9, 5e17, -1e30, 3e38, np.inf])
    divisors = given(net, [1e-9, -0.7, 3, 0.001, 6.2831855, 1e-30, 17, 9e28, 1e38, 2], "divisors")
    scaled = net.Mul(net.Clip(x, -1.0, 1.0), 1e7)
    rests = [net.Mod(x, by, fmod=1) for by in (0.25, 0.1, 360.0)]
    by_any = net.Div(net.Mod(x, divisors, fmod=1), divisors)
    return [*rests, by_any, net.Mod(scaled, 6.2831855, fmod=1)]


@edge
def large_floats_from_small_numbers(net):
    x = net.Cast(given(net, -np.arange(1, 17).reshape(1, 1, 4, 4), dtype="int8"), to=1)
    largest = given(net, [-LOWEST, 1e38, 3], "largest")
    return [
        net.MaxPool(net.Mul(net.Mul(x, 4096.0), net.Mul(x, -8192.0)), kernel_shape=[2, 2]),
        net.HardSwish(largest),
    ]


@edge
def quotients_by_a_size_of_zero(net):
    size = net.Abs(given(net, [0, -0.0, -2, 0, 0, 4, 0, 0, 0]))
    return [net.Div(1.0, size), net.Pow(net.Mul(size, 2.0), -3.0), net.Reciprocal(net.Sqrt(size))]


@edge
def long_sums(net):
    x = given(net, 1.3 + net.noise(1, 2, 56, 56) / 100)
    planes = net.Conv(x, np.ones((3, 2, 1, 1), "f"))
    return [
        net.GlobalAveragePool(planes),
        net.AveragePool(x, kernel_shape=[48, 48], strides=[8, 8]),
        net.CumSum(net.Reshape(x, ints(-1)), 0),
    ]


@edge
def thresholds_that_half_precision_lacks(net):
    x = given(net, [-1e5, -7e4, 0, 1, 1.0001, 1e-9])
    return [net.Greater(x, threshold) for threshold in (-8e4, 1.00005, 1e-10)]
