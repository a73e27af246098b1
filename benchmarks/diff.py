"""Times `poolbuild diff` on 200 models of which one changed, beside a build with nothing to do."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.noop import ROUNDS, seconds_for
from poolbuild.engine.inputs.digests import SETTLING_NS
from tests.support.manual import heading, row
from tests.support.workspace import Workspace

COMMANDS = ("poolbuild build", "poolbuild diff")
MODELS = 200


def measure(folder: Path) -> list[float]:
    project = Workspace(folder)
    for index in range(MODELS):
        project.add_onnx(f"group{index // 20}/net{index}", index)
    project.poolbuild("check", "--update")
    project.run("git", "init")
    project.commit("poolbuild.lock")
    project.add_onnx("group0/net0", channels=8)
    # The first round rebuilds that model, and the second remembers the digests of what it wrote.
    for _ in range(2):
        assert "1 model changed" in project.poolbuild("diff").stdout
        time.sleep(SETTLING_NS / 1e9)
    rounds = [[seconds_for(command, folder) for command in COMMANDS] for _ in range(ROUNDS)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POOLBUILD_CACHE_DIR"] = f"{scratch}/cache"
        build, diff = measure(Path(scratch, "project"))
    print(heading("Models", "A build with nothing to do", "`diff`", "Ratio"))
    times = (f"{seconds * 1000:.0f} ms" for seconds in (build, diff))
    print(row(f"{MODELS}, of which one changed and is built", *times, f"{diff / build:.2f}"))


if __name__ == "__main__":
    main()
