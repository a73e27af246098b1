"""However its parent set the process up, it ends with a status and never with a traceback."""

import os
import signal
import sys

import pytest

from tests.support.workspace import INVOKE, POOLBUILD


@pytest.mark.parametrize("closed", [(1,), (2,), (0, 1, 2)])
@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_closed_streams(project, closed, flags):
    project.add_caffe("net")
    project.poolbuild("build", *flags, preexec_fn=lambda: [*map(os.close, closed)])
    assert project.outputs() == project.clean_build()


@pytest.mark.parametrize("arguments", ["build", "build --json", "inspect models/net.prototxt"])
def test_a_reader_that_has_left(project, arguments):
    project.add_caffe("net")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb"):
        assert project.poolbuild(*arguments.split(), stdout=writer, status=1).stderr == ""


@pytest.mark.parametrize("command", [[*POOLBUILD, "verify"], [*INVOKE, "verify-models"]])
def test_an_ignored_sigchld(project, command):
    project.write("tasks.py", "from poolbuild.tasks import verify_models")
    project.add_caffe("net")
    done = project.run(*command, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert "1 of 1 artifact verified" in done.stdout


# Sends itself Ctrl-C as the given module starts to load.
INTERRUPTED_START = """
import os, signal, sys
sys.addaudithook(
    lambda event, details: event == "import"
    and details[0] == sys.argv[1]
    and os.kill(os.getpid(), signal.SIGINT)
)
from poolbuild.cli import main
sys.exit(main(["build"]))
"""


@pytest.mark.parametrize(
    "module",
    ["argparse", "poolbuild.errors", "poolbuild.project.root", "poolbuild.engine.project_build"],
)
def test_ctrl_c_during_start_up(project, module):
    project.add_caffe("net")
    done = project.run(sys.executable, "-c", INTERRUPTED_START, module, status=130)
    assert done.stderr in ("", "interrupted\n")
