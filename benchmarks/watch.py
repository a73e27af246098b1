"""Times a save in watch mode beside a cold build, and follows memory over 200 rebuilds."""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.noop import seconds_for
from poolbuild import clean_models, init_project
from tests.support.manual import heading, row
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
                if rebuild in (10, REBUILDS):
                    memory[rebuild] = resident_megabytes(watcher.pid)
        finally:
            watcher.terminate()
            watcher.wait()

    delay = statistics.median(delays)
    after = (f"Memory after {rebuild} rebuilds" for rebuild in memory)
    print(heading("Watch mode", "Save to artifact", "Share of a cold build", *after))
    megabytes = (f"{each:.0f} MB" for each in memory.values())
    print(row("A model of 2.4 MB", f"{delay * 1000:.0f} ms", f"{delay / cold:.2f}", *megabytes))


if __name__ == "__main__":
    main()
