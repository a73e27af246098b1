"""Times a build with nothing to do, beside doit's no-op and `invoke --list`."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from poolbuild import init_project
from poolbuild.engine.inputs.digests import SETTLING_NS
from tests.support.environments import peer_environment
from tests.support.manual import heading, row
from tests.support.workspace import Workspace

ROUNDS = 15
COMMANDS = ("poolbuild build", "doit", "invoke build-models", "invoke --list")
# doit has less to do: one output per model, which it checks only for being there.
DODO = """
import glob, os, shutil

def copy(source, target):
    os.makedirs("copies", exist_ok=True)
    shutil.copyfile(source, target)

def task_convert():
    for source in sorted(glob.glob("models/**/*.onnx", recursive=True)):
        target = "copies/" + os.path.basename(source)
        yield {"name": source, "file_dep": [source], "targets": [target],
               "actions": [(copy, [source, target])]}
"""


def seconds_for(command: str, folder: Path) -> float:
    program, *arguments = command.split()
    is_peer = program == "doit"
    programs = peer_environment("doit", "doit==0.37.*") if is_peer else Path(sys.executable).parent
    started = time.perf_counter()
    subprocess.run(
        [programs / program, *arguments],
        cwd=folder,
        # The peers were compiled when they were installed, and an editable poolbuild was not.
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""},
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - started


def measure(folder: Path, count: int, *, with_tables: bool) -> dict[str, float]:
    project = Workspace(folder)
    init_project(folder)
    project.write("dodo.py", DODO)
    for index in range(count):
        project.add_onnx(f"group{index // 20}/net{index}", index)
    if with_tables:
        names = (f"group{index // 20}/net{index}" for index in range(count))
        project.configure("".join(f'[models."{x}"]\nprecision = "fp32"\n' for x in names))
    # The first round builds, and the second remembers the digests of what the first wrote.
    for _ in range(2):
        for command in COMMANDS:
            seconds_for(command, folder)
        time.sleep(SETTLING_NS / 1e9)
    rounds = [[seconds_for(command, folder) for command in COMMANDS] for _ in range(ROUNDS)]
    return dict(zip(COMMANDS, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POOLBUILD_CACHE_DIR"] = f"{scratch}/cache"
        print(heading("Models", *(f"`{x}`" for x in COMMANDS), "Times as fast as doit"))
        for count, with_tables in ((200, False), (2000, False), (500, True), (5000, True)):
            medians = measure(Path(scratch, str(count)), count, with_tables=with_tables)
            ours, doit, *_ = medians.values()
            label = f"{count:,}, with a table each" if with_tables else f"{count:,}"
            times = (f"{seconds * 1000:.0f} ms" for seconds in medians.values())
            print(row(label, *times, f"{doit / ours:.1f}"), flush=True)


if __name__ == "__main__":
    main()
