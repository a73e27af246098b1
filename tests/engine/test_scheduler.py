"""How many jobs run at once."""

import os
import threading
from contextlib import closing

import pytest

from poolbuild.engine.execute.jobserver import join_jobserver
from poolbuild.engine.execute.machine import free_memory, usable_cores
from poolbuild.engine.execute.scheduler import Limits, Task, run_tasks
from poolbuild.jobs import CompileBatch
from poolbuild.results import ModelResult, Observer
from tests.support.workspace import InProcess

GB = 1_000_000_000


def most_at_once(limits, memory=0):
    """No task ends until the scheduler has started all that it will."""
    gate, counts = threading.Event(), []

    class Counter(Observer):
        def progress(self, done, total, running):
            counts.append(len(running))
            gate.set()

    def run():
        gate.wait()
        return [ModelResult("net", "built")]

    tasks = [Task([str(index)], memory, run) for index in range(8)]
    assert len(list(run_tasks(tasks, CompileBatch, limits, InProcess(), Counter()))) == 8
    return max(counts)


@pytest.mark.parametrize(("each", "expected"), [(0, 4), (3 * GB, 2), (50 * GB, 1)])
def test_jobs_and_memory_both_limit(each, expected):
    assert most_at_once(Limits(jobs=4, memory=8 * GB), each) == expected


@pytest.mark.parametrize("form", ["pipe", "fifo"])
def test_both_forms_of_jobserver_limit_and_get_their_tokens_back(tmp_path, monkeypatch, form):
    if form == "pipe":
        reader, writer = os.pipe()
        os.set_inheritable(reader, True)
        os.set_inheritable(writer, True)
        offer = f"{reader},{writer}"
    else:
        os.mkfifo(tmp_path / "fifo")
        reader = os.open(tmp_path / "fifo", os.O_RDWR)
        writer, offer = os.dup(reader), f"fifo:{tmp_path}/fifo"
    os.write(writer, b"ab")
    monkeypatch.setenv("MAKEFLAGS", f" -j3 --jobserver-auth={offer}")
    with closing(join_jobserver()) as jobserver:
        assert most_at_once(Limits(8, 99 * GB, jobserver)) == 3
    assert sorted(os.read(reader, 9)) == sorted(b"ab")
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize("offer", ["997,998", "-2,-2", "fifo:/absent", "nonsense"])
def test_a_jobserver_out_of_reach_means_one_job(monkeypatch, offer):
    monkeypatch.setenv("MAKEFLAGS", f"-j8 --jobserver-auth={offer}")
    assert most_at_once(Limits(8, 99 * GB, join_jobserver())) == 1


def test_a_containers_limits_count(tmp_path):
    for name, text in {
        "meminfo": "MemTotal: 9000000 kB\nMemAvailable: 8000000 kB\n",
        "memory.max": "max\n",
        "memory.stat": "anon 500\nfile 900\n",
        "cpu.max": "50000 100000\n",
    }.items():
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path, tmp_path / "meminfo") == 8_000_000 * 1024
    (tmp_path / "memory.max").write_text("2000\n")
    assert free_memory(tmp_path, tmp_path / "meminfo") == 1500
    assert usable_cores(tmp_path) == 1
