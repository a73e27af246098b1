"""Errors fit a screen, and nothing is said twice."""

from poolbuild import ModelError
from tests.support.workspace import caffe_net

SCREEN_LINES, SCREEN_CHARACTERS = 24, 24 * 80


def fits_a_screen(text):
    return len(text.splitlines()) <= SCREEN_LINES and len(text) <= SCREEN_CHARACTERS


def test_a_long_error_keeps_its_opening_and_its_remedy():
    for cause in (
        "\n".join(f"line {n}" for n in range(500)),
        "line " * 5000,
        "line\n" + "x" * 9000,
    ):
        shown = str(ModelError(cause, "do this", file="net.onnx"))
        assert fits_a_screen(shown)
        assert shown.startswith("net.onnx: line") and shown.endswith("\n  do this")


def test_a_model_with_many_unknown_layers_fails_within_a_screen(project):
    layers = (
        f'layer {{ name: "l{n}" type: "Custom{n}" bottom: "out1" top: "t{n}" }}' for n in range(200)
    )
    project.write("models/net.prototxt", caffe_net() + "\n".join(layers))
    assert fits_a_screen(project.poolbuild("build", status=1).stderr)


def test_the_terminal_counts_the_differences_that_json_lists(project):
    project.add_caffe("net", *[2] * 60)
    project.poolbuild("check", "--update")
    project.add_caffe("net", *[3] * 60)
    shown = project.poolbuild("check", status=1).stderr
    assert fits_a_screen(shown) and " more\n" in shown and "check --update" in shown
    assert len(project.json("check", status=1)["models"][0]["changes"]) == 62


def test_a_note_that_many_models_share_is_printed_once(project):
    project.configure('layout = "nhwc"')
    for index in range(5):
        project.add_caffe(f"net{index}", index + 2)
    [line] = project.poolbuild("build", "--jobs", "1").stderr.splitlines()
    assert " and 2 more: mlpackage has no place for the setting layout" in line
    assert [len(model["warnings"]) for model in project.json("build")["models"]] == [1] * 5


def test_a_cached_verdict_repeats_no_warning_but_that_of_an_edit(project):
    project.configure('layout = "nhwc"')
    project.add_caffe("net")
    assert "no place for the setting" in project.poolbuild("verify").stderr
    assert project.poolbuild("verify").stderr == ""
    with open(project.output / "net.mlpackage/Manifest.json", "a") as file:
        file.write("\n")
    for _ in range(2):
        assert "was modified since it was built" in project.poolbuild("verify").stderr


def test_an_update_says_whether_it_wrote_the_lock(project):
    project.add_caffe("net")
    for words in ("wrote poolbuild.lock\n", "poolbuild.lock is up to date\n"):
        assert project.poolbuild("check", "--update").stdout.endswith(words)


def test_inspect_takes_the_name_of_a_model_or_a_variant(project):
    project.add_caffe("faces/det")
    project.configure('[models."faces/det".variants.big]\ninput-shapes.data = [1, 2, 32, 32]')
    by_name = project.json("inspect", "faces/det", cwd=project.root / "models/faces")
    assert by_name == project.json("inspect", "models/faces/det.prototxt")
    variant = project.json("inspect", "faces/det-big")
    assert (variant["model"], variant["inputs"][0]["shape"]) == ("faces/det-big", [1, 2, 32, 32])
    assert "did you mean 'faces/det'" in project.poolbuild("inspect", "face/det", status=2).stderr
