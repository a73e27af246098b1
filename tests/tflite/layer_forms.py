"""Pools, convolutions, products and resizes, in floats and quantised."""

import struct

import numpy as np

from tests.support.tflite_nets import NONE, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, table
from tests.tflite.forms import Judging, form

PADDINGS, ACTIVATIONS, FLAG = (SAME, VALID), (NONE, RELU, RELU_N1_TO_1, RELU6), (False, True)
GRIDS = {"float32": None, "int8": (0.05, -7), "uint8": (0.05, 120), "int16": (0.05, 0)}
OTHER_GRIDS = {"float32": None, "int8": (0.11, 5), "uint8": (0.11, 131), "int16": (0.11, 0)}
BYTES = ("int8", "uint8")
NEARLY, ROUNDED_AS_IT_RUNS = Judging(levels=1), Judging(tolerance=2e-2)
# (height, width) of a kernel, and of its strides.
WINDOWS = (
    *(((2, 2), (2, 2)), ((3, 3), (2, 2)), ((3, 3), (1, 1)), ((2, 3), (1, 2))),
    *(((4, 1), (3, 1)), ((1, 1), (2, 2)), ((2, 2), (3, 3)), ((7, 8), (1, 1))),
)


def image(net, dtype="float32", shape=(1, 7, 8, 3)):
    return net.input(shape, dtype, GRIDS[dtype])


def pooled(net, op, x, window, padding, activation=NONE):
    (height, width), (down, across) = window
    options = table(
        "Pool2DOptions",
        padding=padding,
        stride_h=down,
        stride_w=across,
        filter_height=height,
        filter_width=width,
        fused_activation_function=activation,
    )
    return net.op(f"{op}_POOL_2D", x, options=options)


@form(op=("AVERAGE", "MAX", "L2"), padding=PADDINGS)
def pools(net, op, padding):
    x = image(net)
    return [pooled(net, op, x, window, padding) for window in WINDOWS]


@form(op=("AVERAGE", "MAX"), dtype=(*BYTES, "int16"), padding=PADDINGS)
def quantised_pools(net, op, dtype, padding):
    x = image(net, dtype)
    return [pooled(net, op, x, window, padding) for window in WINDOWS]


@form(op=("AVERAGE", "MAX", "L2"))
def pools_beyond_their_input(net, op):
    x = image(net, shape=(2, 3, 2, 2))
    return [pooled(net, op, x, window, SAME) for window in (((5, 4), (1, 1)), ((6, 6), (4, 4)))]


@form(op=("AVERAGE", "MAX"), dtype=("float32", *BYTES))
def activated_pools(net, op, dtype):
    x = net.input((1, 7, 8, 3), dtype, GRIDS[dtype], *((-9, 9) if dtype == "float32" else ()))
    return [pooled(net, op, x, WINDOWS[0], SAME, each) for each in ACTIVATIONS[1:]]


def _mediapipe_pool(padding, size):
    return struct.pack("<10i", padding + 1, size, size, size, size, *[0] * 5)


@form(size=(2, 3))
def unpooling(net, size):
    x, options = image(net, shape=(1, 6, 12, 4)), _mediapipe_pool(VALID, size)
    small = [net.tensor((1, 6 // size, 12 // size, 4)) for _ in range(2)]
    values, places = net.op("MaxPoolingWithArgmax2D", x, custom=options, outputs=small)
    shape = (1, 6, 12, 4)
    return net.op("MaxUnpooling2D", values, places, custom=options, shape=shape)


def _conv_options(kind, padding, strides, dilations=(1, 1), **more):
    return table(
        kind,
        padding=padding,
        stride_h=strides[0],
        stride_w=strides[1],
        dilation_h_factor=dilations[0],
        dilation_w_factor=dilations[1],
        **more,
    )


@form(padding=PADDINGS, groups=(1, 2))
def conv(net, padding, groups):
    x, results = image(net, shape=(2, 7, 8, 4)), []
    steps = (((1, 1), (1, 1)), ((2, 2), (1, 1)), ((1, 1), (2, 3)), ((3, 2), (1, 1)))
    for (strides, dilations), fused in zip(steps, ACTIVATIONS, strict=True):
        options = _conv_options(
            "Conv2DOptions", padding, strides, dilations, fused_activation_function=fused
        )
        learned = net.weights(6, 3, 2, 4 // groups, spread=2), net.weights(6)
        results.append(net.op("CONV_2D", x, *learned, options=options))
    return results


@form(padding=PADDINGS, multiplier=(1, 3))
def depthwise(net, padding, multiplier):
    x, results = image(net), []
    for steps in (((2, 1), (1, 1)), ((1, 1), (2, 2))):
        options = _conv_options(
            "DepthwiseConv2DOptions", padding, *steps, depth_multiplier=multiplier
        )
        learned = net.weights(1, 3, 3, 3 * multiplier), net.weights(3 * multiplier)
        results.append(net.op("DEPTHWISE_CONV_2D", x, *learned, options=options))
    return results


_LAYERS = {
    "CONV_2D": ("Conv2DOptions", (4, 3, 3, 4), 0),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", (1, 3, 3, 4), 3),
    "FULLY_CONNECTED": ("FullyConnectedOptions", (4, 4), 0),
}


def _layer_options(op, **more):
    if op == "FULLY_CONNECTED":
        return table(_LAYERS[op][0], **more)
    more |= {"depth_multiplier": 1} if op.startswith("DEPTH") else {}
    return _conv_options(_LAYERS[op][0], SAME, (2, 1), **more)


@form(NEARLY, op=_LAYERS, kind=("int8", "per_axis", "uint8", "int16"), fused=(NONE, RELU6))
def quantised_layer(net, op, kind, fused):
    (_, shape, axis), dtype = _LAYERS[op], kind.replace("per_axis", "int8")
    x = image(net, dtype, (1, 5, 6, 4))
    scale = np.array([0.001, 0.002, 0.004, 0.003]) if kind == "per_axis" else 0.003
    if kind == "uint8":
        weights = net.constant(net.values(shape, "uint8"), (scale, 140))
    else:
        weights = net.levels(shape, scale, axis)
    sums = net.values(4, "int64" if kind == "int16" else "int32", -9000, 9000)
    bias = net.constant(sums, (scale * GRIDS[dtype][0],))
    options = _layer_options(op, fused_activation_function=fused)
    return net.op(op, x, weights, bias, options=options, grid=OTHER_GRIDS[dtype])


@form(ROUNDED_AS_IT_RUNS, op=_LAYERS, is_per_axis=FLAG)
def integer_weights(net, op, is_per_axis):
    _, shape, axis = _LAYERS[op]
    scale = [0.01, 0.02, 0.004, 0.03] if is_per_axis or op.startswith("DEPTH") else 0.01
    x, weights = image(net, shape=(1, 5, 6, 4)), net.levels(shape, scale, axis)
    return net.op(op, x, weights, net.weights(4), options=_layer_options(op))


@form(ROUNDED_AS_IT_RUNS)
def four_bit_weights(net):
    pairs, grid = net.values(6 * 16, "uint8"), (np.linspace(0.1, 0.2, 6), 0, 0)
    weights = net.constant(pairs, grid, shape=(6, 32), dtype="int4")
    options = table("FullyConnectedOptions")
    return net.op("FULLY_CONNECTED", net.input((3, 32)), weights, None, options=options)


@form(dtype=("float16", "int8"))
def dequantised_weights(net, dtype):
    stored = net.constant(net.values((4, 3, 3, 3), dtype), (0.01, 3) if dtype == "int8" else None)
    weights = net.op("DEQUANTIZE", stored, dtype="float32", shape=(4, 3, 3, 3))
    return net.op("CONV_2D", image(net), weights, net.weights(4), options=_layer_options("CONV_2D"))


def _rows(kind, segments, indices):
    ends, places = (table(kind, values=np.array(x, kind[:-6].lower())) for x in (segments, indices))
    code = ("Int32Vector", "Uint16Vector", "Uint8Vector").index(kind) + 1
    types = {"array_segments_type": code, "array_indices_type": code}
    return table("DimensionMetadata", format=1, array_segments=ends, array_indices=places, **types)


@form(kind=("Int32Vector", "Uint16Vector", "Uint8Vector"), block=(1, 2))
def sparse_weights(net, kind, block):
    levels = [table("DimensionMetadata", dense_size=3), _rows(kind, [0, 2, 2, 3], [0, 3, 1])]
    levels += [table("DimensionMetadata", dense_size=block)] * (block > 1)
    sparsity = table(
        "SparsityParameters",
        traversal_order=list(range(len(levels))),
        block_map=[1] * (block > 1),
        dim_metadata=levels,
    )
    stored = net.constant(net.values(3 * block), shape=(3, 4 * block), sparsity=sparsity)
    x, weights = net.input((2, 4 * block)), net.op("DENSIFY", stored, shape=(3, 4 * block))
    return net.op("FULLY_CONNECTED", x, weights, None, options=table("FullyConnectedOptions"))


@form(padding=PADDINGS)
def conv_3d(net, padding):
    options = _conv_options("Conv3DOptions", padding, (1, 2), (2, 1), stride_d=2)
    x = net.input((1, 5, 6, 7, 2))
    return net.op("CONV_3D", x, net.weights(2, 2, 3, 2, 4), net.weights(4), options=options)


@form(padding=PADDINGS)
def transposed_3d(net, padding):
    options = _conv_options("Conv3DOptions", padding, (1, 2), stride_d=2)
    shape = [1, 4, 3, 8, 4] if padding == SAME else [1, 4, 4, 9, 4]
    inputs = shape, net.weights(2, 2, 3, 4, 2), net.input((1, 2, 3, 4, 2)), net.weights(4)
    return net.op("CONV_3D_TRANSPOSE", *inputs, options=options, dtype="float32")


@form(padding=PADDINGS, kernel=(1, 2, 3, 4), spare=(0, 1))
def transposed(net, padding, kernel, spare):
    """With a stride of 2, results of two sizes suit the same input."""
    sizes = [2 * n - spare if padding == SAME else 2 * n - 2 + kernel + spare for n in (3, 4)]
    options = table("TransposeConvOptions", padding=padding, stride_h=2, stride_w=2)
    options.fusedActivationFunction = spare * RELU
    inputs = [1, *sizes, 5], net.weights(5, kernel, kernel, 2), net.input((1, 3, 4, 2))
    return net.op("TRANSPOSE_CONV", *inputs, net.weights(5), options=options, dtype="float32")


@form(NEARLY)
def quantised_transposed(net):
    options, scales = table("TransposeConvOptions", stride_h=2, stride_w=1), np.array([2, 3]) / 1e3
    bias = net.constant([900, -4000], (scales * GRIDS["int8"][0],))
    inputs = [1, 14, 8, 2], net.levels((2, 3, 3, 3), scales), image(net, "int8"), bias
    result = {"dtype": "int8", "grid": OTHER_GRIDS["int8"]}
    return net.op("TRANSPOSE_CONV", *inputs, options=options, **result)


@form(padding=PADDINGS, kernel=(2, 3, 4))
def transposed_with_bias(net, padding, kernel):
    sizes = [2 * n if padding == SAME else 2 * n - 2 + kernel for n in (7, 8)]
    inputs = image(net), net.weights(2, kernel, kernel, 3), net.weights(2)
    options = struct.pack("<3i", padding + 1, 2, 2)
    return net.op("Convolution2DTransposeBias", *inputs, custom=options, shape=(1, *sizes, 2))


@form(keeps=FLAG, is_computed=FLAG)
def fully_connected(net, keeps, is_computed):
    x = net.input((2, 3, 4) if keeps else (2, 3, 2))
    weights = net.input((5, 4)) if is_computed else net.weights(5, 4)
    options = table("FullyConnectedOptions", keep_num_dims=keeps, fused_activation_function=RELU)
    return net.op("FULLY_CONNECTED", x, weights, net.weights(5), options=options)


@form(left=FLAG, right=FLAG)
def batch_matmul(net, left, right):
    a, options = net.input((2, 1, 4, 4)), table("BatchMatMulOptions", adj_x=left, adj_y=right)
    shape = (5, 4) if right else (4, 5)
    others = net.input((3, *shape)), net.weights(*shape), net.weights(3, *shape)
    return [net.op("BATCH_MATMUL", a, b, options=options) for b in others]


@form(NEARLY)
def quantised_matmul(net):
    a, b = (net.input(shape, "int8", GRIDS["int8"]) for shape in ((2, 3, 4), (2, 4, 5)))
    return net.op("BATCH_MATMUL", a, b, options=table("BatchMatMulOptions"), grid=(0.9, 4))


_GRID_FLAGS = ((False, False), (True, False), (False, True))
_SIZES = ([14, 16], [3, 5], [10, 1], [7, 21])


def _resized(net, op, kind, dtype, flags):
    x = image(net, dtype)
    options = table(kind, align_corners=flags[0], half_pixel_centers=flags[1])
    return [net.op(op, x, size, options=options) for size in _SIZES]


# LiteRT's integer kernel has positions of only 10 bits.
@form(Judging(levels=2), dtype=("float32", *BYTES), flags=_GRID_FLAGS)
def bilinear(net, dtype, flags):
    return _resized(net, "RESIZE_BILINEAR", "ResizeBilinearOptions", dtype, flags)


@form(dtype=("float32", "int8"), flags=(*_GRID_FLAGS, (True, True)))
def nearest(net, dtype, flags):
    return _resized(net, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", dtype, flags)
