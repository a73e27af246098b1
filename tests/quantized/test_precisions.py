"""The precisions that quantise a float model, judged in each target's runtime."""

import numpy as np
import pytest

from poolbuild.jobs import ArtifactOptions
from poolbuild.targets import TARGETS
from tests.support.compiling import Artifact, assert_outputs_close
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import (
    NETS,
    QUANTIZED_TARGETS,
    encoder,
    feeds_like,
    resnet,
    save_samples,
    tflite_ops,
    with_one_fragile_layer,
)
from tests.support.verdicts import verdicts_of


def built(net, folder, target, precision, **options):
    files = save_samples(net, folder / "samples", 3)
    return Artifact(net.save(folder), target, precision=precision, files=files, **options)


def size_of(artifact):
    return sum(file.size for file in artifact.made.files)


@pytest.mark.parametrize("precision", ["int4", "int8-dynamic", "int8-full"])
@pytest.mark.parametrize("name", NETS)
def test_every_target_verifies(name, precision, tmp_path):
    artifacts = [built(NETS[name](), tmp_path, target, precision) for target in QUANTIZED_TARGETS]
    for artifact, verdict in zip(artifacts, verdicts_of(artifacts), strict=True):
        assert verdict.passed, (artifact.target, verdict)
        assert (0.98 if precision == "int4" else 0.999) < verdict.cosine < 1


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "unet"])
def test_int8_full_has_floats_only_at_its_ports(name, tmp_path):
    ops = tflite_ops(built(NETS[name](), tmp_path, "tflite", "int8-full").path)
    floats = sorted(op for op, *types in ops.elements() if "float" in str(types))
    assert floats == ["DEQUANTIZE", "QUANTIZE"]


@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
def test_tables_and_matrices_shrink(target, tmp_path):
    net = Net()
    x = net.Gather(net.noise(600, 256), net.input((1, 4), value=np.arange(4)[None]))
    net.MatMul(net.Relu(net.MatMul(x, net.weights(256, 1024))), net.weights(1024, 256))
    fp32, int8, int4 = (
        size_of(Artifact(net.save(tmp_path), target, precision=precision))
        for precision in ("fp32", "int8", "int4")
    )
    assert int8 < 0.27 * fp32 and int4 < 0.19 * fp32


@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
@pytest.mark.parametrize("precision", ["int8-dynamic", "int8-full", "int4"])
def test_flexible_sizes(target, precision, tmp_path):
    net = encoder(declared=(1, "seq"))
    artifact = built(net, tmp_path, target, precision, sizes={"seq": "1..20"})
    feeds = {"ids": np.arange(17)[None]}
    expected = run_onnxruntime(tmp_path / "net.onnx", feeds)
    assert_outputs_close(artifact.run(feeds), expected, 0.25 if precision == "int4" else 0.1)


@pytest.mark.parametrize(
    ("target", "options", "nearest"),
    [
        ("mlpackage", {"precision": "int8-dynamic"}, "int8"),
        ("mlpackage", {"precision": "int4", "deployment_target": "iOS17"}, "int8"),
        ("mlpackage", {"precision": "int8-full", "deployment_target": "iOS16"}, "int8"),
        ("mlmodel", {"precision": "int4"}, "fp16"),
        ("circle", {"precision": "int8-full"}, "fp32"),
    ],
)
def test_a_target_takes_the_nearest_precision_and_says_so(target, options, nearest, project):
    assert TARGETS[target].precision(ArtifactOptions(**options)) == nearest
    project.add_onnx("net", channels=32)
    lines = [f'{key.replace("_", "-")} = "{value}"' for key, value in options.items()]
    project.configure("\n".join([f'targets = ["{target}"]', *lines]))
    (model,) = project.build().models
    assert project.manifest("net")["artifacts"][0]["precision"] == nearest
    assert any(nearest in note and options["precision"] in note for note in model.warnings)


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic", "int8-full"])
def test_verify_names_the_costliest_layer_and_its_line_helps(precision, tmp_path):
    net = with_one_fragile_layer()
    before = built(net, tmp_path, "tflite", precision).verdict()
    assert before.costliest_layers[0] == "fragile"
    assert 'keep-fp32 = ["fragile", ' in before.detail and f"{before.cosine:.5f}" in before.detail
    after = built(net, tmp_path, "tflite", precision, keep_fp32=("fragile",)).verdict()
    assert after.passed and 1 - after.cosine < (1 - before.cosine) / 10
    assert "fragile" not in after.costliest_layers and '= ["fragile", ' in after.detail


def test_the_figures_are_those_of_the_samples(tmp_path):
    net = with_one_fragile_layer()
    artifact = built(net, tmp_path, "tflite", "int8")
    pairs = [
        [*artifact.run(x).values(), *run_onnxruntime(tmp_path / "net.onnx", x).values()]
        for x in feeds_like(net, 3)
    ]
    same = np.mean([a.argmax(1) == b.argmax(1) for a, b in pairs])
    cosine = np.mean([np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])
    verdict = artifact.verdict()
    assert 0 < same < 1 and verdict.top_class_agreement == pytest.approx(same)
    assert verdict.cosine == pytest.approx(cosine, abs=1e-5)


@pytest.mark.parametrize("target", QUANTIZED_TARGETS)
@pytest.mark.parametrize("precision", ["int8-dynamic", "int8-full", "int4"])
def test_rounding_excuses_no_wrong_layer(target, precision, tmp_path):
    sound, faulty = resnet(), resnet()
    (second,) = (node for node in faulty.nodes if node.name == "second")
    second.attribute[0].ints[:] = [2, 1, 0, 1]
    (tmp_path / "faulty").mkdir()
    wrong = built(faulty, tmp_path / "faulty", target, precision)
    (verdict,) = verdicts_of([built(sound, tmp_path, target, precision)], [wrong.path])
    assert not verdict.passed
