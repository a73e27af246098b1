"""The budget for the error: what the build raises, judged in each target's runtime."""

import numpy as np
import pytest

from poolbuild.errors import ModelError
from tests.support.compiling import Artifact
from tests.support.onnx_nets import Net, run_onnxruntime
from tests.support.quantized_nets import (
    NETS,
    QUANTIZED_TARGETS,
    feeds_like,
    save_samples,
    three_layers,
    with_one_fragile_layer,
)
from tests.support.verdicts import samples, verdicts_of


def built(net, folder, target, precision, **options):
    files = save_samples(net, folder / "samples", 6)
    return Artifact(net.save(folder), target, precision=precision, files=files, **options)


def raised(artifact):
    precisions = artifact.made.contents["layer_precisions"]
    return {layer: own for layer, own in precisions.items() if own != artifact.made.precision}


def error_on(artifact, source, inputs):
    pairs = [[*artifact.run(x).values(), *run_onnxruntime(source, x).values()] for x in inputs]
    return max(np.abs(a - b).max() for a, b in pairs) / max(np.abs(b).max() for _, b in pairs)


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_only_the_fragile_layer_is_raised_and_unseen_inputs_agree(precision, tmp_path):
    net = with_one_fragile_layer()
    artifact = built(net, tmp_path, "tflite", precision, max_error=0.03)
    assert raised(artifact) == {"fragile": "fp16"}
    unseen = list(feeds_like(net, 20))[6:]
    assert error_on(artifact, tmp_path / "net.onnx", unseen) < 0.045


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("resnet", "int8-full"),
        *(
            pytest.param(name, precision, marks=pytest.mark.sweep)
            for name in NETS
            for precision in ("int4", "int8-full" if name != "resnet" else "int8-dynamic")
        ),
    ],
)
def test_half_the_plain_error_is_met_in_every_runtime(name, precision, tmp_path):
    net, artifacts = NETS[name](), []
    for target in QUANTIZED_TARGETS:
        plain = built(net, tmp_path, target, precision).made.contents["error"]["measured"]
        budget = max(plain / 2, 0.005)
        artifacts.append(built(net, tmp_path, target, precision, max_error=budget))
    for artifact, verdict in zip(artifacts, verdicts_of(artifacts), strict=True):
        assert verdict.passed, (artifact.target, artifact.made.contents["error"], verdict)
        assert verdict.tolerance == artifact.request.options.max_error


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_simulation_of_narrow_weights_is_what_litert_gives(precision, tmp_path):
    artifact = built(three_layers(), tmp_path, "tflite", precision, max_error=0.1)
    assert not raised(artifact)
    measured = artifact.made.contents["error"]["measured"]
    assert measured == pytest.approx(artifact.verdict().error, rel=0.02)


def test_samples_alone_hold_a_build_to_the_limit_of_its_precision(project):
    net = with_one_fragile_layer(peak=200)
    net.save(project.root / "models")
    save_samples(net, project.root / "models/samples")
    settings = 'targets = ["tflite"]\nprecision = "int8"\nsamples = "models/samples/*"\n'
    project.configure(settings)
    (model,) = project.build().models
    (entry,) = project.manifest("net")["artifacts"]
    assert any("more bits went to 'fragile'" in note for note in model.warnings)
    assert entry["error"]["measured"] < entry["error"]["budget"] == 0.25
    project.configure(settings + "max-error = 5")
    project.build()
    (entry,) = project.manifest("net")["artifacts"]
    assert entry["error"]["measured"] > 0.25 and entry["layer_precisions"]["fragile"] == "int8"


@pytest.mark.parametrize("choice", ["class", "best", "above"])
def test_the_scores_behind_a_choice_are_measured(choice, tmp_path):
    net = Net()
    x = net.MatMul(net.input((4, 64)), net.weights(64, 64), name="scores[0]")
    if choice == "class":
        net.ArgMax(x, axis=1)
    elif choice == "best":
        net.TopK(x, np.array([20]), outputs=2)
    else:
        net.GatherND(x, net.Transpose(net.NonZero(net.Greater(x, np.float32(0.1)))))
    assert raised(built(net, tmp_path, "onnx", "int8", max_error=0.03)) == {}
    assert raised(built(net, tmp_path, "onnx", "int8", max_error=0.002)) == {"scores[0]": "fp16"}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"max_error": 1e-7}, "set a max-error above that"),
        ({"max_error": 0.03, "layer_precision": (("fragile", "int8"),)}, "out of layer-precision"),
    ],
)
def test_a_budget_out_of_reach_fails_the_model(options, remedy, tmp_path):
    with pytest.raises(ModelError, match="with every layer raised") as caught:
        built(with_one_fragile_layer(), tmp_path, "tflite", "int8", **options)
    assert remedy in caught.value.remedy


def test_a_channel_that_the_samples_hardly_stir_is_not_clipped(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 16, 32, 32)), np.eye(16, dtype="f")[:, :, None, None])
    net.Conv(net.Relu(x), np.sign(net.weights(16, 16, 1, 1)))
    sizes = np.array([1] + [0.05] * 15, "f")[:, None, None]
    path, files = net.save(tmp_path), samples(tmp_path, *net.noise(6, 1, 16, 32, 32) * sizes)
    artifact = Artifact(path, "tflite", precision="int8-full", files=files, max_error=0.1)
    assert raised(artifact) == {}
    unseen = net.noise(1, 16, 32, 32).clip(-3, 3) * sizes[::-1]
    assert error_on(artifact, path, [{"x": unseen}]) < 0.15


def test_a_budget_needs_samples(tmp_path):
    with pytest.raises(ModelError, match="has no samples"):
        Artifact(three_layers().save(tmp_path), "tflite", precision="int8", max_error=0.1)
