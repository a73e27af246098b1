"""The `samples` and `tolerance` settings, and `verify --gpu`, through the whole tool."""

import json
import sys

import jsonschema
import numpy as np
import pytest
from PIL import Image

import poolbuild
from poolbuild.jobs import VerifyJob
from tests.support.workspace import INVOKE, REPOSITORY

SAMPLES = 'samples = "samples/*.npz"\n'
BOTH = 'targets = ["mlpackage", "onnx"]\n'


def add_sample(project, name, scale=1.0):
    path = project.write(f"samples/{name}.npz", b"")
    np.savez(path, data=np.random.default_rng(0).standard_normal((1, 4, 12, 12)) * scale)


@pytest.fixture
def project(project):
    project.add_onnx("net")
    add_sample(project, "a")
    return project


def converted(project):
    return [request.target for request in project.executor.requests]


def samples_sent(project):
    roles = (role for job in project.executor.single_jobs for role in job.source.files)
    return [role for role in roles if role.startswith("sample:")]


def test_a_sample_rebuilds_only_what_it_shapes(project):
    project.configure(BOTH + SAMPLES)
    project.build()
    before = project.outputs()
    add_sample(project, "a", 2e4)
    [model] = project.build(explain=True).models
    assert (converted(project), model.reason) == (["mlpackage"], "samples/a.npz changed")
    assert any("stay" in warning and "'conv1'" in warning for warning in model.warnings)
    changed = {
        path.split("/")[0] for path, data in project.outputs().items() if data != before[path]
    }
    assert changed == {"net.mlpackage", "net.manifest.json"}
    add_sample(project, "B")
    assert project.build().models[0].reason == "samples/B.npz is new"
    assert samples_sent(project) == ["sample:samples/B.npz", "sample:samples/a.npz"]
    schema = json.loads((REPOSITORY / "poolbuild/manifest.schema.json").read_text())
    jsonschema.validate(manifest := project.manifest("net"), schema)
    assert manifest["settings"] == {"samples": ["samples/*.npz"]}
    assert [file.get("is_sample") for file in manifest["source"]["files"]] == [None, True, True]
    (project.root / "samples/B.npz").unlink()
    assert project.build().models[0].status == "restored"


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ('targets = ["tflite", "mlmodel", "onnx"]\nprecision = "fp16"\n', {}),
        ('precision = "fp32"\n', {}),
        ("", {"pools_only": True}),
    ],
)
def test_elsewhere_a_sample_changes_nothing(settings, flags, project):
    project.configure(settings + SAMPLES)
    assert project.build(**flags).ok and converted(project) and samples_sent(project) == []
    assert len(project.manifest("net")["source"]["files"]) == 1
    add_sample(project, "a", 2e4)
    assert project.build(**flags).models[0].status == "fresh"


def test_a_target_that_a_flag_added_follows_the_samples_and_stays_out_of_the_lock(project):
    project.configure('targets = ["onnx"]\ntolerance = 0.5\n' + SAMPLES)
    project.build(targets=("mlpackage",))
    poolbuild.check_models(root=project.root, update=True)
    entry = json.loads((project.root / "poolbuild.lock").read_text())["models"]["net"]
    assert (list(entry["sources"]), entry["settings"]) == (["models/net.onnx"], {})
    add_sample(project, "a", 2e4)
    assert poolbuild.check_models(root=project.root).ok
    assert not (project.output / "net.mlpackage").exists()
    assert project.build().models[0].status == "fresh"


def test_the_lock_holds_the_samples_that_shape_an_artifact(project):
    project.configure(SAMPLES)
    poolbuild.check_models(root=project.root, update=True)
    add_sample(project, "a", 2)
    [model] = poolbuild.check_models(root=project.root).models
    assert (model.status, model.changes) == ("failed", ("samples/a.npz changed",))


@pytest.mark.parametrize(("target", "is_listed"), [("mlpackage", True), ("mnn", False)])
def test_so_does_a_depfile(target, is_listed, project):
    flags = ["--set", "samples=samples/*.npz", "--set", "tolerance=0.5", "--depfile", "net.d"]
    project.poolbuild("convert", "models/net.onnx", "-o", f"net.{target}", *flags)
    assert ("samples/a.npz" in (project.root / "net.d").read_text()) == is_listed


@pytest.mark.parametrize(
    ("pattern", "words"), [("*.npz", "only ** crosses folders"), ("samples", "write samples/*")]
)
def test_a_glob_that_matches_nothing_is_an_error(pattern, words, project):
    project.configure(f'targets = ["onnx"]\nsamples = ["**/a.npz", "{pattern}"]')
    [model] = project.build().models
    assert f"samples: {pattern!r} matches no file" in model.error and words in model.error


def test_samples_drive_verification_and_its_cache(project):
    def verified():
        [model] = project.build(verify=True).models
        return model.error or [(each.detail, each.cached) for each in model.verifications]

    project.configure('targets = ["onnx"]\n' + SAMPLES)
    add_sample(project, "b", 2)
    assert verified() == [("on 2 samples", False)]
    assert verified() == [("on 2 samples", True)]
    add_sample(project, "b", 3)
    assert verified() == [("on 2 samples", False)]
    project.write("samples/b.npz", "not arrays")
    assert verified().startswith("samples/b.npz: it is not an .npz")
    add_sample(project, "a", 0)
    add_sample(project, "b", 0)
    assert verified().startswith("models/net.onnx: build/net.onnx can't be verified: ")


def test_pictures_serve_the_build_and_verification(project):
    project.add_onnx("net", channels=3)
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    for name in ("a.png", "b.jpg"):
        Image.fromarray(pixels).save(project.write(f"pictures/{name}", b""))
    project.configure('samples = "pictures/*"\nimage-inputs.data = { std = 255 }')
    [verification] = project.build(verify=True).models[0].verifications
    assert (verification.passed, verification.detail) == (True, "on 2 samples")


def test_a_tolerance_replaces_the_default_and_converts_nothing(project):
    def verified(tolerance):
        project.configure(f"[models.net]\ntolerance = {tolerance}")
        [model] = project.build(verify=True).models
        assert model.artifacts[0].status == "fresh"
        assert all(isinstance(job, VerifyJob) for job in project.executor.jobs)
        assert project.manifest("net")["settings"] == {"tolerance": tolerance}
        return model.verifications[0]

    [default] = project.build(verify=True).models[0].verifications
    strict, loose = verified(default.error / 2), verified(default.error * 2)
    assert (strict.passed, strict.tolerance) == (False, default.error / 2)
    assert (loose.passed, loose.cached) == (True, False)


@pytest.mark.parametrize("value", ['"small"', "-1", "true", "nan", "inf"])
def test_a_tolerance_is_a_number(value, project):
    project.configure(f"tolerance = {value}")
    with pytest.raises(poolbuild.UsageError, match="tolerance: expected a number"):
        project.build()


@pytest.mark.skipif(sys.platform != "linux", reason="it hides the Vulkan driver")
def test_without_a_driver_verifying_on_the_gpu_fails_with_the_remedy(project):
    project.configure('targets = ["tflite", "onnx"]')
    project.poolbuild("init")
    assert project.build(verify=True).ok
    no_driver = {"VK_ICD_FILENAMES": "none.json", "VK_DRIVER_FILES": "none.json"}
    ran = project.run(*INVOKE, "verify-models", "--gpu", "--json", env=no_driver, status=1)
    found = {each["target"]: each for each in json.loads(ran.stdout)["models"][0]["verifications"]}
    assert not found["tflite"]["passed"] and "install a Vulkan driver" in found["tflite"]["detail"]
    assert found["onnx"]["passed"] and "not run on an accelerator" in found["onnx"]["detail"]


@pytest.mark.parametrize(
    "litter",
    ["Thumbs.db", "deep/thumbs.db", "desktop.ini", "__MACOSX/a.npz", "a.npz:Zone.Identifier"],
)
def test_what_a_file_browser_leaves_is_no_sample(project, litter):
    project.configure('samples = "samples/**"\n')
    assert project.build().ok
    project.write(f"samples/{litter}", b"\xd0\xcf\x11\xe0")
    [model] = project.build(verify=True).models
    assert (model.error, model.status) == (None, "fresh")


@pytest.mark.parametrize("use", ["calibration", "verification", "--inputs"])
def test_scaled_floats_are_not_taken_for_pixels(project, use):
    project.add_onnx("net", channels=3)
    path = project.root / "samples/a.npz"
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 12, 12))
    project.configure(
        'targets = ["tflite"]\nimage-inputs = { data = { mean = 127.5, std = 127.5 } }\n'
        + SAMPLES * (use != "--inputs")
        + 'precision = "int8-full"\n' * (use == "calibration")
    )
    request = {"verify": use != "calibration", "inputs": str(path) if use == "--inputs" else None}
    np.savez(path, data=pixels / 127.5 - 1)
    [model] = project.build(**request).models
    assert not model.ok and "samples/a.npz: 'data' holds floats from -1 to 1" in model.error
    np.savez(path, data=pixels)
    assert project.build(**request).ok
