"""With its default options, onnxruntime finds no product in our files that x86 could clip."""

import numpy as np
import onnx
import pytest

from poolbuild.verify.runtimes.onnxruntime import onnxruntime
from tests.support.compiling import Artifact, assert_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import NETS, quantized_by_onnxruntime, save_samples

# The kernels that its optimiser chooses, and the position of their weights.
WEIGHTS_AT = {
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"), 1),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), 3),
}


def kernel_weights(path, net, source):
    """Runs the file against its source, and gives the weights of its integer kernels."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(path.with_suffix(".optimised"))
    (actual,) = onnxruntime.InferenceSession(path, options).run(None, net.feeds)
    (expected,) = run_onnxruntime(source, net.feeds).values()
    assert_close(actual, expected, 0.1)
    graph = onnx.load(options.optimized_model_filepath, "protobuf").graph
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    names = (x.input[WEIGHTS_AT[x.op_type]] for x in graph.node if x.op_type in WEIGHTS_AT)
    return [stored[name] for name in names if name in stored]


def may_clip(weights):
    """Without VNNI, each two products of a uint8 and an int8 are added in 16 bits."""
    return weights.dtype == np.int8 and 2 * 255 * np.abs(weights.astype(int)).max() >= 2**15


@pytest.mark.parametrize("precision", ["int8-dynamic", "int8-full"])
@pytest.mark.parametrize("name", ["resnet", "encoder", "mobilenet"])
def test_our_weights_keep_the_fast_signed_kernels(name, precision, tmp_path):
    net = NETS[name]()
    source, files = net.save(tmp_path), save_samples(net, tmp_path / "samples")
    found = kernel_weights(
        Artifact(source, "onnx", precision=precision, files=files).path, net, source
    )
    assert found and all(x.dtype == np.int8 and not may_clip(x) for x in found)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("name", ["resnet", "encoder"])
def test_a_source_keeps_its_levels_unsigned(name, form, tmp_path):
    net = NETS[name]()
    source = quantized_by_onnxruntime(net, tmp_path, form)
    found = kernel_weights(
        Artifact(source, "onnx", precision=None).path, net, tmp_path / "net.onnx"
    )
    assert found and not any(map(may_clip, found))
    assert min(np.ptp(x.astype(int)) for x in found) > 128


def test_a_table_still_shares_its_levels_with_the_last_layer(tmp_path):
    net = Net()
    table = net.noise(600, 256)
    x = net.Gather(table, net.input((1, 4), value=np.arange(4)[None]))
    net.MatMul(net.Tanh(x), table.T.copy())
    source = net.save(tmp_path)
    path = Artifact(source, "onnx", precision="int8-dynamic").path
    (weights,) = kernel_weights(path, net, source)
    assert not may_clip(weights) and path.stat().st_size < 1.1 * table.size
