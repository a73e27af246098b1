"""Real make and ninja, with the rules that the docs give."""

import os
import re
import shlex
import string
import sys
import time

import ninja
import numpy as np
import pytest

from poolbuild import UsageError, convert_model
from tests.support.workspace import (
    PATIENCE,
    POOLBUILD,
    REPOSITORY,
    files_under,
    onnx_net,
    processes,
)

pytestmark = pytest.mark.usefixtures("warm_workers")

NINJA = os.path.join(ninja.BIN_DIR, "ninja")


def documented(language, index=0):
    page = (REPOSITORY / "docs/make-and-ci.md").read_text()
    rules = re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)[index]
    return rules.replace("poolbuild ", f"{shlex.join(POOLBUILD)} ")


def converts(project, tool):
    shown = project.run(tool).stdout
    # So that the next edit falls in a later tick of the file system's clock.
    time.sleep(0.05)
    return bool(re.search("^(built|restored) +net", shown, re.MULTILINE))


@pytest.mark.parametrize(
    ("tool", "file", "language"), [("make", "Makefile", "make"), (NINJA, "build.ninja", "ninja")]
)
def test_a_depfile_tracks_external_data(project, tool, file, language):
    project.write(file, documented(language))
    project.add_onnx("net", external="the $weights #1.data")
    assert converts(project, tool) and not converts(project, tool)
    project.write("models/the $weights #1.data", onnx_net(1)[1])
    assert converts(project, tool) and not converts(project, tool)
    (project.root / "models/net.onnx").touch()
    assert converts(project, tool) and not converts(project, tool)
    (project.root / "models/the $weights #1.data").unlink()
    project.add_onnx("net")
    assert converts(project, tool) and not converts(project, tool)


@pytest.mark.parametrize(
    ("tool", "file", "language", "glob", "new"),
    [
        ("make", "Makefile", "make", "samples/**/*.npz", "samples/empty/b.npz"),
        (NINJA, "build.ninja", "ninja", "samples/*.npz", "samples/b.npz"),
        ("make", "Makefile", "make", "**/*.npz", "b.npz"),
    ],
)
def test_a_depfile_tells_of_a_new_sample(project, tool, file, language, glob, new):
    flag = f"--set 'samples={glob}' --depfile"
    project.write(file, documented(language).replace("--depfile", flag))
    project.add_onnx("net")
    (project.root / "samples/empty").mkdir(parents=True)
    np.savez(project.root / "samples/a.npz", np.ones((1, 4, 12, 12)))
    assert converts(project, tool) and not converts(project, tool)
    np.savez(project.root / new, np.full((1, 4, 12, 12), 2))
    # As a sample that is unpacked or moved there, it is older than the output.
    os.utime(project.root / new, (0, 0))
    assert converts(project, tool) and not converts(project, tool)


def test_a_depfile_refuses_a_name_that_make_would_run(project):
    project.add_onnx("net", external="w;date")
    arguments = ["convert", "models/net.onnx", "-o", "net.mlpackage", "--depfile", "net.d"]
    assert "can't name" in project.poolbuild(*arguments, status=2).stderr
    assert not (project.root / "net.d").exists()


def test_nothing_downstream_rebuilds_when_the_bytes_are_the_same(project):
    project.write(
        "Makefile",
        "app: build/net.mlpackage\n\t@echo linking; touch app\n"
        f"build/net.mlpackage: FORCE\n\t@{shlex.join(POOLBUILD)} build\nFORCE:\n",
    )
    source = project.add_caffe("net")
    assert "linking" in project.run("make").stdout
    source.write_text(source.read_text() + "# A remark.\n")
    assert "linking" not in project.run("make").stdout
    project.add_caffe("net", 3)
    assert "linking" in project.run("make").stdout


@pytest.mark.parametrize("prefix", ["+", ""])
def test_under_make_we_keep_to_its_limit(project, prefix):
    for index in range(8):
        project.add_onnx(f"net{index}", index)
    command = shlex.join([sys.executable, "-m", "poolbuild", "build", "--jobs", "8"])
    project.write("Makefile", f"all:\n\t{prefix}@exec {command}\n")
    make, workers = project.start("make", "-j2"), set()
    while make.poll() is None:
        for build in processes(parent=make.pid):
            workers.update(processes(parent=build))
        time.sleep(0.01)
    out, err = make.communicate(timeout=PATIENCE)
    # make complains of a token that wasn't returned.
    assert "8 built" in out and err == ""
    assert len(workers) in ((2,) if prefix else (1, 2))


def is_stale(project, tool):
    """What the tool makes of net.d alone, as its own rule names no source."""
    arguments = ["make", "-q"] if tool == "make" else [NINJA, "-n"]
    process = project.start(*arguments)
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode in (0, 1) and "***" not in err, err
    return process.returncode == 1 if tool == "make" else "no work" not in out


@pytest.mark.parametrize("role", ["graph", "data"])
def test_make_and_ninja_both_track_each_name_that_a_depfile_takes(project, monkeypatch, role):
    monkeypatch.chdir(project.root)
    project.write("Makefile", "net.mnn:\n\ttrue\ninclude net.d\n")
    project.write("build.ninja", "rule r\n  command = true\n  depfile = net.d\nbuild net.mnn: r\n")
    project.add_onnx("net")
    convert_model("models/net.onnx", "net.mnn", depfile="net.d")
    project.run(NINJA, "-d", "keepdepfile")
    refused = ""
    for mark in string.punctuation.replace("/", " é").replace("\\", ""):
        name = f"top{mark}5"
        if role == "graph":
            graph = tracked = project.add_onnx(name)
        else:
            graph = project.add_onnx("net", external=f"{name}.data")
            tracked = graph.with_name(f"{name}.data")
        for path in project.root.glob("models/*"):
            os.utime(path, (1000, 1000))
        try:
            result = convert_model(f"models/{graph.name}", "net.mnn", depfile="net.d")
        except UsageError as error:
            assert f"misread its {mark!r}" in str(error)
            refused += mark
            continue
        assert result.ok
        assert not is_stale(project, "make") and not is_stale(project, "ninja"), mark
        os.utime(tracked, (time.time() + 1000,) * 2)
        assert is_stale(project, "make") and is_stale(project, "ninja"), mark
    assert refused == "\"&'*;<=>?^`|"


def test_a_depfile_takes_brackets_unless_they_match_another_file(project):
    source, depfile = project.add_onnx("net[1]"), project.root / "net.d"
    assert convert_model(source, project.root / "net.mnn", depfile=depfile).ok
    project.add_onnx("net1")
    with pytest.raises(UsageError, match="can't name"):
        convert_model(source, project.root / "net.mnn", depfile=depfile)


@pytest.mark.parametrize(
    ("output", "depfile", "message"),
    [
        ("top5%.mnn", "net.d", "can't name"),
        ("a\\ b.mnn", "net.d", "can't name"),
        ("net.mnn", "./net.mnn", "overwrite each other"),
        ("net.mlpackage", "net.mlpackage/net.d", "overwrite each other"),
        ("net.mnn", "models/net.onnx", "overwrite the source"),
        ("net.mnn", "models/other.onnx", "not a depfile"),
        ("net.mnn", "poolbuild.toml", "not a depfile"),
    ],
)
def test_a_depfile_that_would_do_harm_is_refused(project, output, depfile, message):
    project.configure('precision = "fp32"\n')
    project.add_onnx("net")
    project.add_onnx("other")
    before = files_under(project.root)
    arguments = ["convert", "models/net.onnx", "-o", output, "--depfile", depfile]
    assert message in project.poolbuild(*arguments, status=2).stderr
    assert files_under(project.root) == before


def test_make_is_obeyed_when_it_only_asks(project):
    project.write("Makefile", documented("make", 1))
    project.add_caffe("net")
    assert "would build net" in project.run("make", "-n").stdout
    assert "would build net" in project.run("make", "-ksj2", "--just-print").stdout
    project.run("make", "-q", status=1)
    assert not project.output.exists()
    # None of these letters is the flag.
    assert "1 built" in project.run("make", "-I", "nq", "--no-print-directory", "A=-n").stdout
    project.run("make", "-q")
    project.add_caffe("net", 3)
    before = project.outputs()
    project.run("make", "-q", status=1)
    project.run("make", "-t")
    assert project.outputs() == before
