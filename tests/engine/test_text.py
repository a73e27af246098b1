"""Text and file names as other machines save them are read exactly, or refused."""

import json
import shutil
import unicodedata

import pytest

from poolbuild import UsageError, clean_models
from poolbuild.engine.inputs import digests
from tests.engine.exporting import FOLDER_EXPORT, fill_hub, runs
from tests.support.mmdnn_nets import data_input, node
from tests.support.workspace import REPOSITORY, caffe_net, files_under, statuses

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
LABELS = "cat\r\ncrème brûlée\r\n"


@pytest.fixture
def classifier(project):
    project.add_caffe("net", size=2)
    project.configure('labels = "labels.txt"')
    return project


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_labels_keep_their_accents(classifier, encoding):
    classifier.write("labels.txt", LABELS.encode(encoding))
    assert classifier.build().ok
    # Each follows its length in bytes.
    model = classifier.outputs()["net.mlpackage/Data/com.apple.CoreML/model.mlmodel"]
    assert b"\x03cat" in model and "\x0fcrème brûlée".encode() in model


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_labels_that_do_not_decode_are_refused(classifier, encoding):
    classifier.write("labels.txt", LABELS.encode(encoding))
    error = classifier.build().models[0].error
    assert error.startswith("labels.txt:2: ") and error.endswith("save the file as UTF-8")


def test_a_prototxt_may_hold_stray_bytes_only_in_a_comment(project):
    project.write("models/net.prototxt", f"# Modèle\n{caffe_net()}".encode("cp1252"))
    assert project.build().ok
    project.write("models/net.prototxt", caffe_net(names=("réduit",)).encode("cp1252"))
    error = project.build().models[0].error
    assert error.startswith("models/net.prototxt:3: ") and error.endswith("as UTF-8")


def test_settings_may_hold_stray_bytes_only_in_a_comment(project):
    project.add_caffe("net")
    project.write("poolbuild.toml", "# Société\n".encode("cp1252"))
    assert project.build().ok
    project.write("poolbuild.toml", '# Société\nmetadata.author = "Société"'.encode("cp1252"))
    with pytest.raises(UsageError, match=r"(?s)^poolbuild.toml:2: .*as UTF-8"):
        project.build()


@pytest.fixture
def mmdnn(project):
    for file in (REPOSITORY / "models/mmdnn").iterdir():
        shutil.copy(file, project.root / "models")
    assert project.build().ok
    return project.root / "models/separable.json"


@pytest.mark.parametrize("has_ledger", [True, False])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: f"<<<<<<< HEAD\n{text}=======\n>>>>>>> theirs\n",
        lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1),
        lambda text: '{"message": "Not Found"}',
        lambda text: "<!doctype html><title>Sign in</title>",
    ],
)
def test_what_was_a_model_and_no_longer_reads_is_a_failure(project, mmdnn, spoil, has_ledger):
    before = project.outputs()
    mmdnn.write_text(spoil(mmdnn.read_text()))
    if not has_ledger:
        shutil.rmtree(project.output / ".poolbuild")
    for _ in range(2):
        [model] = project.build().models
        assert model.status == "failed" and model.error.startswith("models/separable.json")
        assert project.outputs() == before
    project.configure('exclude = ["separable"]')
    assert project.build().removed == ("separable",)


def test_a_conflict_fails_in_a_new_checkout_too(project, mmdnn):
    clean_models(root=project.root)
    mmdnn.write_text(f"<<<<<<< HEAD\n{mmdnn.read_text()}")
    assert project.build().models[0].error.startswith("models/separable.json:1: ")


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_however_they_are_composed(project, on_disk, typed):
    stored, name = (unicodedata.normalize(form, "café") for form in (on_disk, typed))
    project.add_caffe(stored, size=2)
    project.add_caffe(f"{stored}-old")
    project.write(f"{stored}.txt", LABELS)
    project.configure(f'exclude = ["{name}-*"]\n[models."{name}"]\nlabels = "{name}.txt"')
    result = project.build(models=(name,))
    assert (statuses(result), result.warnings) == ({stored: "built"}, ())
    assert project.manifest(stored)["settings"] == {"labels": f"{name}.txt"}
    assert list(statuses(project.build())) == [stored]


def test_an_ascii_locale_builds_the_same_bytes_under_the_same_names(project):
    project.add_onnx("été/thé", external="données.bin")
    project.add_caffe("café", names=("réduit",), size=2)
    project.write("models/étiquettes.txt", LABELS)
    project.configure('[models."café"]\nname = "Crème"\nlabels = "models/étiquettes.txt"')

    def run(*arguments):
        return project.json(*arguments, env=ASCII_LOCALE)

    assert [model["status"] for model in run("build")["models"]] == ["built", "built"]
    assert project.outputs() == project.clean_build()
    assert set(statuses(project.build()).values()) == {"fresh"}
    assert run("verify", "café")["models"][0]["verifications"][0]["passed"]
    assert run("report", "--pools-only")["report"] and run("check", "--update")["error"] is None
    assert run("inspect", "models/café.prototxt")["settings"]["name"] == "Crème"
    run("convert", "models/été/thé.onnx", "-o", "thé.mnn", "--depfile", "thé.d")
    assert (
        "thé.mnn: models/été/thé.onnx models/été/données.bin"
        in (project.root / "thé.d").read_text()
    )
    assert run("clean")["removed"] == ["café", "report.html", "été/thé"]
    assert files_under(project.output) == {}


def test_assets_and_an_exports_files_keep_their_names_across_locales(project, monkeypatch):
    fill_hub(project)
    (project.root / "hub/encoder.onnx").rename(project.root / "hub/thé.onnx")
    project.write("hub/clé.json", "{}")
    project.write("labels/été.txt", LABELS)
    project.configure(f'assets = "labels/é*"{FOLDER_EXPORT}')
    project.poolbuild("build", env=ASCII_LOCALE)
    first = project.outputs()
    shutil.rmtree(project.output)
    # So that the ledger remembers the outputs at once.
    monkeypatch.setattr(digests, "SETTLING_NS", 0)
    assert project.build().ok and project.build().ok
    assert {x["status"] for x in project.json("build", env=ASCII_LOCALE)["models"]} == {"fresh"}
    assert project.outputs() == first and runs(project) == 1
    assert {"speech.assets/clé.json", "speech/thé.assets/été.txt"} <= first.keys()


def test_an_mmdnn_name_that_does_not_decode_is_refused(project):
    graph = json.dumps(
        {"node": [data_input("entrée", 2), node("y", "Relu", "entrée")]},
        indent=1,
        ensure_ascii=False,
    )
    project.write("models/net.json", graph.encode("cp1252"))
    error = project.build().models[0].error
    assert error.startswith("models/net.json:4: ") and error.endswith("as UTF-8")
