"""Forms that Apple's loader rejects, or that are reported wrong on devices, are never written."""

import numpy as np
import pytest

from poolbuild.errors import ModelError
from tests.support import apple
from tests.support.compiling import Artifact, assert_outputs_close
from tests.support.onnx_nets import Net, run_onnxruntime

both_formats = pytest.mark.parametrize("target", ["mlpackage", "mlmodel"])


def spec_of(net, folder, target, *outputs, **options):
    path = net.save(folder, *outputs)
    artifact = Artifact(path, target, **{"precision": "fp16", **options})
    assert_outputs_close(artifact.run(net.feeds), run_onnxruntime(path, net.feeds), 5e-3)
    if target == "mlpackage":
        apple.assert_apple_reexports_it_unchanged(artifact.path, folder)
    return apple.spec_of(artifact.path)


@pytest.mark.parametrize("rows", [4, "1..9"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_condition_that_is_larger_than_both_values(dtype, rows, tmp_path):
    net = Net()
    condition = net.Greater(net.input((4, 3), declared=["rows", 3]), 0.0)
    net.Where(condition, np.array([1, 2, 3], dtype), np.array(7, dtype))
    assert "select" in apple.op_types(spec_of(net, tmp_path, "mlpackage", sizes={"rows": rows}))


@both_formats
def test_softplus_and_mish_are_written_out(target, tmp_path):
    net = Net()
    x = net.input((1, 41), value=np.linspace(-20, 20, 41, dtype="f")[None])
    spec = spec_of(net, tmp_path, target, net.Softplus(x, name="a"), net.Mish(x))
    assert "softplus" not in str(spec)


@pytest.mark.parametrize(("extra", "pad_type"), [(0, "custom"), (1, "valid")])
def test_unequal_pads_of_a_transposed_convolution_are_cropped(extra, pad_type, tmp_path):
    net = Net()
    geometry = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [extra] * 2}
    net.ConvTranspose(net.input((1, 2, 4, 4)), net.weights(2, 3, 3, 3), net.noise(3), **geometry)
    spec = spec_of(net, tmp_path, "mlpackage")
    assert f'"{pad_type}"' in str(spec)
    assert ("slice_by_index" in apple.op_types(spec)) == bool(extra)


@both_formats
def test_a_power_of_two_is_an_exponential(target, tmp_path):
    net = Net()
    net.Pow(2.0, net.input((2, 5)))
    assert not {"pow", "powBroadcastable"} & set(apple.op_types(spec_of(net, tmp_path, target)))


@both_formats
def test_every_input_is_read(target, tmp_path):
    net = Net()
    net.input((2,), "spare")
    net.Relu(net.input((2,)))
    spec = spec_of(net, tmp_path, target)
    if target == "mlpackage":
        ops = apple.block_of(spec).operations
        read = {a.name for op in ops for given in op.inputs.values() for a in given.arguments}
    else:
        read = {name for layer in spec.neuralNetwork.layers for name in layer.input}
    assert read >= {"x", "spare"}


@both_formats
def test_a_model_with_no_input_is_refused(target, tmp_path):
    net = Net()
    net.Relu([1.0, -1.0])
    with pytest.raises(ModelError, match="has no input"):
        Artifact(net.save(tmp_path), target)


@pytest.mark.parametrize(
    ("options", "is_native"),
    [
        ({}, False),
        ({"deployment_target": "iOS16"}, False),
        ({"deployment_target": "iOS17"}, True),
        ({"precision": "fp32"}, True),
    ],
)
def test_depth_to_space_is_native_only_where_it_works(options, is_native, tmp_path):
    net = Net()
    net.DepthToSpace(net.input((1, 8, 2, 3)), blocksize=2)
    spec = spec_of(net, tmp_path, "mlpackage", **options)
    assert ("depth_to_space" in apple.op_types(spec)) == is_native


def test_a_neural_network_has_plain_layers_where_they_fit(tmp_path):
    net = Net()
    x = net.input((2, 4, 3, 3))
    gated = net.Mul(net.Sigmoid(net.GlobalAveragePool(x)), x)
    shifted = net.Div(net.Sub(net.Add(1.5, net.Mul(x, 3.0)), 0.25), 4.0)
    net.Softmax(net.Concat(gated, net.Add(shifted, net.noise(2, 1, 3, 3)), axis=1), axis=1)
    kinds = set(apple.op_types(spec_of(net, tmp_path, "mlmodel")))
    assert kinds >= {"add", "multiply", "concat", "softmax"}
    assert [
        kind for kind in kinds if "Broadcastable" in kind or kind in ("concatND", "softmaxND")
    ] == []


def test_a_divisor_whose_reciprocal_overflows_stays_a_divisor(tmp_path):
    net = Net()
    x = net.input((1, 3), value=np.array([[0, 1e-37, -1e-36]], "f"))
    spec_of(net, tmp_path, "mlmodel", net.Div(x, np.array(2.0**-130, "f")), precision="fp32")
