import os
import pty
import sys
import time

import pytest

import poolbuild
from poolbuild.engine.inputs.digests import SETTLING_NS
from tests.support.workspace import POOLBUILD, caffe_net, files_under

HEAVY = {"numpy", "google", "onnx", "coremltools", "invoke", "watchdog", "dataclasses"}


def test_the_public_api():
    assert poolbuild.__all__ == [
        *["Artifact", "BuildResult", "Difference", "ModelError", "ModelResult", "Observer"],
        *["PoolbuildError", "UsageError", "Verification", "build_models", "check_models"],
        *["clean_models", "convert_model", "diff_models", "init_project", "inspect_model"],
        *["report_models", "verify_models", "watch_models"],
    ]
    assert [getattr(poolbuild, name).__name__ for name in poolbuild.__all__] == poolbuild.__all__


def test_json_is_one_document_with_the_promised_fields(project):
    project.add_caffe("good")
    project.write("models/bad.onnx", "")
    project.write("models/labels.json", "[]")
    models = project.json("build", status=1)["models"]
    assert [(model["model"], model["status"], type(model["error"])) for model in models] == [
        ("bad", "failed", str),
        ("good", "built", type(None)),
        ("labels", "skipped", type(None)),
    ]
    assert all(model["reason"] and isinstance(model["warnings"], list) for model in models)


def test_explain_names_the_file_and_the_pool(project):
    project.add_caffe("net", 2)
    project.add_caffe("other", 4)
    project.build()
    project.add_caffe("net", 3)
    assert "would build net: models/net.prototxt changed" in project.poolbuild("build", "-n").stdout
    lines = project.poolbuild(
        "build", "net", "--explain", "other", cwd=project.output
    ).stdout.splitlines()
    assert lines[0].startswith("built    net (mlpackage; ")
    assert lines[0].endswith("): models/net.prototxt changed")
    assert lines[1].startswith("  pool1: ") and "kernel [2,2] -> [3,3]" in lines[1]
    assert lines[2] == "fresh    other: up to date"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build --target mlpakage", "did you mean 'mlpackage'"),
        ("build --model nte", "did you mean 'net'"),
        ("build --jobs 0", "give 1 or more"),
        ("build --forse", "unrecognized arguments: --forse"),
        ("-C absent build", "No such file"),
        ("inspect absent.onnx", "absent.onnx: no such file"),
        ("inspect poolbuild.toml", "not a model's graph"),
        ("inspect models/net.prototxt --input-shape 1,2", "NAME=1,3,224,224"),
        ("convert models/net.prototxt -o net.txt", "names no target"),
        ("convert models/net.prototxt -o n.mlpackage --set precison=fp32", "'precision'"),
    ],
)
def test_bad_usage_exits_2(project, arguments, message):
    project.add_caffe("net")
    assert message in project.poolbuild(*arguments.split(), status=2).stderr


def test_bad_settings_still_give_a_json_document(project):
    project.configure('sources = ["absent"]')
    document = project.json("build", status=2)
    assert document["models"] == [] and "no source folder 'absent'" in document["error"]
    assert not project.output.exists()


def test_the_parent_stays_light_and_a_no_op_opens_no_model(project):
    project.add_onnx("a", external="a.data")
    project.add_caffe("b")
    probe = (
        "import sys; opened = []\n"
        "sys.addaudithook(lambda event, details: event == 'open' and opened.append(details[0]))\n"
        "from poolbuild.cli import main; main(['build'])\n"
        "print(*{name.split('.')[0] for name in sys.modules}); print(opened)"
    )
    *_, modules, _ = project.run(sys.executable, "-c", probe).stdout.splitlines()
    assert not HEAVY & set(modules.split())
    time.sleep(SETTLING_NS / 1e9)
    project.poolbuild("build")
    summary, modules, opened = project.run(sys.executable, "-c", probe).stdout.splitlines()
    assert not {*HEAVY, "pathlib", "shutil", "subprocess"} & set(modules.split())
    assert summary.startswith("2 fresh")
    assert f"{project.root}/models" not in opened and ".mlpackage" not in opened


def test_no_name_reaches_the_terminal_as_a_control_sequence(project):
    source = project.add_caffe("a\x1b[2J\u202e", names=("\\033]0;title\\007",))
    project.write("models/\x9b31m.onnx", "")
    for arguments, status in [(["build"], 1), (["inspect", str(source)], 0)]:
        done = project.poolbuild(*arguments, status=status)
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
        assert "a\\x1b[2J" in done.stdout


def test_a_terminal_gets_a_progress_bar_that_is_erased(project):
    project.add_caffe("net")
    ours, theirs = pty.openpty()
    project.run(*POOLBUILD, "build", stderr=theirs, env={"TERM": "xterm"})
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "] 0/1 " in shown and shown.endswith("\r\x1b[K")


def test_inspect_takes_shapes_and_writes_nothing(project):
    project.add_onnx("net", size="open")
    before = files_under(project.root)
    shown = project.poolbuild(
        "inspect", "models/net.onnx", "--input-shape", "data=1,4,22,22"
    ).stdout
    [row] = [line.split() for line in shown.splitlines() if line.startswith("pool1")]
    assert row[:4] == ["pool1", "max", "1x4x20x20", "1x4x10x10"]
    assert files_under(project.root) == before


def test_convert_gives_the_bytes_of_a_build(project):
    project.configure('precision = "fp32"')
    project.add_onnx("net")
    project.write("out/net.mlpackage/Data/old", "")
    project.write("out/net.mlpackage/Manifest.json", "")
    project.poolbuild(
        "convert", "models/net.onnx", "-o", "out/net.mlpackage/", "--precision", "fp32"
    )
    expected = project.clean_build()
    del expected["net.manifest.json"]
    assert files_under(project.root / "out") == expected


@pytest.mark.parametrize(
    ("source", "destination", "status", "message"),
    [
        ("net.onnx", "net.onnx", 2, "would overwrite the source"),
        ("net.onnx", "data.onnx", 2, "would overwrite the source"),
        ("net.onnx", "mine.mlpackage", 2, "not a package"),
        ("bad.prototxt", "good.mlmodel", 1, "bad.prototxt:"),
    ],
)
def test_convert_destroys_nothing(project, source, destination, status, message):
    project.add_onnx("net", external="data.onnx")
    project.write("models/bad.prototxt", caffe_net().replace("stride", "strid"))
    project.write("models/mine.mlpackage/notes.txt", "mine")
    project.write("models/good.mlmodel", "the last good one")
    before = files_under(project.root)
    done = project.poolbuild(
        "convert", source, "-o", destination, status=status, cwd=project.root / "models"
    )
    assert message in done.stderr
    assert files_under(project.root) == before
