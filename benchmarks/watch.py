"""Times a save in watch mode beside a cold build, and follows memory over 200 rebuilds.

Run from the repository's root, on Linux: python -m benchmarks.watch
"""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.noop import seconds_for
from poolbuild import clean_models, init_project
from tests.support.workspace import INVOKE, Workspace, onnx_net, processes

REBUILDS = 200
# A model of 2.4 MB.
CHANNELS = 256


def resident_megabytes(group: int) -> float:
    pages = (Path(f"/proc/{pid}/statm").read_text().split()[1] for pid in processes(group=group))
    return sum(map(int, pages)) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cold_build(project: Workspace) -> float:
    clean_models(root=project.root, cache=True)
    return seconds_for("invoke build-models", project.root)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POOLBUILD_CACHE_DIR"] = f"{scratch}/cache"
        project = Workspace(Path(scratch, "project"))
        init_project(project.root)
        source = project.add_onnx("net", channels=CHANNELS)
        cold = statistics.median(cold_build(project) for _ in range(9))

        watcher = project.start(*INVOKE, "watch-models", "--json")
        delays, memory = [], {}
        try:
            watcher.stdout.readline()
            for rebuild in range(1, REBUILDS + 1):
                model, _ = onnx_net(rebuild, channels=CHANNELS)
                started = time.perf_counter()
                source.write_bytes(model)
                [result] = json.loads(watcher.stdout.readline())["models"]
                delays.append(time.perf_counter() - started)
                assert result["status"] == "built", result
                if rebuild in (10, 50, 100, REBUILDS):
                    memory[rebuild] = resident_megabytes(watcher.pid)
        finally:
            watcher.terminate()
            watcher.wait()

    delay = statistics.median(delays)
    print(f"cold invoke build-models: {cold * 1000:.0f} ms")
    print(f"save to artifact: {delay * 1000:.0f} ms, {delay / cold:.2f} of a cold build")
    for rebuild, megabytes in memory.items():
        print(f"watcher and workers after {rebuild} rebuilds: {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
