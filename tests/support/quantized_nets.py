"""Small networks that are worth quantising, their samples, and onnxruntime's quantiser."""

import collections
import logging
import os

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from poolbuild.jobs import SourceFile
from tests.support.compiling import RUNNABLE_TARGETS
from tests.support.onnx_nets import Net
from tests.support.op_catalogue import ints

# It reports its use unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from onnxruntime import quantization

QUANTIZED_TARGETS = [
    t for t in ("tflite", "mnn", "mlpackage", "onnx", "aimodel") if t in RUNNABLE_TARGETS
]
SAME = {"pads": [1, 1, 1, 1]}
_OP_NAMES = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}


def resnet(side=24):
    net = Net()
    x = net.conv(net.input((1, 3, side, side)), 3, 32, 3, 3, strides=[2, 2], name="stem", **SAME)
    x = net.Relu(net.batch_norm(x, 32))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], **SAME)
    inner = net.Relu(net.conv(x, 32, 32, 3, 3, name="first", **SAME))
    x = net.Relu(net.Add(x, net.conv(inner, 32, 32, 3, 3, name="second", **SAME)))
    x = net.Flatten(net.GlobalAveragePool(x))
    net.Gemm(x, net.weights(40, 32), net.noise(40) * np.float32(0.1), transB=1, name="head")
    return net


def mobilenet():
    net = Net()
    x = net.Clip(net.conv(net.input((1, 8, 12, 12)), 8, 128, 1, 1), 0.0, 6.0)
    x = net.HardSwish(net.conv(x, 128, 128, 3, 3, group=128, **SAME))
    squeezed = net.Relu(net.conv(net.GlobalAveragePool(x), 128, 16, 1, 1))
    x = net.Mul(x, net.HardSigmoid(net.conv(squeezed, 16, 128, 1, 1)))
    x = net.conv(x, 128, 32, 1, 1)
    x = net.conv(net.Mul(x, net.Sigmoid(x)), 32, 32, 3, 3, group=2)
    net.Softmax(net.MatMul(net.ReduceMean(x, ints(2, 3), keepdims=0), net.weights(32, 40)))
    return net


def unet():
    net = Net()
    skip = net.LeakyRelu(net.conv(net.input((1, 4, 12, 12)), 4, 32, 3, 3, **SAME), alpha=0.1)
    low = net.AveragePool(skip, kernel_shape=[2, 2], strides=[2, 2])
    low = net.Tanh(net.conv(low, 32, 16, 3, 3, dilations=[2, 2], pads=[2, 2, 2, 2]))
    learned = net.ConvTranspose(low, net.weights(16, 16, 2, 2), net.noise(16), strides=[2, 2])
    twice = np.array([1, 1, 2, 2], "f")
    resized = [net.Resize(low, None, twice, mode=mode) for mode in ("nearest", "linear")]
    x = net.Relu(net.batch_norm(net.Concat(skip, learned, *resized, axis=1), 80))
    net.Sigmoid(net.conv(x, 80, 3, 3, 3, **SAME))
    return net


def encoder(declared=None):
    net = Net()
    ids = net.input((1, 6), "ids", net.random.integers(0, 100, (1, 6)), declared)

    def dense(x, inputs=64, outputs=64):
        product = net.MatMul(x, net.weights(outputs, inputs).T.copy())
        return net.Add(net.noise(outputs) * np.float32(0.1), product)

    x = net.Gather(net.noise(100, 64), ids, name="words")
    scores = net.MatMul(dense(x), net.Transpose(dense(x), perm=[0, 2, 1]))
    x = net.Add(x, net.MatMul(net.Softmax(net.Mul(scores, 0.125)), dense(x)))
    x = net.LayerNormalization(x, np.ones(64, "f"), np.zeros(64, "f"))
    net.Add(x, dense(net.Relu(dense(x, 64, 128)), 128, 64))
    return net


def recurrent():
    net = Net()
    x = net.Relu(net.conv(net.input((1, 8, 7)), 8, 64, 3))
    learned = (net.weights(128, size)[None] for size in (64, 32))
    x = net.LSTM(net.Transpose(x, perm=[2, 0, 1]), *learned, hidden_size=32)
    net.MatMul(net.Reshape(x, ints(5, 32)), net.weights(32, 40))
    return net


NETS = {make.__name__: make for make in (resnet, mobilenet, unet, encoder, recurrent)}


def feeds_like(net, count):
    random = np.random.default_rng(1)
    for _ in range(count):
        yield {
            name: random.integers(0, 100, x.shape)
            if x.dtype.kind == "i"
            else random.standard_normal(x.shape, "f")
            for name, x in net.feeds.items()
        }


def save_samples(net, folder, count=4):
    """As `Artifact` takes them, for its `files`."""
    folder.mkdir(exist_ok=True)
    files = {}
    for index, feeds in enumerate(feeds_like(net, count)):
        np.savez(path := folder / f"{index}.npz", **feeds)
        files[f"sample:{path.name}"] = SourceFile(path, path.name)
    return files


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, net):
        self._feeds = feeds_like(net, 4)

    def get_next(self):
        return next(self._feeds, None)


def quantized_by_onnxruntime(net, folder, form, *, signed=True, **options):
    """`form` is "QDQ", "QOperator" or "dynamic"."""
    logging.getLogger().setLevel(logging.ERROR)
    source, saved = net.save(folder), folder / "quantized.onnx"
    kind = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(source, saved, weight_type=kind, **options)
    else:
        quantization.quantize_static(
            source,
            saved,
            _Reader(net),
            quantization.QuantFormat[form],
            activation_type=kind,
            weight_type=kind,
            **options,
        )
    return saved


def tflite_ops(path):
    """How often each op occurs, with the types of its inputs and of its outputs."""
    model = tflite.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph = model.subgraphs[0]
    types = {code: name for name, code in vars(tflite.TensorType).items() if name.isupper()}

    def types_of(tensors):
        return " ".join(types[graph.tensors[x].type].lower() for x in tensors if x >= 0)

    return collections.Counter(
        (
            _OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode],
            types_of(op.inputs),
            types_of(op.outputs),
        )
        for op in graph.operators
    )


def three_layers(width=64):
    net = Net()
    x = net.input((4, width))
    for name in ("first", "second"):
        x = net.Relu(net.MatMul(x, net.weights(width, width), name=name))
    net.MatMul(x, net.weights(width, width), name="third")
    return net


def with_one_fragile_layer(peak=12):
    """One weight in each row of `fragile` is so large that int8 loses the others."""
    net = Net()
    x = net.Relu(net.MatMul(net.input((4, 64)), net.weights(64, 64), name="before"))
    weights = net.weights(65, 64)
    weights[-1] = peak
    x = net.MatMul(net.Pad(x, np.array([0, 0, 0, 1])), weights, name="fragile")
    net.MatMul(net.Relu(x), net.weights(64, 64), name="after")
    return net


def weights_in(artifact):
    """Those of its one linear layer, which it gives for the identity."""
    (port,) = artifact.made.contents["ports"]["inputs"]
    (result,) = artifact.run({port["name"]: np.eye(port["shape"][0], dtype="f")}).values()
    return result.T
