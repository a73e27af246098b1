"""A key holds only what shapes an artifact's bytes, and a build still says all that it would."""

import pytest

from poolbuild import convert_model
from poolbuild.targets import GENERAL_TARGETS, TARGETS
from tests.support.compiling import WRITABLE_TARGETS
from tests.support.workspace import statuses

ALL = f"targets = {WRITABLE_TARGETS}\n"
CORE_ML = {"mlpackage", "mlmodel"}
HOLD_LABELS = {*CORE_ML, "aimodel", "tflite"}
HALF_BY_DEFAULT = {"mlpackage", "aimodel"}
LABELS = 'labels = "models/labels.txt"\n'
# The model's output is [1, 4, 5, 5].
CLASSES = "".join(f"class {index}\n" for index in range(100))


def converted(project):
    return {request.target for request in project.executor.requests}


@pytest.mark.parametrize(
    ("setting", "targets"),
    [
        ('deployment-target = "iOS17"', CORE_ML),
        (LABELS, HOLD_LABELS),
        ('metadata = { author = "Ada" }', {*HOLD_LABELS, "onnx"}),
        ('layout = "nhwc"', {"aimodel", "tflite", "circle", "mnn"}),
        ('precision = "fp32"', HALF_BY_DEFAULT),
        ('precision = "fp16"', {"mlmodel", "mnn", "onnx", "tflite"}),
        ('precision = "int8"', set(GENERAL_TARGETS) - {"circle"}),
        ('keep-fp32 = ["conv1"]', HALF_BY_DEFAULT | {"mnn", "tflite"}),
        ('accelerator = "optional"', set()),
        ('integer-ports = "int32"', set(GENERAL_TARGETS)),
        ("state = {}", set()),
        ('average-divisor = "padded"', set()),
        ('rename = { data = "image" }', set(GENERAL_TARGETS)),
        ('outputs = ["features"]', set(GENERAL_TARGETS)),
    ],
)
def test_a_setting_converts_only_the_targets_that_use_it(project, setting, targets):
    project.add_onnx("net")
    project.write("models/labels.txt", CLASSES)
    project.configure(ALL)
    project.build()
    project.configure(ALL + setting)
    result = project.build()
    assert result.ok and converted(project) == targets & set(WRITABLE_TARGETS)
    assert len(project.executor.jobs) == bool(targets)
    assert project.outputs() == project.clean_build()
    assert set(result.models[0].warnings) == set(project.build(force=True).models[0].warnings)


def test_the_note_on_an_unused_setting_comes_and_goes_with_it(project):
    source = project.add_onnx("net")
    note = "tflite has no place for the setting deployment-target, and is built without it"
    for setting, notes in [("", ()), ('deployment-target = "iOS17"', (note,)), ("", ())]:
        project.configure(f'targets = ["tflite"]\n{setting}')
        assert project.build().models[0].warnings == notes
        assert project.build().models[0].warnings == notes
    result = convert_model(source, project.root / "a.tflite", settings={"deployment-target": 17})
    assert (result.status, result.warnings) == ("restored", (note,))


def test_a_note_on_labels_reaches_no_other_targets_cache_entry(project):
    project.add_onnx("net")
    project.write("models/labels.txt", "same\n" * 100)
    project.configure(f'targets = ["mlmodel", "mnn"]\n{LABELS}')
    assert "labels repeat" in str(project.build().models[0].warnings)
    project.configure('targets = ["mnn"]')
    assert project.build().models[0].warnings == ()


@pytest.mark.parametrize(
    ("setting", "labels", "message"),
    [
        (LABELS, "cat\ndog\n", "there are 2 labels, and output 'out' has 100 classes"),
        (LABELS, "cat\n\ndog\n", "labels.txt:2: the line is blank"),
        ('keep-fp32 = ["conv"]', "", "keep-fp32 names 'conv', which is no layer"),
    ],
)
def test_a_mistake_in_an_unused_setting_fails_with_or_without_the_cache(
    project, setting, labels, message
):
    project.add_onnx("net")
    project.configure('targets = ["circle"]')
    project.build()
    before = project.outputs()
    project.write("models/labels.txt", labels)
    project.configure(f'targets = ["circle"]\n{setting}')
    cached = project.build().models[0].error
    assert message in cached and not project.executor.jobs
    assert project.build(force=True).models[0].error == cached
    assert project.outputs() == before


def test_editing_labels_converts_only_the_targets_that_hold_them(project):
    project.add_onnx("net")
    project.write("models/labels.txt", CLASSES)
    project.configure(ALL + LABELS)
    project.build()
    project.write("models/labels.txt", CLASSES.upper())
    assert statuses(project.build()) == {"net": "built"}
    assert converted(project) == HOLD_LABELS & set(WRITABLE_TARGETS)
    assert project.outputs() == project.clean_build()


def test_a_package_holds_the_files_that_its_target_lists(project):
    project.add_onnx("net")
    project.build()
    held = [path.removeprefix("net.mlpackage/") for path in project.outputs() if "/" in path]
    assert held == list(TARGETS["mlpackage"].package_files)
