"""A small MMdnn classifier with seeded weights, as MMdnn writes one from Keras."""

from __future__ import annotations

from pathlib import Path

from tests.support.mmdnn_nets import Json, data_input, node, write_graph


def _same(begin: int, end: int, stride: int) -> dict[str, object]:
    return {
        "auto_pad": "SAME_LOWER",
        "pads": [0, begin, begin, 0, 0, end, end, 0],
        "strides": [1, stride, stride, 1],
    }


def _classifier() -> list[Json]:
    large, medium, small = (16, 16, 16), (8, 8, 16), (4, 4, 32)
    window = {"kernel_shape": [1, 3, 3, 1], **_same(0, 1, 2)}
    return [
        data_input("image", 32, 32, 3),
        node("conv", "Conv", "image", large, kernel_shape=[3, 3, 3, 16], **_same(0, 1, 2)),
        node("norm", "BatchNorm", "conv", large, epsilon=0.001, scale=True, bias=True),
        node("relu", "Relu6", "norm", large),
        node("max", "Pool", "relu", medium, pooling_type="MAX", **window),
        node(
            "depthwise",
            "DepthwiseConv",
            "max",
            medium,
            kernel_shape=[3, 3, 16, 1],
            **_same(1, 1, 1),
        ),
        node("residual", "Add", "max depthwise", medium),
        node("expand", "Conv", "residual", (8, 8, 32), kernel_shape=[1, 1, 16, 32], use_bias=True),
        node("expand_relu", "Relu", "expand", (8, 8, 32)),
        node("average", "Pool", "expand_relu", small, pooling_type="AVG", **window),
        node("global", "Pool", "average", (32,), pooling_type="AVG", global_pooling=True),
        node("scores", "FullyConnected", "global", (10,), units=10, use_bias=True),
        node("prob", "Softmax", "scores", (10,)),
    ]


def write(folder: Path) -> None:
    (folder / "mmdnn").mkdir(parents=True, exist_ok=True)
    write_graph(folder / "mmdnn" / "separable.json", _classifier())
