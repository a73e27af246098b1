"""Small ONNX nets with seeded weights: a classifier, a keyword spotter and a text encoder."""

from __future__ import annotations

from pathlib import Path

import onnx

from tests.support.onnx_nets import Net
from tests.support.transformers import encoder


def _classifier() -> onnx.ModelProto:
    net = Net(opset=17, seed=1)
    x = net.conv(net.input((1, 3, 48, 48), "image"), 3, 16, 3, 3, strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.batch_norm(x, 16))
    x = net.MaxPool(x, name="pool1", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    block = net.HardSwish(net.conv(net.conv(x, 16, 48, 1, 1), 48, 48, 3, 3, group=48, pads=[1] * 4))
    gate = net.Sigmoid(net.conv(net.GlobalAveragePool(block, name="squeeze"), 48, 48, 1, 1))
    x = net.Add(x, net.conv(net.Mul(block, gate), 48, 16, 1, 1))
    x = net.AveragePool(x, name="pool2", kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4)
    logits = net.Gemm(net.Flatten(x), net.weights(10, 256), net.noise(10), transB=1)
    return net.model(net.Softmax(logits, outputs=["scores"]))


def _keyword_spotter() -> onnx.ModelProto:
    net = Net(opset=19, seed=2)
    x = net.Relu(net.conv(net.input((1, 13, 49), "features"), 13, 24, 5))
    x = net.MaxPool(x, name="pool1", kernel_shape=[2], strides=[2], auto_pad="SAME_UPPER")
    x = net.Relu(net.conv(x, 24, 32, 3, dilations=[2]))
    x = net.ReduceMean(x, [2], name="over_time", keepdims=0)
    return net.model(net.Gemm(x, net.weights(6, 32), net.noise(6), transB=1, outputs=["logits"]))


def _encoder() -> onnx.ModelProto:
    """It declares 16 tokens, and `input-shapes` can give it any batch and length."""
    net, outputs = encoder("guarded", shape=(1, 16))
    model = net.model(*outputs)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    models = {"classifier": _classifier(), "keywords": _keyword_spotter(), "encoder": _encoder()}
    for name, model in models.items():
        onnx.save(onnx.shape_inference.infer_shapes(model), folder / f"{name}.onnx")
