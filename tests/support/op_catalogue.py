"""Small ONNX nets that together use every op in the forms that real networks do."""

import numpy as np

from tests.support.onnx_nets import Net

CATALOGUE = {}


def case(function=None, *, opset=19):
    def register(build):
        CATALOGUE[build.__name__] = (build, opset)
        return build

    return register(function) if function else register


def write(name, folder):
    """The saved model, and inputs for it."""
    build, opset = CATALOGUE[name]
    net = Net(opset)
    outputs = build(net)
    return net.save(folder, *([outputs] if isinstance(outputs, str) else outputs)), net.feeds


def ints(*values):
    return np.array(values, np.int64)


@case
def convolutions_2d(net):
    x = net.input((2, 6, 11, 9))
    return [
        net.conv(x, 6, 5, 3, 3, pads=[1, 1, 1, 1]),
        net.conv(x, 6, 4, 3, 2, strides=[2, 1], pads=[0, 1, 2, 0], dilations=[1, 2], group=2),
        net.conv(x, 6, 6, 3, 3, group=6, strides=[2, 2], auto_pad="SAME_UPPER"),
        net.conv(x, 6, 12, 2, 2, group=6, auto_pad="SAME_LOWER"),
        net.conv(x, 6, 3, 3, 3, strides=[2, 2], dilations=[2, 2]),
        net.Conv(net.Pad(x, ints(0, 0, 0, 1, 0, 0, 1, 2)), net.weights(3, 6, 3, 3)),
    ]


@case
def convolutions_1d_and_3d(net):
    row, clip = net.input((2, 4, 13)), net.input((2, 4, 5, 7, 6), "clip")
    return [
        net.conv(row, 4, 6, 3, strides=[2], pads=[2, 1], dilations=[2], group=2),
        net.conv(clip, 4, 6, 3, 2, 3, strides=[2, 1, 2], pads=[1, 0, 1, 1, 1, 0], group=2),
        net.conv(clip, 4, 3, 2, 1, 1, dilations=[2, 1, 1]),
    ]


@case
def transposed_convolutions(net):
    x, row, clip = (
        net.input((2, 4, 5, 6)),
        net.input((1, 4, 7), "row"),
        net.input((1, 2, 3, 4, 3), "clip"),
    )
    doubled = {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}
    return [
        net.batch_norm(
            net.ConvTranspose(x, net.weights(4, 3, 3, 3), net.noise(6), group=2, **doubled), 6
        ),
        net.ConvTranspose(x, net.weights(4, 1, 4, 4), group=4, strides=[2, 2], pads=[1, 1, 1, 1]),
        net.ConvTranspose(
            x, net.weights(4, 2, 2, 2), net.noise(2), strides=[3, 2], output_padding=[2, 1]
        ),
        net.ConvTranspose(x, net.weights(4, 2, 2, 3), dilations=[2, 2], strides=[2, 1]),
        net.ConvTranspose(x, net.weights(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
        net.ConvTranspose(x, net.weights(4, 2, 3, 3), strides=[2, 2], output_shape=[10, 12]),
        net.ConvTranspose(row, net.weights(4, 3, 4), strides=[2], pads=[1, 0]),
        net.ConvTranspose(clip, net.weights(2, 3, 2, 2, 3), net.noise(3), strides=[2, 2, 1]),
    ]


@case
def products(net):
    x, stack = net.input((3, 8)), net.input((2, 3, 4, 8), "stack")
    return [
        net.Gemm(x, net.weights(5, 8), net.noise(5), transB=1),
        net.Gemm(x, net.weights(3, 5), net.noise(8, 1), transA=1, alpha=0.5, beta=2.0),
        net.Add(net.MatMul(x, net.weights(8, 6)), net.noise(6)),
        net.batch_norm(net.MatMul(x, net.weights(8, 6)), 6),
        net.MatMul(stack, net.weights(8, 2)),
        net.MatMul(stack, net.Transpose(stack, perm=[0, 1, 3, 2])),
        net.MatMul(stack, net.Transpose(x)),
        net.MatMul(stack, net.noise(8)),
    ]


@case(opset=22)
def activations(net):
    x = net.Mul(net.input((2, 5, 4, 3)), 3.0)
    plain = "Relu Sigmoid Tanh Softplus Softsign HardSwish HardSigmoid Selu Mish Gelu Erf"
    return [
        *(getattr(net, op)(x) for op in plain.split()),
        *(getattr(net, op)(x, alpha=0.3) for op in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu")),
        net.Gelu(x, approximate="tanh"),
        net.Clip(x, 0.0, 6.0),
        net.Clip(x, None, 0.5),
        net.PRelu(x, net.noise(5, 1, 1)),
        net.PRelu(x, net.noise(3)),
        net.PRelu(net.Flatten(x), net.noise(60)),
    ]


@case
def arithmetic(net):
    x, y = net.input((2, 3, 4, 5)), net.input((3, 1, 5), "y")
    positive = net.Add(net.Abs(x), 0.5)
    return [
        *(getattr(net, op)(x, y) for op in ("Add", "Sub", "Mul", "Max", "Min")),
        *(getattr(net, op)(positive) for op in ("Sqrt", "Log", "Exp", "Reciprocal", "Neg")),
        net.Tan(net.Tanh(x)),
        net.Div(y, positive),
        net.Pow(positive, 1.5),
        net.Pow(x, 2.0),
        net.Sub(1.0, x),
        net.Mean(x, y, x),
        net.Mul(x, net.ReduceMean(x)),
    ]


@case
def comparisons_and_casts(net):
    x = net.input((2, 3, 4), value=net.random.integers(-8, 9, (2, 3, 4)).astype("f") / 2)
    above, below = net.Greater(x, 0.5), net.LessOrEqual(x, 2.0)
    return [
        net.Where(net.And(above, below), x, net.noise(4)),
        net.Cast(net.Or(net.Not(above), net.Equal(x, 3.0)), to=1),
        net.Cast(net.Cast(x, to=7), to=1),
        net.Xor(above, below),
        *(getattr(net, op)(x) for op in ("Floor", "Ceil", "Round", "Sign")),
        net.ArgMax(x, axis=1, keepdims=0),
        net.ArgMin(x, axis=2),
    ]


@case(opset=21)
def normalizations(net):
    x = net.input((2, 6, 5, 4))
    return [
        net.batch_norm(x, 6),
        net.batch_norm(net.Flatten(x), 120),
        net.LRN(x, size=3, alpha=0.3, beta=0.6, bias=2.0),
        net.InstanceNormalization(x, net.noise(6), net.noise(6)),
        net.GroupNormalization(x, net.noise(6), net.noise(6), num_groups=3),
        net.LayerNormalization(x, net.noise(5, 4), net.noise(5, 4), axis=2),
        net.LpNormalization(x, axis=1),
        *(net.Softmax(x, axis=axis) for axis in (0, 1, 3)),
        net.LogSoftmax(x, axis=1),
    ]


@case
def reductions(net):
    x = net.input((2, 3, 4, 5))
    kinds = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    return [
        *(getattr(net, f"Reduce{kind}")(x, ints(1, -1), keepdims=0) for kind in kinds),
        net.ReduceMean(x, ints(2, 3), keepdims=0),
        net.ReduceMax(x, ints(-1, -2)),
        net.ReduceSum(x, keepdims=0),
    ]


@case
def movement(net):
    x = net.input((2, 8, 4, 6))
    return [
        net.Concat(x, net.Relu(x), net.noise(2, 1, 4, 6), axis=1),
        *net.Split(x, ints(1, 3), axis=2, outputs=2),
        net.Slice(x, ints(1, -1), ints(2**62, -(2**62)), ints(1, 3), ints(3, -2)),
        net.Gather(x, ints(3, -1, 0), axis=1),
        net.Gather(x, 2, axis=3),
        net.Gather(net.input((20_000,), "long"), np.arange(0, 20_000, 63), axis=0),
        net.Gather(x, ints(0, 1, 1, 3).reshape(2, 2), axis=2),
        net.Transpose(x, perm=[2, 0, 3, 1]),
        net.Squeeze(net.Unsqueeze(x, ints(0, -1)), ints(0)),
        net.Tile(x, ints(1, 2, 1, 3)),
        net.Expand(net.ReduceMax(x, ints(2)), ints(2, 1, 3, 6)),
        *(net.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
        net.SpaceToDepth(x, blocksize=2),
    ]


@case
def pads(net):
    x = net.input((2, 3, 4, 5))
    spatial = ints(0, 0, 1, 2, 0, 0, 3, 0)
    return [
        *(net.Pad(x, spatial, mode=mode) for mode in ("reflect", "edge", "wrap")),
        net.Pad(x, ints(1, 2, 0, -1, 0, 1, -2, 2), 1.5),
        net.Pad(x, ints(0, 1, 0, 0, 0, 2, 0, 0), mode="reflect"),
    ]


@case
def resizes(net):
    x, row, clip = (
        net.input((2, 3, 5, 6)),
        net.input((1, 2, 5), "row"),
        net.input((1, 2, 3, 4, 3), "clip"),
    )
    grids = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    forms = [
        {"mode": m, "coordinate_transformation_mode": g}
        for m in ("nearest", "linear", "cubic")
        for g in grids
    ]
    return [
        *(net.Resize(x, None, [1.0, 1, 2, 3], **form) for form in forms),
        *(net.Resize(x, None, None, ints(2, 3, 9, 4), **form) for form in forms),
        net.Resize(x, None, [1.0, 1, 1.5, 0.7], mode="linear"),
        net.Resize(row, None, [1.0, 1, 2], mode="linear"),
        net.Resize(clip, None, [1.0, 1, 2, 2, 2], mode="linear"),
        net.Resize(clip, None, [1.0, 1, 2, 2, 2]),
    ]


@case(opset=9)
def old_opset_forms(net):
    x = net.input((2, 4, 5, 6))
    return [
        net.Upsample(x, [1.0, 1, 2, 2], mode="linear"),
        net.Upsample(x, [1.0, 1, 2, 3]),
        net.Softmax(x, axis=1),
        net.Clip(x, min=-0.5),
        net.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
        net.Affine(x, alpha=2.0, beta=-1.0),
        net.ScaledTanh(x, alpha=2.0, beta=0.5),
        net.Crop(x, border=[1, 2, 0, 1]),
        net.Crop(x, border=[1, 2, 0, 0], scale=[2, 3]),
        net.Slice(x, starts=[1], ends=[-1], axes=[3]),
        net.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=2.0),
        net.Dropout(net.Unsqueeze(net.ReduceMean(x, axes=[1], keepdims=0), axes=[0])),
    ]


@case
def shuffles_with_computed_shapes(net):
    x = net.input((1, 8, 3, 5))
    half = net.Div(net.Gather(net.Shape(x), ints(1)), 2)
    groups = net.Reshape(x, net.Concat(ints(0, 2), half, net.Shape(x, start=2), axis=0))
    blocks = net.Transpose(net.Reshape(x, ints(1, 2, 2, 2, 3, 5)), perm=[0, 1, 4, 2, 5, 3])
    return [
        net.Slice(
            net.Reshape(net.Transpose(groups, perm=[0, 2, 1, 3, 4]), net.Shape(x)),
            ints(0),
            half,
            ints(1),
        ),
        net.Reshape(net.Mul(blocks, net.noise(2, 1, 2)), ints(1, 2, 6, 10)),
    ]


@case
def channels_last_wrappers(net):
    def in_nchw(x, layer):
        return net.Transpose(layer(net.Transpose(x, perm=[0, 3, 1, 2])), perm=[0, 2, 3, 1])

    x = in_nchw(net.input((2, 8, 7, 3)), lambda x: net.conv(x, 3, 4, 3, 3, pads=[1] * 4))
    x = net.Relu(net.Add(net.Mul(x, net.noise(4)), net.noise(4)))
    x = net.Pad(net.Concat(x, net.Sigmoid(x), axis=3), ints(0, 1, 1, 0, 0, 1, 1, 0))
    x = in_nchw(x, lambda x: net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]))
    return [net.Softmax(x), net.ReduceMean(x, ints(1, 2), keepdims=0)]


@case
def indices_and_unpooling(net):
    # Few distinct values make ties, where the first cell must win.
    x = net.input((2, 3, 7, 6), value=net.random.integers(-3, 0, (2, 3, 7, 6)).astype("f"))
    results = []
    for geometry in (
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    ):
        pooled, indices = net.MaxPool(x, outputs=2, **geometry)
        scaled = net.Mul(pooled, net.noise(3, 1, 1))
        results += [indices, net.MaxUnpool(scaled, indices, ints(2, 3, 7, 6), **geometry)]
    by_columns = net.MaxPool(x, outputs=2, kernel_shape=[2, 3], dilations=[2, 1], storage_order=1)
    return [*results, *by_columns]


@case
def regions(net):
    x = net.input((2, 3, 9, 11))
    corners = [
        [1.3, 2.2, 14.1, 9.7],
        [-6.1, -3.3, 50.2, 41.9],
        [4.2, 4.2, 4.3, 4.5],
        [30.3, 30.3, 40.1, 44.1],
    ]
    boxes = net.input((4, 4), "boxes", np.array(corners, "f"))
    images = net.input((4,), "images", ints(0, 1, 1, 0))
    rois = net.input((4, 5), "rois", np.column_stack([[0, 1, 1, 0], corners]).astype("f"))
    common = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    return [
        *(
            net.RoiAlign(
                x,
                boxes,
                images,
                mode=mode,
                sampling_ratio=ratio,
                coordinate_transformation_mode=grid,
                **common,
            )
            for mode in ("avg", "max")
            for ratio, grid in ((0, "half_pixel"), (2, "output_half_pixel"))
        ),
        net.MaxRoiPool(x, rois, pooled_shape=[3, 2], spatial_scale=0.5),
    ]


@case
def odd_ports(net):
    x, _ = net.input((2, 3)), net.input((1,), "unused")
    twice = net.Relu(x)
    return [net.Identity(x), twice, net.Identity(twice), net.Add(net.noise(12), 1.0)]


@case
def indexing_by_element(net):
    x = net.input((2, 3, 4, 5))
    picks = net.input((2, 2, 4, 3), "picks", net.random.integers(-3, 3, (2, 2, 4, 3)))
    pairs = ints(1, -1, 0, 2, 1, 0).reshape(3, 2)
    return [
        net.GatherElements(x, picks, axis=1),
        net.GatherElements(x, net.feeds[picks], axis=-1),
        net.GatherND(x, pairs),
        net.GatherND(x, picks, batch_dims=1),
    ]


@case
def assignments(net):
    x = net.input((2, 3, 4, 5))
    every = np.moveaxis(np.indices((2, 3, 4, 5)), 0, -1)
    places = net.input((4, 1), "places", ints(7, 0, -1, 3).reshape(4, 1))

    def assign(*slices):
        return net.ScatterND(x, every[slices], net.noise(*every[slices].shape[:-1]))

    whole = slice(None)
    return [
        assign(whole, whole, whole, slice(0, 2)),
        assign(whole, slice(0, 3, 2)),
        assign(whole, slice(1, 3), slice(1, 3)),
        net.ScatterND(x, ints(1, -1, 0, 0).reshape(2, 2), net.noise(2, 4, 5)),
        net.ScatterElements(x, np.full((2, 3, 1, 5), 3), net.ReduceMax(x, ints(2)), axis=2),
        net.ScatterND(np.zeros(12, "f"), places, net.input((4,), "values")),
    ]


@case
def running_sums(net):
    x = net.input((2, 5, 8))
    return [
        *(net.CumSum(x, 1, exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)),
        net.Add(net.CumSum(x, -1), net.CumSum(net.noise(5, 8), 0)),
    ]


@case
def einstein_sums(net):
    x, y = net.input((2, 3, 4, 5)), net.input((2, 6, 5), "y")
    return [
        net.Einsum(x, x, equation="bchw,bdhw->bcd"),
        net.Einsum(x, y, equation="bchw, bnw -> nbhc"),
        net.Einsum(x, net.noise(5, 2), equation="...i,ij"),
        net.Einsum(x, net.noise(3), equation="bchw,c->bcw"),
        net.Einsum(x, y, net.noise(6, 3), equation="bchw,bnw,nc->bh"),
        net.Einsum(x, equation="b...w->w...b"),
    ]


@case(opset=23)
def attention(net):
    query, key = net.input((2, 4, 5, 3)), net.input((2, 2, 6, 3), "key")
    tokens = net.input((2, 5, 8), "tokens")
    return [
        net.Attention(query, key, net.Relu(key), net.noise(5, 6), scale=0.3),
        net.Attention(tokens, tokens, tokens, q_num_heads=2, kv_num_heads=2, softcap=1.5),
    ]


@case
def splits_through_sequences(net):
    x = net.input((2, 5, 3))
    return [
        net.SequenceAt(net.SplitToSequence(x, ints(1, 4), axis=1), 1),
        net.SequenceAt(net.SplitToSequence(x, 2, axis=1), -1),
        net.SequenceAt(net.SplitToSequence(x, axis=-1, keepdims=0), 2),
    ]


@case
def inverse_and_hyperbolic_functions(net):
    x = net.input((2, 3, 8))
    small = net.Mul(net.Tanh(x), 0.99)
    return [
        *(getattr(net, name)(net.Mul(x, 3.0)) for name in ("Atan", "Asinh")),
        *(getattr(net, name)(x) for name in ("Sinh", "Cosh")),
        *(getattr(net, name)(small) for name in ("Asin", "Acos", "Atanh")),
        net.Acosh(net.Add(net.Abs(x), 1.1)),
    ]


@case
def one_hot_codes_and_reversals(net):
    x, ids = net.input((4, 3, 2)), net.input((2, 3), "ids", ints(0, 4, -1, 9, 2, 2).reshape(2, 3))
    return [
        net.OneHot(ids, 5, [-1.0, 2.0], axis=1),
        net.Hardmax(x, axis=1),
        net.ReverseSequence(x, net.input((3,), "lengths", ints(4, 1, 3))),
        net.CenterCropPad(x, ints(1, 5), axes=[0, 2]),
        net.Add(net.EyeLike(net.Flatten(x), k=1), net.Flatten(x)),
    ]


@case(opset=20)
def grids(net):
    x, grid = net.input((2, 3, 5, 6)), net.input((2, 4, 3, 2), "grid")
    theta = net.input((2, 2, 3), "theta")
    return [
        net.GridSample(x, grid),
        net.GridSample(x, grid, padding_mode="reflection", align_corners=1),
        net.GridSample(x, net.AffineGrid(theta, ints(2, 3, 4, 4)), padding_mode="border"),
    ]


@case
def spectra(net):
    wave = net.input((2, 90, 1))
    frames = net.STFT(wave, 6, net.HannWindow(16))
    back = net.DFT(net.STFT(wave, 8, None, 12, onesided=0), axis=2, inverse=1)
    columns = net.Transpose(net.Gather(back, 0, axis=3), perm=[0, 2, 1])
    return [frames, net.Col2Im(columns, ints(1, 84), ints(1, 12), strides=[1, 8])]


@case(opset=26)
def running_products_diagonals_and_determinants(net):
    x = net.input((2, 3, 3))
    return [
        net.CumProd(x, np.array(1)),
        net.CumProd(x, np.array(-1), exclusive=1, reverse=1),
        net.Einsum(x, equation="bii->b"),
        net.Det(x),
    ]
