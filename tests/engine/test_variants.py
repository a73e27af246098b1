"""`for.TARGET` and `variants.NAME`, through the build, the manifest, the lock and the commands."""

import json

import numpy as np
import pytest

from poolbuild import UsageError, check_models, inspect_model, watch_models
from poolbuild.compiler import shared_work
from tests.support.workspace import statuses

SETTINGS = """
targets = ["mlpackage", "tflite"]
[models.net]
sizes = { side = "8..32" }
[models.net.for.tflite]
precision = "int8"
sizes = { side = 16 }
[models.net.variants.small]
precision = "int4"
targets = ["tflite"]
"""


@pytest.fixture
def project(project):
    project.add_onnx("net", channels=32, size="side")
    project.configure(SETTINGS)
    return project


def entries(project, name):
    return {each["target"]: each for each in project.manifest(name)["artifacts"]}


def test_the_manifest_describes_the_model_and_each_entry_what_differs(project):
    assert statuses(project.build(verify=True)) == {"net": "built", "net-small": "built"}
    assert project.manifest("net")["inputs"][0]["shape"][2] == "8..32"
    assert set(project.manifest("net")["pools"][0]["lowering"]) == {"mlpackage", "tflite"}
    own, small = entries(project, "net"), entries(project, "net-small")
    assert (own["mlpackage"]["precision"], own["mlpackage"]["settings"]) == ("fp16", {})
    assert own["tflite"]["settings"] == {"precision": "int8", "sizes": {"side": 16}}
    assert small["tflite"]["settings"] == {"sizes": {"side": 16}} and len(small) == 1
    assert (small["tflite"]["path"], small["tflite"]["precision"]) == (
        "build/net-small.tflite",
        "int4",
    )


def test_a_source_is_read_once_for_all_that_read_it_alike(project, monkeypatch):
    reads, read = [], shared_work.read_source
    monkeypatch.setattr(shared_work, "read_source", lambda *given: reads.append(1) or read(*given))
    project.configure(SETTINGS.replace("sizes = { side = 16 }", ""))
    assert project.build().ok
    assert (len(reads), len(project.executor.jobs), len(project.executor.requests)) == (1, 1, 3)


@pytest.mark.parametrize(
    ("old", "new", "rebuilt", "reason"),
    [
        (
            '"int8"',
            '"fp16"',
            ["build/net.tflite"],
            'setting for.tflite.precision: "int8" -> "fp16"',
        ),
        ('"8..32"', '"8..64"', ["build/net.mlpackage"], "setting sizes"),
        ("= 16", "= 20", ["build/net.tflite", "build/net-small.tflite"], "for.tflite.sizes"),
        ('"int4"', '"fp32"', ["build/net-small.tflite"], "up to date"),
    ],
)
def test_a_setting_rebuilds_only_what_it_is_for(old, new, rebuilt, reason, project):
    project.build()
    project.configure(SETTINGS.replace(old, new))
    models = project.build().models
    assert [x.path for model in models for x in model.artifacts if x.status != "fresh"] == rebuilt
    assert reason in models[0].reason and len(project.executor.requests) == len(rebuilt)
    assert project.outputs() == project.clean_build()
    assert set(statuses(project.build()).values()) == {"fresh"}


def test_the_narrower_table_wins(project):
    project.configure(
        """
        targets = ["mnn", "tflite", "onnx"]
        for.mnn.precision = "fp16"
        for.tflite.precision = "fp16"
        [models."n*"]
        sizes = { side = 8 }
        precision = "int8"
        name = "shipped"
        for.tflite.precision = "int8-dynamic"
        variants.a = { precision = "int4", for.onnx.precision = "fp32" }
        variants.b = {}
        [models.net-b]
        targets = ["onnx"]
        """
    )
    assert project.build().warnings == ()
    found = {
        name: [each["precision"] for each in entries(project, name).values()]
        for name in ("shipped", "shipped-a", "shipped-b")
    }
    assert found == {
        "shipped": ["fp16", "int8", "int8-dynamic"],
        "shipped-a": ["int4", "fp32", "int4"],
        "shipped-b": ["int8"],
    }


def test_sizes_may_be_given_for_each_target_alone(project):
    project.configure(
        'targets = ["mnn", "tflite"]\nfor.mnn.sizes.side = 8\nfor.tflite.sizes.side = 9'
    )
    assert project.build(verify=True).ok and project.build(pools_only=True, verify=True).ok
    assert project.manifest("net")["inputs"][0]["shape"] == [1, 32, 8, 8]
    assert inspect_model(project.root / "models/net.onnx", root=project.root)["lacks"]["mnn"] == []


def test_a_target_may_have_other_outputs_and_files(project):
    project.write("models/labels.txt", "no use")
    project.configure(SETTINGS.replace('precision = "int8"', 'outputs = ["features"]'))
    assert project.build(verify=True).ok
    assert list(entries(project, "net")["tflite"]["outputs"]) == ["features"]
    assert list(project.manifest("net")["pools"][0]["lowering"]) == ["mlpackage"]


def test_a_fault_in_one_targets_settings_keeps_its_artifact_and_stops_no_other(project):
    project.build()
    before = project.outputs()
    project.add_onnx("net", 1, channels=32, size="side")
    project.configure(SETTINGS.replace("side = 16", "sid = 16"))
    result = project.build()
    assert not any(model.ok for model in result.models) and "sid" in result.models[0].error
    changed = {name.split("/")[0] for name, x in project.outputs().items() if x != before[name]}
    assert (
        changed == {"net.mlpackage", "net.manifest.json"}
        and project.outputs().keys() == before.keys()
    )


def test_a_variant_goes_with_its_table_and_stays_while_its_source_is_broken(project):
    project.build()
    sound = (source := project.root / "models/net.onnx").read_bytes()
    source.unlink()
    source.symlink_to("nowhere")
    assert statuses(project.build()) == {"net": "failed", "net-small": "failed"}
    assert "net-small.tflite" in project.outputs()
    source.unlink()
    source.write_bytes(sound)
    project.configure(SETTINGS.partition("[models.net.variants")[0])
    assert project.build().removed == ("net-small",)
    assert project.outputs() == project.clean_build()


def test_a_variant_may_not_take_another_models_name(project):
    project.add_onnx("net-small")
    result = project.build()
    assert statuses(result) == {"net": "built", "net-small": "failed"}
    assert "a variant of models/net.onnx" in result.models[1].error


def test_choosing_and_sharding(project):
    project.add_onnx("other")
    assert list(statuses(project.build(models=("net-small",)))) == ["net-small"]
    assert list(statuses(project.build(models=("models/net.onnx",)))) == ["net", "net-small"]
    assert list(statuses(project.build(shard=(1, 2)))) == ["net", "net-small"]
    assert list(statuses(project.build(shard=(2, 2)))) == ["other"]


def test_the_lock_holds_what_shapes_each_target(project):
    np.savez(project.root / "sample.npz", data=np.ones((1, 32, 16, 16)))
    calibrated = SETTINGS.replace('"int8"', '"int8-full"\nsamples = "sample.npz"\ntolerance = 1')
    project.configure(calibrated + '[for.mnn]\nprecision = "fp16"')
    assert check_models(root=project.root, update=True).ok
    locked = json.loads((project.root / "poolbuild.lock").read_text())["models"]
    assert list(locked["net"]["sources"]) == ["models/net.onnx", "sample.npz"]
    assert list(locked["net-small"]["sources"]) == ["models/net.onnx", "sample.npz"]
    assert list(locked["net"]["settings"]) == [
        "sizes",
        *(f"for.tflite.{key}" for key in ("precision", "samples", "sizes")),
    ]
    assert project.build(targets=("mnn",)).ok and check_models(root=project.root).ok
    project.configure(SETTINGS)
    assert "for.tflite.precision" in check_models(root=project.root).models[0].error


def test_watching_follows_a_targets_samples(project):
    (project.root / "samples").mkdir()
    np.savez(project.root / "samples/a.npz", data=np.ones((1, 32, 16, 16)))
    project.configure(SETTINGS.replace('"int8"', '"int8-full"\nsamples = "samples/*"'))
    builds = watch_models(root=project.root)
    assert next(builds).ok
    np.savez(project.root / "samples/b.npz", data=np.full((1, 32, 16, 16), 9))
    assert next(builds).models[0].reason == "samples/b.npz is new"
    (project.output / "net-small.manifest.json").unlink()
    assert statuses(next(builds)) == {"net": "fresh", "net-small": "restored"}
    builds.close()


def test_convert_and_report(project):
    flags = ["--size=side=16", "--set=for.tflite.precision=int8", "--set=for.mnn.precision=fp16"]
    project.poolbuild("convert", "models/net.onnx", "-o", "one.tflite", *flags)
    project.poolbuild("report")
    assert (project.root / "one.tflite").read_bytes() == project.outputs()["net.tflite"]
    assert b"build/net-small.tflite" in project.outputs()["report.html"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('for.tflit.precision = "int8"', "did you mean 'tflite'"),
        ('for.tflite.precison = "int8"', "for.tflite: unknown setting 'precison'"),
        ('for.tflite.precision = "int9"', "for.tflite.precision: unknown precision"),
        ('for.tflite.targets = ["mnn"]', "can't be set per target"),
        ('for.precision = "int8"', "a table for each target"),
        ('[models.net.tflite]\nprecision = "int8"', "a table named for.tflite"),
        ("[models.net.variants.a.variants.b]", "can't be set per variant"),
        ('[models.net.variants."a/b"]', "a short file name"),
        ('[models.net]\nvariants = ["small"]', "a table for each variant"),
    ],
)
def test_mistakes_are_named(settings, words, project):
    project.configure(settings)
    with pytest.raises(UsageError, match=words):
        project.build()
