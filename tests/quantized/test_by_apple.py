"""Our quantised Core ML files, against what coremltools.optimize writes for the same request.

Apple's runtime doesn't run here. Values come from poolbuild's evaluator.
"""

import collections

import numpy as np
import pytest
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.optimize import coreml as optimize
from coremltools.optimize.coreml import _post_training_quantization as activations

from poolbuild.verify.runtimes import coreml
from tests.support import apple
from tests.support.apple import ct
from tests.support.compiling import Artifact, assert_close
from tests.support.onnx_nets import Net
from tests.support.quantized_nets import NETS, quantized_by_onnxruntime, save_samples

REQUESTS = {
    "int8": {"dtype": "int8"},
    "int4": {"dtype": "int4", "granularity": "per_block", "block_size": 32},
}


def two_layers():
    net = Net()
    x = net.Relu(net.conv(net.input((1, 64, 5, 5)), 64, 32, 3, 3))
    net.Gemm(net.Flatten(x), net.weights(16, 288), transB=1)
    return net


def ops_of(path, prefixes):
    spec = apple.spec_of(path)
    program = load(spec, spec.specificationVersion, str(path / "Data/com.apple.CoreML/weights"))
    return [op for op in program.functions["main"].operations if op.op_type.startswith(prefixes)]


def form_of(op):
    return op.op_type, {name: (x.shape, x.dtype) for name, x in op.inputs.items()}


@pytest.mark.parametrize(("precision", "ios"), [("int8", 16), ("int8", 18), ("int4", 18)])
def test_weights(precision, ios, tmp_path):
    net = two_layers()
    floats, ours = (
        Artifact(net.save(tmp_path), "mlpackage", precision=each, deployment_target=f"iOS{ios}")
        for each in ("fp16", precision)
    )
    request = optimize.OpLinearQuantizerConfig(mode="linear_symmetric", **REQUESTS[precision])
    model = ct.models.MLModel(str(floats.path), skip_model_load=True)
    theirs = tmp_path / "apple.mlpackage"
    optimize.linear_quantize_weights(model, optimize.OptimizationConfig(request)).save(str(theirs))
    exact = [op.weight.val.astype("f") for op in ops_of(floats.path, ("conv", "linear"))]
    sides = (ops_of(path, "constexpr") for path in (ours.path, theirs))
    for own, other, weights in zip(*sides, exact, strict=True):
        assert form_of(own) == form_of(other)
        errors = [np.std(op.materialized_val_inference() - weights) for op in (own, other)]
        assert 0 < errors[0] <= 1.02 * errors[1]
    # Our evaluator reads Apple's file too, so the two agree on how levels are packed.
    ((name, expected),) = floats.run(net.feeds).items()
    for path in (ours.path, theirs):
        actual = coreml.run(path, net.feeds, [name])[name]
        assert_close(actual, expected, 0.25 if precision == "int4" else 0.02)


def test_tables(tmp_path):
    net = two_layers()
    floats, ours = (
        Artifact(net.save(tmp_path), "mlpackage", precision=x, deployment_target="iOS18", **more)
        for x, more in (("fp16", {}), ("int4", {"int4_form": "tables"}))
    )
    request = optimize.OpPalettizerConfig(
        "uniform", nbits=4, granularity="per_grouped_channel", group_size=8
    )
    model = ct.models.MLModel(str(floats.path), skip_model_load=True)
    theirs = tmp_path / "apple.mlpackage"
    optimize.palettize_weights(model, optimize.OptimizationConfig(request)).save(str(theirs))
    own, other = (ops_of(path, "constexpr") for path in (ours.path, theirs))
    assert list(map(form_of, own)) == list(map(form_of, other)) and len(own) == 2
    ((name, expected),) = floats.run(net.feeds).items()
    for path in (ours.path, theirs):
        assert_close(coreml.run(path, net.feeds, [name])[name], expected, 0.3)
    apple.assert_apple_reexports_it_unchanged(ours.path, tmp_path)


def test_activations(tmp_path, monkeypatch):
    """Apple's calibration needs Apple's runtime, so it is given ranges. The rest is Apple's own."""
    net = Net()
    net.conv(net.Relu(net.conv(net.input((1, 64, 5, 5)), 64, 32, 3, 3)), 32, 64, 1, 1)
    files = save_samples(net, tmp_path / "samples")
    floats, ours = (
        Artifact(
            net.save(tmp_path), "mlpackage", precision=p, deployment_target="iOS17", files=files
        )
        for p in ("fp16", "int8-full")
    )
    ranges = collections.defaultdict(lambda: {"rmin": -4.0, "rmax": 5.0})
    monkeypatch.setattr(activations, "_get_activation_calibration_stats", lambda *_, **__: ranges)
    config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig(mode="linear"))
    model = ct.models.MLModel(str(floats.path), skip_model_load=True)
    model = optimize.linear_quantize_activations(model, config, [net.feeds])
    optimize.linear_quantize_weights(model, config).save(
        str(theirs := tmp_path / "apple.mlpackage")
    )
    own, other = (
        list(map(form_of, ops_of(path, ("quantize", "dequantize", "conv", "relu"))))
        for path in (ours.path, theirs)
    )
    assert own == other and len(own) == 9


@pytest.mark.parametrize("precision", ["int8", "int4", "int8-full"])
@pytest.mark.parametrize("name", ["mobilenet", "encoder"])
def test_apple_writes_our_program_back_unchanged(name, precision, tmp_path):
    net = NETS[name]()
    files = save_samples(net, tmp_path / "samples", 1)
    artifact = Artifact(net.save(tmp_path), "mlpackage", precision=precision, files=files)
    apple.assert_apple_reexports_it_unchanged(artifact.path, tmp_path)


@pytest.mark.parametrize("signed", [True, False])
def test_and_that_of_a_quantised_source(signed, tmp_path):
    path = quantized_by_onnxruntime(NETS["resnet"](), tmp_path, "QDQ", signed=signed)
    apple.assert_apple_reexports_it_unchanged(
        Artifact(path, "mlpackage", precision=None).path, tmp_path
    )
