"""The setting layer-precision, judged in each target's runtime."""

import pytest

from poolbuild.errors import UsageError
from poolbuild.project.settings import parse_table
from poolbuild.report.page.artifacts import artifact_card
from tests.support.compiling import Artifact
from tests.support.quantized_nets import QUANTIZED_TARGETS, save_samples, three_layers
from tests.support.verdicts import verdicts_of

BYTES = {"fp32": 4, "fp16": 2, "int8": 1, "int8-dynamic": 1, "int8-full": 1, "int4": 0.5}


@pytest.mark.parametrize(
    ("usual", "second", "third"),
    [
        ("int4", "int8", "fp16"),
        ("int8-full", "fp16", "int8"),
        ("int8", "int4", "fp32"),
        ("int4", "int8-full", "fp16"),
        ("fp32", "int8", "int4"),
    ],
)
def test_each_layer_has_its_own(usual, second, third, tmp_path):
    net = three_layers(256)
    options = {"precision": usual, "layer_precision": (("*d", third), ("sec*", second))}
    files = save_samples(net, tmp_path / "samples", 3) if "int8-full" in (usual, second) else {}
    artifacts = [Artifact(net.save(tmp_path), x, files=files, **options) for x in QUANTIZED_TARGETS]
    expected = {"first": usual, "second": second, "third": third}
    weights = 256 * 256 * sum(map(BYTES.get, expected.values()))
    for artifact, verdict in zip(artifacts, verdicts_of(artifacts), strict=True):
        assert verdict.passed, (artifact.target, verdict)
        assert artifact.made.contents["layer_precisions"] == expected, artifact.target
        assert 0 < sum(file.size for file in artifact.made.files) - weights < 25_000


def test_the_manifest_and_the_report_show_it_and_a_change_rebuilds(project):
    three_layers().save(project.root / "models")
    settings = 'targets = ["tflite", "mlmodel"]\nprecision = "int4"\nkeep-fp32 = "third"\n'
    for precision in ("fp16", "int8-dynamic"):
        project.configure(settings + f'layer-precision = {{ "*d" = "{precision}" }}')
        (model,) = project.build().models
        found = {x["target"]: x for x in project.manifest("net")["artifacts"]}
        expected = {"first": "int4", "second": precision, "third": "fp32"}
        assert found["tflite"]["layer_precisions"] == expected
    assert "this mlmodel can't have '*d' in int8-dynamic, and takes fp16 for it" in model.warnings
    assert "<b>int8-dynamic</b>" in str(artifact_card(found["tflite"]))


@pytest.mark.parametrize("target", ["tflite", "circle"])
def test_a_glob_that_matches_nothing_is_an_error(target, project):
    three_layers().save(project.root / "models")
    project.configure(f'targets = ["{target}"]\nlayer-precision = {{ secnd = "int8" }}')
    (model,) = project.build().models
    assert "layer-precision names 'secnd'" in model.error and "'second'" in model.error


@pytest.mark.parametrize(
    ("value", "cause"),
    [("int8", "a table such as"), ({"a": "int9"}, "unknown precision"), ({"a": {}}, "a table")],
)
def test_a_bad_value_is_an_error(value, cause):
    with pytest.raises(UsageError, match=cause):
        parse_table({"layer-precision": value}, "model")
