"""Files that onnxruntime's optimiser saved, against the files that it was given."""

import numpy as np
import onnx
import pytest

from poolbuild.ir.running import run_graph
from tests.support.compiling import EVERY_TARGET, Artifact, assert_outputs_close, read
from tests.support.onnx_nets import Net, run_onnxruntime, save_optimised
from tests.support.op_catalogue import ints

MICROSOFT = {"domain": "com.microsoft"}


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_what_the_optimiser_fuses(target, tmp_path):
    net = Net(opset=17)
    image, rows, tokens = (
        net.input((1, 4, 6, 6)),
        net.input((3, 8), "rows"),
        net.input((2, 5, 8), "t"),
    )

    def gelu(x):
        return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)

    def conv():
        return net.conv(image, 4, 4, 3, 3, pads=[1] * 4)

    dense = net.MatMul(tokens, net.weights(8, 8))
    source = net.save(
        tmp_path,
        *(net.Neg(x) for x in (net.Clip(conv(), 0.0, 6.0), net.HardSigmoid(conv(), alpha=0.3))),
        net.Neg(net.LeakyRelu(net.Gemm(rows, net.weights(8, 4), net.noise(4)), alpha=0.2)),
        net.Neg(net.Div(net.MatMul(tokens, net.Transpose(tokens, perm=[0, 2, 1])), 3.0)),
        net.Neg(gelu(net.Add(dense, net.noise(8)))),
        net.Neg(net.Mul(rows, net.Sigmoid(net.Mul(rows, 1.702)))),
        net.Neg(net.LayerNormalization(net.Add(dense, tokens), net.noise(8), net.noise(8))),
    )
    path = save_optimised(source)
    fused = {node.op_type for node in onnx.load(path).graph.node if node.domain}
    assert fused >= {"FusedConv", "FusedGemm", "FusedMatMul", "BiasGelu", "SkipLayerNormalization"}
    assert_outputs_close(Artifact(path, target).run(net.feeds), run_onnxruntime(source, net.feeds))


def test_the_other_forms_of_its_ops(tmp_path):
    net = Net(opset=17)
    x, image = net.input((2, 3, 8)), net.input((1, 2, 4, 4), "image")
    ids = net.input((2, 3), "ids", ints(1, 0, 4, 2, 2, 3).astype("i").reshape(2, 3))
    scale, shift, bias = (net.noise(8) for _ in range(3))
    tables = net.noise(5, 8), net.noise(6, 8), net.noise(5, 8)
    with_sum = ["normed", "", "", "sum"]
    net.SkipLayerNormalization(x, net.Relu(x), scale, shift, bias, outputs=with_sum, **MICROSOFT)
    path = net.save(
        tmp_path,
        "normed",
        "sum",
        net.SkipSimplifiedLayerNormalization(x, x, scale, epsilon=1e-3, **MICROSOFT),
        net.SimplifiedLayerNormalization(x, scale),
        net.Gelu(x, **MICROSOFT),
        net.FastGelu(x, bias, **MICROSOFT),
        net.FusedMatMul(x, x, transA=1, transBatchA=1, transBatchB=1, alpha=0.5, **MICROSOFT),
        net.FusedConv(
            image, net.noise(2, 2, 1, 1), net.noise(2), image, activation="Tanh", **MICROSOFT
        ),
        *net.EmbedLayerNormalization(
            ids, ids, *tables, scale, shift, np.ones((2, 3), "i"), outputs=2, **MICROSOFT
        ),
    )
    assert_outputs_close(run_graph(read(path).graph(), net.feeds), run_onnxruntime(path, net.feeds))


def test_a_fused_activation_that_gives_only_beta_keeps_its_usual_alpha(tmp_path):
    net = Net(opset=17)
    x, weights = net.input((3, 8)), net.weights(8, 4)
    fused = net.FusedGemm(x, weights, activation="HardSigmoid", activation_beta=0.3, **MICROSOFT)
    path = net.save(tmp_path, fused, net.HardSigmoid(net.Gemm(x, weights), beta=0.3))
    np.testing.assert_allclose(*run_graph(read(path).graph(), net.feeds).values(), atol=1e-6)
