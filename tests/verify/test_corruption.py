"""A pooling parameter is changed in a saved artifact. Verification must name the layer."""

import onnx
import pytest

from tests.support import apple
from tests.support.compiling import EVERY_TARGET, Artifact
from tests.support.onnx_nets import Net


def build(folder, target, second="AveragePool", **options):
    net = Net()
    x = net.Relu(net.batch_norm(net.conv(net.input((1, 3, 40, 40)), 3, 8, 3, 3, pads=[1] * 4), 8))
    x = net.MaxPool(x, name="first", kernel_shape=[2, 2], strides=[2, 2])
    x = getattr(net, second)(
        net.conv(x, 8, 8, 1, 1), name="second", kernel_shape=[3, 3], pads=[1] * 4
    )
    net.Gemm(net.Flatten(net.GlobalAveragePool(net.Sigmoid(x))), net.weights(8, 4))
    return Artifact(net.save(folder), target, **options)


def corrupt_mlpackage(path, fault):
    spec = apple.spec_of(path)
    operations = apple.block_of(spec).operations
    pool = next(op for op in operations if op.type == "avg_pool")
    parameter = {"divisor": "exclude_padding_from_average", "shift": "pad", "shape": "strides"}[
        fault
    ]
    old = next(
        op for op in operations if op.outputs[0].name == pool.inputs[parameter].arguments[0].name
    )
    # Constants are shared, so the pool gets one of its own.
    value = pool.inputs[parameter].arguments[0].value
    value.CopyFrom(old.attributes["val"])
    if fault == "divisor":
        value.immediateValue.tensor.bools.values[0] = False
    else:
        value.immediateValue.tensor.ints.values[:2] = [2, 0] if fault == "shift" else [2, 2]
    (path / "Data/com.apple.CoreML/model.mlmodel").write_bytes(spec.SerializeToString())


def corrupt_mlmodel(path, fault):
    spec = apple.spec_of(path)
    pool = next(
        layer.pooling for layer in spec.neuralNetwork.layers if layer.name.startswith("second")
    )
    if fault == "divisor":
        pool.avgPoolExcludePadding = False
    elif fault == "shift":
        edge = pool.valid.paddingAmounts.borderAmounts[0]
        edge.startEdgeSize, edge.endEdgeSize = 2, 0
    else:
        pool.stride[:] = [2, 2]
    path.write_bytes(spec.SerializeToString())


def corrupt_onnx(path, fault):
    model = onnx.load(path)
    pool = next(node for node in model.graph.node if node.name == "second")
    attributes = {a.name: a for a in pool.attribute}
    if fault == "divisor":
        assert "count_include_pad" not in attributes
        pool.attribute.append(onnx.helper.make_attribute("count_include_pad", 1))
    elif fault == "shift":
        attributes["pads"].ints[:] = [2, 1, 0, 1]
    else:
        attributes["strides"].ints[:] = [2, 2]
    onnx.save(model, path)


CORRUPTERS = {"mlpackage": corrupt_mlpackage, "mlmodel": corrupt_mlmodel, "onnx": corrupt_onnx}


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_sound_artifact_passes_and_both_runtimes_are_named(target, tmp_path):
    verdict = build(tmp_path, target).verdict()
    assert verdict.passed and verdict.error < 1e-4
    assert verdict.source_runtime.startswith("onnxruntime ") and verdict.artifact_runtime


@pytest.mark.parametrize("fault", ["divisor", "shift", "shape"])
@pytest.mark.parametrize(
    ("target", "precision"), [*((t, "fp32") for t in CORRUPTERS), ("mlpackage", "fp16")]
)
def test_a_corrupt_pool_is_named(target, precision, fault, tmp_path):
    artifact = build(tmp_path, target, precision=precision)
    CORRUPTERS[target](artifact.path, fault)
    verdict = artifact.verdict()
    assert (verdict.passed, verdict.layer) == (False, "second")


@pytest.mark.parametrize("target", CORRUPTERS)
def test_a_corrupt_single_pool_is_named(target, tmp_path):
    artifact = build(tmp_path, target, pool=1)
    assert artifact.verdict().passed
    if target == "onnx":
        model = onnx.load(artifact.path)
        model.graph.node[0].op_type = "LpPool"
        model.graph.node[0].attribute.pop(0)
        onnx.save(model, artifact.path)
    else:
        # The first pool's artifact has the same names, and another meaning.
        artifact.job = artifact.job._replace(
            requests=(artifact.request._replace(path=build(tmp_path, target, pool=0).path),)
        )
    verdict = artifact.verdict()
    assert (verdict.passed, verdict.layer) == (False, "second")


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_pool_of_the_wrong_kind_is_named(target, tmp_path):
    wrong = build(tmp_path, target, second="MaxPool")
    artifact = build(tmp_path, target)
    artifact.job = artifact.job._replace(requests=(wrong.request,))
    verdict = artifact.verdict()
    assert (verdict.passed, verdict.layer) == (False, "second")


def test_a_corrupt_weight_is_laid_at_its_layer(tmp_path):
    artifact = build(tmp_path, "onnx")
    model = onnx.load(artifact.path)
    first = model.graph.initializer[0]
    first.raw_data = first.raw_data[4:] + first.raw_data[:4]
    onnx.save(model, artifact.path)
    verdict = artifact.verdict()
    assert (verdict.passed, verdict.layer) == (False, "conv0")


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_file_that_does_not_load_fails_and_blames_no_layer(target, tmp_path):
    artifact = build(tmp_path, target)
    programs = {"mlpackage": "Data/com.apple.CoreML/model.mlmodel", "aimodel": "main.mlirb"}
    file = artifact.path / programs.get(target, "")
    file.write_bytes(file.read_bytes()[:100])
    verdict = artifact.verdict()
    assert (verdict.passed, verdict.error, verdict.layer) == (False, None, None)
    assert "didn't run" in verdict.detail
