"""Old runtimes: op versions, `min_runtime_version`, and the forms that they misread."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.compiling import Artifact, assert_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import encoder, quantized_by_onnxruntime, resnet

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def declared(net, folder, **options):
    """The highest version of each op, and the oldest runtime."""
    path = Artifact(net.save(folder), "tflite", **options).path
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    versions = dict(sorted((OP_NAMES[x.builtinCode], x.version) for x in model.operatorCodes))
    texts = {x.name: model.buffers[x.buffer].data.tobytes() for x in model.metadata or ()}
    return versions, texts.get(b"min_runtime_version", b"").rstrip(b"\0").decode()


def rounded(net, x, scale, dtype):
    grid = np.float32(scale), np.zeros((), dtype)
    return net.DequantizeLinear(net.QuantizeLinear(x, *grid), *grid)


def product(scale):
    def make(net):
        a, b = (rounded(net, net.input((2, 3), name), 0.5, "int8") for name in "ab")
        rounded(net, net.Mul(a, b), scale, "int8")

    return make


def unsigned_gelu(net):
    x = rounded(net, net.input((1, 8, 4, 4)), 0.1, "uint8")
    levels = net.random.integers(0, 255, (8, 8, 1, 1), "uint8")
    x = net.Conv(x, net.DequantizeLinear(levels, np.float32(0.01), np.uint8(100)))
    rounded(net, net.Gelu(rounded(net, x, 0.1, "uint8")), 0.05, "uint8")


def typed(net, dtype):
    return net.input((3,), value=np.arange(3, dtype=dtype))


# From LiteRT's op_version.cc and runtime_version.cc.
CASES = {
    "a ReLU": (lambda net: net.Relu(net.input((3,))), "RELU", 1, "1.5.0"),
    "an int8 port": (lambda net: net.Cast(typed(net, "int8"), to=1), "CAST", 3, "2.8.0"),
    "a uint16 port": (lambda net: net.Cast(typed(net, "uint16"), to=1), "CAST", 4, "2.9.0"),
    "a uint8 GELU": (unsigned_gelu, "GELU", 2, "2.9.0"),
    "a product that shrinks": (product(0.5), "MUL", 2, "1.14.0"),
    "a product that grows": (product(0.125), "MUL", 3, "1.15.0"),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_declares_the_version_that_can_compute_it(name, tmp_path):
    make, op, version, runtime = CASES[name]
    make(net := Net(20))
    versions, oldest = declared(net, tmp_path)
    assert (versions[op], oldest) == (version, runtime)


def test_4_bit_weights_list_a_version_that_litert_has_only_from_2_1(tmp_path):
    versions, oldest = declared(encoder(), tmp_path, precision="int4")
    assert (versions["FULLY_CONNECTED"], oldest) == (14, "2.21.0")
    versions, oldest = declared(encoder(), tmp_path, precision="int8-dynamic")
    assert (versions["FULLY_CONNECTED"], oldest) == (12, "2.18.0")


def test_a_dynamic_source_in_uint8_is_right_without_xnnpack(tmp_path):
    """LiteRT 1.0 leaves such layers to its own kernels."""
    net = resnet()
    source = quantized_by_onnxruntime(net, tmp_path, "dynamic", signed=False)
    path = Artifact(source, "tflite", precision=None).path
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    run = Interpreter(str(path), experimental_op_resolver_type=resolver).get_signature_runner()
    for name, expected in run_onnxruntime(source, net.feeds).items():
        assert_close(run(**net.feeds)[name], expected, 0.03)


def test_no_dynamic_layer_has_the_equal_scales_that_litert_1_0_reads_as_0(tmp_path):
    source = quantized_by_onnxruntime(resnet(), tmp_path, "dynamic")
    path = Artifact(source, "tflite", precision=None).path
    (graph,) = schema.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs
    scales = [x.quantization.scale for x in graph.tensors if x.quantization]
    assert len(scales) == 4 and all(np.ptp(each) > 0 for each in scales)
