"""One small MMdnn graph per op, with what it means in plain numpy. The input is [1, 5, 6, 4]."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poolbuild.ir.tensors import Array
from tests.support.mmdnn_nets import Json, data_input, node

SIZES = (5, 6, 4)


class Case(NamedTuple):
    nodes: list[Json]
    # Of the input, and the weights of the node "y".
    meaning: Callable[[Array, dict[str, Array]], Array]


def convolved(x: Array, kernels: Array, pads: list, stride: int = 1, dilation: int = 1) -> Array:
    x = np.pad(x, [(0, 0), *pads, (0, 0)])
    high, wide = ((size - 1) * dilation + 1 for size in kernels.shape[:2])
    rows, columns = range(0, x.shape[1] - high + 1, stride), range(0, x.shape[2] - wide + 1, stride)
    windows = [
        [x[0, r : r + high : dilation, c : c + wide : dilation] for c in columns] for r in rows
    ]
    return np.einsum("rchwi,hwio->rco", np.array(windows), kernels)[None]


def per_channel(x: Array, kernels: Array, pads: list) -> Array:
    planes = (convolved(x[..., [c]], kernels[:, :, [c]], pads) for c in range(x.shape[3]))
    return np.concatenate(list(planes), axis=3)


def spread(x: Array, kernels: Array, stride: int) -> Array:
    high, wide, outputs, _ = kernels.shape
    full = np.zeros(
        (1, (x.shape[1] - 1) * stride + high, (x.shape[2] - 1) * stride + wide, outputs)
    )
    for r, c in np.ndindex(x.shape[1:3]):
        full[0, r * stride :, c * stride :][:high, :wide] += kernels @ x[0, r, c]
    return full


def normalised_locally(x: Array, radius: int, bias: float) -> Array:
    sums = [np.square(x[..., max(c - radius, 0) : c + radius + 1]).sum(3) for c in range(4)]
    return x / (bias + 0.5 / (2 * radius + 1) * np.stack(sums, 3)) ** 0.75


def stretched(x: Array, axis: int) -> Array:
    """Doubled as TensorFlow 1 does it: output cell i lies at i / 2."""
    cells = np.arange(x.shape[axis])
    return np.apply_along_axis(lambda v: np.interp(np.arange(2 * len(v)) / 2, cells, v), axis, x)


def _case(op: str, meaning: Callable, gives: tuple = (), **attributes: object) -> Case:
    return Case([data_input("x", *SIZES), node("y", op, "x", gives, **attributes)], meaning)


def _chain(meaning: Callable, *nodes: Json) -> Case:
    return Case([data_input("x", *SIZES), *nodes], meaning)


def _pair(op: str, meaning: Callable, gives: tuple = (), **attributes: object) -> Case:
    """An op over x and tanh(x)."""
    nodes = node("t", "Tanh", "x", SIZES), node("y", op, "x t", gives, **attributes)
    return _chain(lambda x, _: meaning(x, np.tanh(x)), *nodes)


_NO_PADS, _ONE_AROUND = [(0, 0), (0, 0)], [(1, 1), (1, 1)]
_HALVING = {"strides": [1, 2, 2, 1]}
_SAME = {"auto_pad": "SAME_LOWER", "pads": [0, 1, 1, 0, 0, 1, 1, 0]}
_LRN = {"alpha": 0.5, "beta": 0.75}

CASES = {
    "conv from Caffe, whose end pad is too large": _case(
        "Conv",
        lambda x, w: convolved(x, w["weights"], _NO_PADS, 2) + w["bias"],
        (2, 2, 3),
        kernel_shape=[3, 3, 4, 3],
        pads=[0, 0, 0, 0, 0, 1, 1, 0],
        use_bias=True,
        **_HALVING,
    ),
    "dilated conv from Keras, whose pads ignore the dilation": _case(
        "Conv",
        lambda x, w: convolved(x, w["weights"], [(2, 2), (2, 2)], dilation=2),
        (5, 6, 2),
        kernel_shape=[3, 3, 4, 2],
        dilations=[1, 2, 2, 1],
        **_SAME,
    ),
    "depthwise conv with a multiplier": _case(
        "DepthwiseConv",
        lambda x, w: per_channel(x, w["weights"], _ONE_AROUND),
        (5, 6, 8),
        kernel_shape=[3, 3, 4, 2],
        **_SAME,
    ),
    "separable conv": _case(
        "SeparableConv",
        lambda x, w: per_channel(x, w["depthwise_filter"], _ONE_AROUND) @ w["pointwise_filter"],
        (5, 6, 3),
        kernel_shape=[3, 3, 4, 3],
        **_SAME,
    ),
    "transposed conv from Keras": _case(
        "ConvTranspose",
        lambda x, w: spread(x, w["weights"], 2)[:, :-1, :-1],
        (10, 12, 2),
        kernel_shape=[3, 3, 4, 2],
        **_SAME,
        **_HALVING,
    ),
    "transposed conv from Caffe": _case(
        "ConvTranspose",
        lambda x, w: spread(x, w["weights"], 2)[:, 1:-1, 1:-1] + w["bias"],
        kernel_shape=[4, 4, 2, 4],
        pads=[0, 1, 1, 0, 0, 1, 1, 0],
        use_bias=True,
        **_HALVING,
    ),
    "dense over everything": _case(
        "FullyConnected", lambda x, w: x.reshape(1, -1) @ w["weights"], (3,), units=3
    ),
    "dense along the channels": _case(
        "FullyConnected", lambda x, w: x @ w["weights"], (5, 6, 3), units=3
    ),
    "batch norm without a scale": _case(
        "BatchNorm",
        lambda x, w: (x - w["mean"]) / np.sqrt(w["var"] + 0.25) + w["bias"],
        epsilon=0.25,
        scale=False,
        bias=True,
    ),
    "scale": _case(
        "Affine", lambda x, w: x * w["scale"] + w["bias"], use_scale=True, use_bias=True, gamma=1.0
    ),
    "prelu": _case("PRelu", lambda x, w: np.where(x < 0, x * w["gamma"], x), gamma=0.25),
    "variable factor": _case("Mul", lambda x, w: x * w["weights"], feed_weights=True, scope="a/b"),
    "conv from Darknet, whose SAME is an even pad": _case(
        "Conv",
        lambda x, w: convolved(x, w["weights"], _ONE_AROUND, 2),
        kernel_shape=[3, 3, 4, 2],
        **_SAME | _HALVING | {"auto_pad": "SAME"},
    ),
    "l2 pool": _case(
        "Pool",
        lambda x, _: np.sqrt(x[:, :, ::2] ** 2 + x[:, :, 1::2] ** 2),
        pooling_type="L2",
        kernel_shape=[1, 1, 2, 1],
        strides=[1, 1, 2, 1],
    ),
    "scaled tanh": _case("ScaledTanh", lambda x, _: 2 * np.tanh(3 * x), alpha=2.0, beta=3.0),
    "nearest to a size": _case(
        "ResizeNearestNeighbor", lambda x, _: x.repeat(2, 1).repeat(2, 2), (10, 12, 4)
    ),
    "lrn": _case("LRN", lambda x, _: normalised_locally(x, 2, 2), size=5, bias=2.0, **_LRN),
    "early lrn": _case("LRN", lambda x, _: normalised_locally(x, 2, 2), size=3, k=2.0, **_LRN),
    "softmax": _case("Softmax", lambda x, _: np.exp(x) / np.exp(x).sum(3, keepdims=True)),
    "capped relu": _case("Relu", lambda x, _: x.clip(0, 0.5), max_value=0.5),
    "leaky relu": _case("LeakyRelu", lambda x, _: np.maximum(x, x / 4), alpha=0.25),
    "elu": _case("Elu", lambda x, _: np.where(x < 0, np.exp(x) - 1, x)),
    "hard sigmoid": _case("HardSigmoid", lambda x, _: x / 5 + 0.5),
    "softsign": _case("Softsign", lambda x, _: x / (1 + abs(x))),
    "crelu": _case("CRelu", lambda x, _: np.concatenate([x, -x], 3).clip(0)),
    "sub": _pair("Sub", np.subtract),
    "maximum": _pair("Maximum", np.maximum),
    "average": _pair("Avg", lambda a, b: (a + b) / 2),
    "concat on a misstated axis": _pair(
        "Concat", lambda a, b: np.concatenate([a, b], 2), (5, 12, 4), axis=0
    ),
    "pack": _pair("Pack", lambda a, b: np.stack([a, b], 1), axis=1),
    "constant": _chain(
        lambda x, _: x * 3, node("c", "Constant", "", value=3.0), node("y", "Mul", "c x")
    ),
    "mean": _case("ReduceMean", lambda x, _: x.mean((1, 2)), (4,), axes=[1, 2], keepdims=False),
    "sum": _case("ReduceSum", lambda x, _: x.sum(3, keepdims=True), axes=[-1], keepdims=True),
    "max pool that rounds up": _case(
        "Pool",
        lambda x, _: (
            np.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)], "edge")
            .reshape(1, 3, 2, 3, 2, 4)
            .max((2, 4))
        ),
        (3, 3, 4),
        pooling_type="MAX",
        kernel_shape=[1, 2, 2, 1],
        pads=[0] * 8,
        **_HALVING,
    ),
    "nearest": _case("UpSampling2D", lambda x, _: x.repeat(2, 1).repeat(3, 2), scales=[2, 3]),
    "bilinear": _case(
        "ResizeBilinear",
        lambda x, _: stretched(stretched(x, 1), 2),
        (10, 12, 4),
        align_corners=False,
    ),
    "pad from PyTorch": _case(
        "Pad",
        lambda x, _: np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 0)], "reflect"),
        (6, 9, 4),
        mode="reflect",
        pads=[0, 0, 1, 2, 0, 0, 0, 1],
    ),
    "crop from Keras": _case("Crop", lambda x, _: x[:, 1:, 2:-1], border=[1, 0, 2, 1]),
    "crop from Caffe": _chain(
        lambda x, _: x[:, 1:4, 2:6],
        node("like", "Crop", "x", border=[1, 1, 1, 1]),
        node("y", "Crop", "x like", border=[1, 2, 0, 0]),
    ),
    "reshape": _case("Reshape", lambda x, _: x.reshape(1, 30, 4), (30, 4), shape=[-1, 30, 4]),
    "reshape from Caffe": _case(
        "Reshape",
        lambda x, _: x.transpose(0, 3, 1, 2).reshape(1, 2, 10, 6).transpose(0, 2, 3, 1),
        (10, 6, 2),
        shape=[1, 2, 10, 6],
    ),
    "slice": _case(
        "Slice",
        lambda x, _: x[:, 1:-1:2, -1],
        starts=[0, 1, -1],
        ends=[0, -1, 0],
        strides=[1, 2, 1],
        end_mask=1,
        shrink_axis_mask=4,
    ),
    "split": _chain(
        lambda x, _: x[..., 2:] - x[..., :2],
        node("s", "Split", "x", axis=3, split=2),
        node("y", "Sub", "s:1 s:0"),
    ),
    "transpose": _case("Transpose", lambda x, _: x.transpose(0, 3, 1, 2), perm=[0, 3, 1, 2]),
    "space to depth": _chain(
        lambda x, _: np.concatenate([x[:, 1 + r :: 2, c::2] for r, c in np.ndindex(2, 2)], 3),
        node("even", "Crop", "x", border=[1, 0, 0, 0]),
        node("y", "SpaceToDepth", "even", blocksize=2),
    ),
}
