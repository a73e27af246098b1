"""Integers near the limits of their types, and of the floats that some runtimes hold them in."""

import numpy as np

from tests.conformance.edges import each_pair, edge, given
from tests.support.onnx_nets import run_onnx_reference
from tests.support.op_catalogue import ints

INT32, INT64, FLOAT = 6, 7, 1
LARGE = [-(2**31) + 1, 2**31 - 1, 100000007, -100000007, 2**24 + 1, 2148, 3, -1]


def wide(net, values=LARGE, name="x"):
    """An int64 that fits every target's port, times a number that takes it beyond 32 bits."""
    return net.Mul(net.Cast(given(net, values, name, "int32"), to=INT64), 1000003)


def shown(net, x):
    """Its low bits and its size, in types that every target's ports have."""
    return [net.Mod(x, 1009), net.Cast(x, to=FLOAT)]


@edge
def large_int32_pairs(net):
    a, b = each_pair(net, LARGE, "int32")
    names = "Add Sub Mul Div Mod Max Min Equal Less GreaterOrEqual"
    return [*(getattr(net, op)(a, b) for op in names.split()), net.Mod(a, b, fmod=1)]


@edge
def large_int32_steps(net):
    x = given(net, [[100000007, 100000008, 100000006], [2**31 - 1, -(2**31), 1]], dtype="int32")
    return [
        *(getattr(net, op)(x) for op in ("Abs", "Neg", "Sign", "Relu")),
        *(getattr(net, op)(x, ints(1)) for op in ("ReduceMax", "ReduceMin")),
        *(getattr(net, op)(x, axis=1) for op in ("ArgMax", "ArgMin")),
        net.Mul(x, np.int32(3)),
        net.Div(x, np.int32(1)),
        net.CumSum(x, 0),
        net.Transpose(net.Pad(net.Concat(x, x, axis=0), ints(0, 1, 0, 1))),
        net.Cast(net.Cast(x, to=2), to=INT32),
    ]


@edge
def quotients_next_to_products(net):
    x = net.Cast(given(net, [-21, 2148, 3, 7], dtype="int16"), to=INT32)
    seven, four = np.int32(7), np.int32(4)
    return [net.Div(net.Mul(x, seven), four), net.Mul(net.Div(x, seven), four)]


@edge
def hash_of_an_int32(net):
    x = wide(net)
    return [
        *shown(net, x),
        net.Mod(x, 2**31 - 1),
        net.Mod(x, -1000033, fmod=1),
        net.Cast(x, to=INT32),
    ]


@edge
def hash_that_wraps_around(net):
    x = wide(net)
    for _ in range(2):
        x = net.Add(net.Mul(x, 6364136223846793005), 1442695040888963407)
    return shown(net, x)


@edge(judge=run_onnx_reference)
def steps_beyond_32_bits(net):
    x = net.Reshape(wide(net), ints(2, 4))
    other = net.Add(net.Transpose(net.Reshape(x, ints(4, 2))), 2**33)
    steps = [
        *(getattr(net, op)(x, other) for op in ("Add", "Sub", "Max", "Min")),
        *(getattr(net, op)(x) for op in ("Abs", "Neg", "Sign")),
        net.Div(x, -7),
        net.Where(net.Less(x, other), x, 2**40 + 1),
        net.Pad(net.Concat(x, other, axis=0), ints(0, 1, 1, 0), 2**35 + 1),
        net.Gather(x, ints(3, 0), axis=1),
        net.ReduceSum(x, ints(1)),
        net.CumSum(x, 1),
    ]
    return [net.Equal(x, 2148 * 1000003), *(y for step in steps for y in shown(net, step))]


@edge(judge=run_onnx_reference)
def extremes_beyond_32_bits(net):
    x = net.Add(net.Reshape(wide(net, [7, 7, -9, 2**30, 2**30, 5]), ints(2, 3)), ints(0, 1, 0))
    return [net.ArgMax(x, axis=1), net.ArgMin(x, axis=1), *shown(net, net.ReduceMax(x, ints(1)))]


@edge
def a_divisor_beyond_32_bits(net):
    return [net.Cast(net.Div(net.Mul(wide(net), 1000), wide(net, LARGE[::-1], "y")), to=FLOAT)]


@edge
def an_output_beyond_32_bits(net):
    return [wide(net)]


@edge
def floats_beyond_32_bits(net):
    x = net.Cast(given(net, [3e9, -3e9, 1e15, 2.7, -2.7, 0]), to=INT64)
    return [
        net.Cast(net.Abs(x), to=FLOAT),
        net.Greater(x, 2),
        net.Cast(x, to=INT32),
        *shown(net, x),
    ]


@edge
def a_state_that_outgrows_32_bits(net):
    turns, start = given(net, 5, "turns", "int64"), given(net, [3, -2148], dtype="int64")
    last = net.loop(turns, start, lambda state: net.Add(net.Mul(state, 1021), 1), "int64")
    branches = {
        "then_branch": net.body(lambda: [net.Neg(last)]),
        "else_branch": net.body(lambda: [start]),
    }
    net.more += [{"turns": np.array(0)}, {"flag": np.array(False)}]
    return shown(net, net.If(given(net, True, "flag", bool), **branches))


@edge
def token_ids_and_positions(net):
    ids = given(net, [[5, 0, -1, 9]], "ids", "int64")
    mask, past = given(net, [[0, 1, 1, 1]], "mask", "int64"), given(net, [3], "past", "int64")
    counted = net.Where(net.Equal(mask, 0), 1, net.Sub(net.CumSum(mask, 1), 1))
    shifted = net.Add(past, ints(0, 1, 2, 3))
    last = net.Sub(net.ReduceSum(mask, ints(1), keepdims=0), 1)
    return [
        *(
            net.Gather(net.noise(10, 3), x)
            for x in (ids, counted, shifted, last, net.Mul(ids, mask))
        ),
        *(net.Cast(x, to=FLOAT) for x in (counted, shifted, net.Transpose(mask))),
        net.Less(ints(0, 1, 2, 3), net.Add(net.Div(net.Sub(past, 1), 2), 1)),
    ]


@edge
def a_counter_at_the_limit_of_its_port(net):
    x = net.Add(given(net, [2**31 - 1, 2**24, 7], dtype="int64"), 1)
    return [net.Greater(x, 0), net.Mod(x, 10)]


@edge(sizes={"length": "1..4096"})
def hash_of_a_flexible_size(net):
    x = net.input((2148,), declared=("length",))
    return [net.Mod(net.Mul(net.Shape(x), 1000003), 1009)]


def bitwise_ops(net, a, b):
    pairs = (getattr(net, f"Bitwise{name}")(a, b) for name in ("And", "Or", "Xor"))
    return [*pairs, net.BitwiseNot(a)]


@edge
def bits_of_bytes(net):
    a, b = each_pair(net, [0, 1, 7, 90, 128, 255], "uint8")
    places = net.Mod(b, np.uint8(8))
    shifts = (net.BitShift(a, places, direction=way) for way in ("LEFT", "RIGHT"))
    return [*bitwise_ops(net, a, b), *shifts, net.BitwiseAnd(a, np.uint8(0x5A))]


@edge
def bits_of_large_integers(net):
    a, b = each_pair(net, [0, -1, 5, -77, 2**24 + 1, 2**31 - 1, -(2**31), 0x12345678], "int32")
    wide = (net.Mul(net.Cast(x, to=7), n) for x, n in ((a, 1000003), (b, 2**31 + 11)))
    hashes = [net.Mod(x, 1009) for x in bitwise_ops(net, *wide)]
    return [*bitwise_ops(net, a, b), net.BitwiseAnd(a, np.int32(255)), *hashes]


@edge
def products_of_integer_matrices(net):
    large = given(net, np.reshape(LARGE, (2, 1, 4)), dtype="int32")
    small = net.Cast(given(net, [[0, 255, 7, 128], [3, 1, 200, 9]], "bytes", "uint8"), to=INT32)
    weights = np.arange(-6, 6, dtype="i").reshape(4, 3)
    longs = net.MatMul(wide(net, name="longs"), np.arange(16).reshape(8, 2))
    return [
        *(net.MatMul(x, weights) for x in (large, small)),
        net.MatMul(large, net.Transpose(small)),
        net.MatMul(small, weights[:, 0]),
        *shown(net, longs),
    ]


@edge(judge=run_onnx_reference)
def integers_scaled_and_raised(net):
    a, b = each_pair(net, [0, 1, 2, 3, 7], "int32")
    rows, weights = net.Reshape(a, ints(5, 5)), np.arange(10, dtype="i").reshape(2, 5)
    return [
        net.Pow(net.Sub(a, np.int32(3)), b),
        net.Gemm(rows, weights, np.ones(2, "i"), alpha=2.0, transB=1),
    ]


@edge(sizes={"h": "2..6", "w": "2..6"})
def large_labels_resized_at_any_size(net):
    x = net.input(
        (1, 1, 2, 4), value=np.array(LARGE, "i").reshape(1, 1, 2, 4), declared=(1, 1, "h", "w")
    )
    net.more = [{"x": np.arange(15, dtype="i").reshape(1, 1, 5, 3) + 2**24}]
    return [
        net.Resize(x, None, np.array([1, 1, 2, 1.5], "f")),
        net.Resize(x, None, None, ints(1, 1, 3, 7)),
    ]


@edge
def integers_resized(net):
    x = given(net, [[[[0, 16, -40], [1000, 33, 7]]]], dtype="int32")
    doubled = np.array([1, 1, 2, 2], "f")
    return [net.Resize(x, None, doubled, mode=mode) for mode in ("nearest", "linear")]
