"""Activations, arithmetic and reductions."""

import numpy as np

from tests.support.tflite_nets import table
from tests.tflite.forms import Judging, form
from tests.tflite.layer_forms import ACTIVATIONS, BYTES, FLAG, GRIDS, NEARLY, OTHER_GRIDS, image

_ANYWHERE = (
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG"),
    *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH"),
    "ZEROS_LIKE",
)
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")


@form(op=_ANYWHERE)
def unary(net, op):
    return net.op(op, net.fed([[-7, -2.5, -0.5, 0, 0.3], [0.5, 1.5, 2.5, 4, 6.5]]))


@form(op=("LOG", "SQRT", "RSQRT"))
def of_positives(net, op):
    return net.op(op, net.input((2, 5), low=0.1, high=9))


@form(NEARLY, op=("ABS", "HARD_SWISH", "RELU", "RELU6", "RELU_N1_TO_1", "ELU", "EXP", "QUANTIZE"))
def quantised_unary(net, op):
    return net.op(op, image(net, "int8"), grid=OTHER_GRIDS["int8"])


@form(NEARLY, dtype=BYTES)
def quantised_squashing(net, dtype):
    x, lowest = image(net, dtype), np.iinfo(dtype).min
    softmax = table("SoftmaxOptions", beta=0.7)
    return [
        net.op("LOGISTIC", x, grid=(1 / 256, lowest)),
        net.op("TANH", x, grid=(1 / 128, lowest + 128)),
        net.op("SOFTMAX", x, options=softmax, grid=(1 / 256, lowest)),
        net.op("LOG_SOFTMAX", x, grid=(1 / 16, lowest + 255)),
        net.op("L2_NORMALIZATION", x, options=table("L2NormOptions"), grid=(1 / 128, lowest + 128)),
    ]


@form(NEARLY, dtype=(*BYTES, "int16"))
def quantising(net, dtype):
    levels = net.op("QUANTIZE", net.input((3, 9), low=-9, high=9), dtype=dtype, grid=GRIDS[dtype])
    return [levels, net.op("DEQUANTIZE", levels, dtype="float32")]


@form(Judging(levels=2, has_delegate=False))
def steps_of_32_bits(net):
    wide, narrow = net.input((9,), "int32", (0.001, 0), -9000, 9000), image(net, "int16")
    return [
        net.op("QUANTIZE", wide, dtype="int16", grid=GRIDS["int16"]),
        net.op("QUANTIZE", narrow, dtype="int32", grid=(0.001, 0)),
    ]


@form()
def from_unsigned_to_signed(net):
    return net.op("QUANTIZE", image(net, "uint8"), dtype="int8", grid=(0.05, -8))


@form()
def with_parameters(net):
    x = image(net, shape=(1, 3, 4, 6))
    local = table("LocalResponseNormalizationOptions", radius=2, bias=1.5, alpha=0.3, beta=0.6)
    return [
        *(net.op("GELU", x, options=table("GeluOptions", approximate=flag)) for flag in FLAG),
        *(net.op("SOFTMAX", x, options=table("SoftmaxOptions", beta=b)) for b in (1, 2.5)),
        net.op("LEAKY_RELU", x, options=table("LeakyReluOptions", alpha=0.3)),
        net.op("L2_NORMALIZATION", x, options=table("L2NormOptions")),
        net.op("LOCAL_RESPONSE_NORMALIZATION", x, options=local),
    ]


@form(bits=(4, 8))
def fake_quant(net, bits):
    options = table("FakeQuantOptions", min=-1.1, max=1.7, num_bits=bits)
    return net.op("FAKE_QUANT", image(net), options=options)


@form(shape=((3,), (1, 1, 3), (7, 8, 3), (8, 1), (1,)))
def prelu(net, shape):
    return net.op("PRELU", image(net), net.weights(*shape))


@form(NEARLY)
def quantised_prelu(net):
    return net.op("PRELU", image(net, "int8"), net.levels((1, 1, 3), 0.004), grid=(0.06, 9))


def _operands(net, dtype, low=1, high=4):
    """The second is never zero, and has both signs."""
    signs = np.array([1, -1, 1, -1], dtype)
    return net.input((2, 3, 1), dtype), net.fed(net.values((3, 4), dtype, low, high) * signs)


@form(op=_ARITHMETIC, dtype=("float32", "int32"))
def arithmetic(net, op, dtype):
    a, b = _operands(net, dtype)
    each = (table(f"{op.title()}Options", fused_activation_function=x) for x in ACTIVATIONS)
    return [net.op(op, a, b, options=options) for options in each]


@form(op=("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD"), dtype=("float32", "int32"))
@form(op=("SQUARED_DIFFERENCE",), dtype=("float32", "int32"))
def binary(net, op, dtype):
    return net.op(op, *_operands(net, dtype))


@form(NEARLY, op=("ADD", "SUB", "MUL"), dtype=BYTES)
@form(NEARLY, op=("SQUARED_DIFFERENCE",), dtype=("int8",))
def quantised_binary(net, op, dtype):
    x, grid = image(net, dtype), (0.4, OTHER_GRIDS[dtype][1])
    options = table(f"{op.title()}Options") if op in _ARITHMETIC else None
    others = net.input((8, 3), dtype, (0.02, 9)), net.constant(net.values(3, dtype), (0.03, 99))
    return [net.op(op, x, other, options=options, grid=grid) for other in others]


@form(op=("MAXIMUM", "MINIMUM"))
def quantised_extreme(net, op):
    return net.op(op, image(net, "int8"), image(net, "int8"))


@form()
def powers_and_angles(net):
    base, a, b = net.input((3, 4), low=0.2, high=3), net.input((3, 4)), net.input((3, 4))
    return [net.op("POW", base, a), net.op("ATAN2", a, b), net.op("ADD_N", base, a, b)]


@form(dtype=("float32", "int32", "int64"))
def comparisons(net, dtype):
    a, b = (net.fed(net.values(shape, "int32", -2, 2).astype(dtype)) for shape in ((4, 5), (5,)))
    return [net.op(op, a, b, dtype="bool") for op in _COMPARISONS]


@form()
def logic(net):
    a, b = net.input((4, 5), "bool"), net.input((5,), "bool")
    return [net.op("LOGICAL_AND", a, b), net.op("LOGICAL_OR", a, b), net.op("LOGICAL_NOT", a)]


@form(op=("BITWISE_XOR", "RIGHT_SHIFT"))
def bits(net, op):
    return net.op(
        op, net.input((4, 5), "int32", None, -99, 99), net.input((5,), "int32", None, -2, 6)
    )


@form(op=("SELECT", "SELECT_V2"), shape=((3, 3), (3,)))
def select(net, op, shape):
    inputs = net.input(shape, "bool"), net.input((3, 3)), net.input((3, 3))
    return net.op(op, *inputs, dtype="float32")


@form(dtype=("float32", "int32", "int64", "uint8", "bool"))
def cast(net, dtype):
    x = net.fed(np.array([0, 0.7, 1, 2.5, 99.9]).astype(dtype))
    return [net.op("CAST", x, dtype=to) for to in ("float32", "int32", "uint8", "bool")]


_AXES = ([1, 2], [-1], [0, 3, 3], [0, 1, 2, 3], np.int32(1))


def _reduced(net, op, x, keeps, **result):
    options = table("ReducerOptions", keep_dims=keeps)
    return [net.op(op, x, axes, options=options, **result) for axes in _AXES]


@form(op=("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), keeps=FLAG)
def reduction(net, op, keeps):
    return _reduced(net, op, image(net, shape=(2, 2, 3, 2)), keeps)


@form(op=("MEAN", "SUM", "REDUCE_MAX"))
def integer_reduction(net, op):
    return _reduced(net, op, net.input((2, 2, 3, 2), "int32"), keeps=False)


@form(op=("REDUCE_ANY", "REDUCE_ALL"))
def logical_reduction(net, op):
    return _reduced(net, op, net.input((2, 2, 3, 2), "bool"), keeps=False)


@form(NEARLY, op=("MEAN", "SUM", "REDUCE_MAX"), dtype=BYTES)
def quantised_reduction(net, op, dtype):
    grid = (GRIDS if op == "REDUCE_MAX" else OTHER_GRIDS)[dtype]
    return _reduced(net, op, image(net, dtype), keeps=True, grid=grid)


@form(op=("Max", "Min"), dtype=("float32", "int8"))
def position(net, op, dtype):
    x, results = image(net, dtype), []
    for axis, (code, result) in zip((-1, 1), ((2, "int32"), (4, "int64")), strict=True):
        options = table(f"Arg{op}Options", output_type=code)
        results.append(net.op(f"ARG_{op.upper()}", x, [axis], options=options, dtype=result))
    return results


@form(exclusive=FLAG, reverse=FLAG)
def running_sum(net, exclusive, reverse):
    options = table("CumsumOptions", exclusive=exclusive, reverse=reverse)
    return net.op("CUMSUM", net.input((2, 5, 3)), np.int32(-2), options=options)


@form(Judging(tolerance=1e-3), lengths=([4, 8], [1, 16], [2, 4]))
def fourier(net, lengths):
    spectrum = net.op("RFFT2D", net.input((2, 3, 8)), lengths, dtype="complex64")
    flat = net.op("RESHAPE", spectrum, [2, -1])
    return [net.op(op, flat, dtype="float32") for op in ("REAL", "IMAG", "COMPLEX_ABS")]
