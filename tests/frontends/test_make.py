"""Real make and ninja, with the rules that the docs give."""

import os
import re
import shlex
import sys
import time

import ninja
import pytest

from tests.engine.workspace import PATIENCE, POOLBUILD, REPOSITORY, onnx_net, processes

NINJA = os.path.join(ninja.BIN_DIR, "ninja")


def documented(language):
    page = (REPOSITORY / "docs/make-and-ci.md").read_text()
    rules = re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]
    return rules.replace("poolbuild ", f"{shlex.join(POOLBUILD)} ")


@pytest.mark.parametrize(
    ("tool", "file", "language"), [("make", "Makefile", "make"), (NINJA, "build.ninja", "ninja")]
)
def test_a_depfile_tracks_external_data(project, tool, file, language):
    def converts():
        shown = project.run(tool).stdout
        # So that the next edit falls in a later tick of the file system's clock.
        time.sleep(0.05)
        return bool(re.search("^(built|restored) +net", shown, re.MULTILINE))

    project.write(file, documented(language))
    project.add_onnx("net", external="the $weights #1.data")
    assert converts() and not converts()
    project.write("models/the $weights #1.data", onnx_net(1)[1])
    assert converts() and not converts()
    (project.root / "models/net.onnx").touch()
    assert converts() and not converts()
    (project.root / "models/the $weights #1.data").unlink()
    project.add_onnx("net")
    assert converts() and not converts()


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
