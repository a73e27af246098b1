"""Empty tensors, equal sizes on unrelated axes, and results that are read twice or returned."""

import numpy as np

from tests.conformance.edges import edge, given
from tests.support.op_catalogue import ints


def kept_rows(net, *shape, dtype="f"):
    """Some rows of an input, then none, then all."""
    keep = given(net, np.arange(shape[0]) % 2, "keep", bool)
    net.more += [{"keep": np.full(shape[0], flag)} for flag in (False, True)]
    return net.Compress(given(net, net.noise(*shape) * 3, dtype=dtype), keep, axis=0)


@edge
def products_of_no_rows(net):
    rows = kept_rows(net, 4, 4)
    turned, stack = net.Transpose(rows), net.Unsqueeze(rows, ints(0))
    return [
        net.MatMul(turned, rows),
        net.MatMul(rows, turned),
        net.MatMul(net.noise(3, 4), turned),
        net.MatMul(stack, net.noise(4, 2)),
        net.MatMul(net.noise(2, 3, 4), net.Transpose(stack, perm=[0, 2, 1])),
    ]


@edge
def pads_of_no_rows(net):
    rows = kept_rows(net, 4, 3)
    return [
        net.Pad(rows, ints(1, 0, 2, 1), -1.0),
        net.Pad(rows, ints(0, 1, 2, 0)),
        net.Pad(net.Cast(rows, to=6), ints(0, 0, 2, 0), np.int32(-1)),
        net.Concat(rows, np.full((2, 3), -1, "f"), axis=0),
        net.Pad(rows, ints(0, 1, 0, 2), 0.5),
        net.Pad(rows, ints(2, 0, 1, 0), -np.inf),
    ]


@edge
def running_sums_of_no_rows(net):
    rows = kept_rows(net, 4, 3)
    return [net.CumSum(rows, axis, exclusive=1, reverse=axis) for axis in (0, 1)]


@edge
def integers_of_no_rows(net):
    rows = kept_rows(net, 4, 3, dtype="int32")
    return [net.Mul(rows, rows), net.Max(rows, np.int32(1)), net.ReduceSum(rows, ints(0))]


@edge
def batches_that_hold_equally_many(net):
    a, b = net.input((2, 1, 3, 4, 4), "a"), net.input((1, 3, 1, 4, 4), "b")
    c, d = net.input((4, 1, 4, 4), "c"), net.input((4, 4, 4), "d")
    return [net.MatMul(a, b), net.MatMul(c, d), net.MatMul(d, c), net.MatMul(net.noise(4, 4, 4), c)]


@edge(sizes={"m": "1..4", "n": "1..4"})
def flexible_batches_that_hold_equally_many(net):
    a, b = (
        net.input((3, 1, 2, 2), "a", declared=("m", 1, 2, 2)),
        net.input((3, 2, 2), "b", declared=("n", 2, 2)),
    )
    net.more += [{"b": net.noise(size, 2, 2)} for size in (1, 4)]
    return [net.MatMul(a, b)]


@edge(sizes={"m": "1..4"})
def flexible_batches_that_pair_off_at_first(net):
    a = net.input((1, 3, 2, 2), "a", declared=("m", 3, 2, 2))
    net.more += [{"a": net.noise(2, 3, 2, 2)}]
    return [net.MatMul(a, net.input((3, 2, 2), "b"))]


@edge
def a_row_written_at_run_time(net):
    row = given(net, [[2]], "row", "i8")
    return [net.ScatterND(net.input((5, 2, 8)), row, net.input((1, 2, 8), "new"))]


@edge
def a_pad_of_the_batch(net):
    x = net.conv(net.input((1, 1, 2, 4)), 1, 1, 1, 1)
    return [net.Pad(x, [1, 0, 0, 0, 0, 0, 0, 1], 100.0)]


@edge
def products_of_a_tensor_with_itself(net):
    x = net.Tanh(net.input((2, 3, 3)))
    return [net.MatMul(x, x)]


@edge
def integers_after_a_constant(net):
    x, first = given(net, [[3, -7], [2, 5]], dtype="i"), np.int32([[4, 1]])
    return [net.Sub(first, x), net.Greater(first, x), net.Add(x, np.int32(2**24 + 1))]


@edge
def kernels_as_large_as_their_input(net):
    image, row = net.input((2, 3, 2, 2), "image"), net.input((1, 3, 2), "row")
    return [net.conv(image, 3, 4, 2, 2, pads=[0, 0, 1, 1]), net.conv(row, 3, 4, 2, pads=[0, 1])]


@edge
def positions_read_twice_and_returned(net):
    x = net.input((4, 4))
    best, worst = net.ArgMax(x, axis=1), net.ArgMin(x, axis=0)
    moved = net.Add(net.Reshape(worst, ints(4)), 1)
    return [
        net.GatherElements(x, best, axis=1),
        best,
        moved,
        net.Mul(net.Transpose(worst), 3),
        worst,
    ]


@edge
def steps_that_an_optimiser_drops(net):
    x = net.MatMul(net.input((2, 4)), net.noise(4, 4))
    zeros, ones = net.Mul(net.Transpose(x), 0.0), net.Div(net.Exp(x), net.Exp(x))
    return [
        net.Max(np.float32([7]), zeros),
        net.Min(net.Sub(x, x), -2.0),
        net.Add(ones, net.noise(4)),
    ]


@edge
def a_loop_that_may_take_no_turn(net):
    table, index = net.input((3, 2)), given(net, [9], "index", "int64")
    divisor = given(net, [0], "divisor", "int32")

    def turn(total):
        share = net.Cast(net.Div(np.int32([6]), divisor), to=1)
        return net.Add(total, net.Mul(net.Gather(net.Relu(table), index), share))

    net.more += [{"turns": np.array(3), "index": ints(-1), "divisor": np.int32([2])}]
    return [net.loop(given(net, 0, "turns", "int64"), net.noise(1, 2), turn)]


@edge
def a_product_before_a_hard_swish(net):
    return [net.HardSwish(net.MatMul(net.input((3, 64)), net.weights(64, 32)))]


@edge
def pools_that_formats_say_differently(net):
    x, around = net.input((1, 2, 4, 4)), {"kernel_shape": [3, 3], "pads": [1] * 4}
    return [
        net.AveragePool(x, count_include_pad=1, **around),
        net.MaxPool(x, dilations=[2, 2], **around),
        net.AveragePool(x, kernel_shape=[5, 5], pads=[2] * 4),
        # Its one row of windows has no cell.
        net.MaxPool(x, kernel_shape=[2, 2], dilations=[5, 1], pads=[1, 0, 1, 0]),
    ]


@edge
def a_result_that_is_read_again(net):
    x = net.Tanh(net.input((2, 3)))
    return [x, net.Neg(net.Sin(x))]


@edge
def booleans_that_a_loop_collects(net):
    def turn(_, goes_on, x):
        return [goes_on, net.Neg(x), net.Greater(x, 0.0)]

    body = net.body(turn, "int64", "bool", "float32", scalars=2)
    turns = net.Clip(given(net, 3, "turns", "int64"), 1, 8)
    return net.Loop(turns, True, net.input((2,)), body=body, outputs=2)


@edge(sizes={"length": "1..100"})
def zeros_from_nothing_that_are_compared(net):
    padded = net.Pad(kept_rows(net, 4, 3), ints(0, 1, 9, 0))
    steps = net.input((5, 8), "steps", declared=("length", 8))
    net.more += [{"steps": net.noise(1, 8)}]
    return [padded, net.Greater(padded, 0.5), net.CumSum(steps, 0, exclusive=1)]


@edge
def distinct_values_in_both_orders(net):
    x = given(net, [[3, -1, 3, 0.5], [7, -1, 3, 0]])
    net.more = [{"x": np.ones((2, 4), "f")}, {"x": -np.arange(8, dtype="f").reshape(2, 4)}]
    return [*net.Unique(x, outputs=4), *net.Unique(x, sorted=0, outputs=4)]


@edge
def large_depthwise_kernels(net):
    def depthwise(x, *kernel, **options):
        return net.Conv(x, net.weights(6, 1, *kernel), net.noise(6), group=6, **options)

    image, sound = net.input((1, 6, 17, 20), "image"), net.input((1, 6, 70), "sound")
    return [
        net.Relu(depthwise(image, 7, 7, pads=[3] * 4)),
        depthwise(image, 9, 9, pads=[4, 3, 4, 5], strides=[2, 2]),
        depthwise(image, 6, 5, dilations=[1, 2], strides=[1, 3]),
        depthwise(sound, 31, pads=[15, 15]),
        depthwise(sound, 27, pads=[26, 0]),
    ]


@edge(sizes={"width": "3..40"})
def a_large_depthwise_kernel_on_any_width(net):
    x = net.input((1, 4, 9, 12), "x", declared=(1, 4, 9, "width"))
    net.more += [{"x": net.noise(1, 4, 9, 3)}]
    return [net.Conv(x, net.weights(4, 1, 7, 7), group=4, pads=[3] * 4)]
