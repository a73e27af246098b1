"""Runs tasks on threads, as many at once as cores, memory and make allow."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from poolbuild.engine.execute.executor import Executor, Job
from poolbuild.engine.execute.jobserver import Jobserver
from poolbuild.results import ModelResult, Observer

# How often the progress bar moves and the jobserver is asked again.
_TICK_SECONDS = 0.05
# A worker with its libraries loaded.
_WORKER_BYTES = 100_000_000


class Task(NamedTuple):
    """One piece of work for a thread of the build, such as compiling one source."""

    # The models that it works on.
    names: list[str]
    # What it is expected to need beyond an idle worker, in bytes.
    memory: int
    run: Callable[[], list[ModelResult]]
    # False if the cache is expected to have all that it needs.
    needs_worker: bool = True


class Limits(NamedTuple):
    """How many tasks may run at once, and how many bytes they may need together."""

    jobs: int
    memory: int
    jobserver: Jobserver | None = None


class Background(Protocol):
    """Work that tasks may be waiting for, other than the executor's."""

    def show_progress(self) -> None: ...

    def abandon(self) -> None: ...


def run_tasks(
    tasks: Sequence[Task],
    kind: type[Job],
    limits: Limits,
    executor: Executor,
    observer: Observer,
    background: Background | None = None,
) -> Generator[ModelResult, None, None]:
    """Yields results as they come. If it is left early, it closes the executor to stop the rest."""
    # The largest go first, so that none of them is left to run alone at the end.
    pending = sorted(tasks, key=lambda task: -task.memory)[::-1]
    running: dict[str, tuple[Task, threading.Thread]] = {}
    finished: SimpleQueue[tuple[Task, list[ModelResult] | BaseException]] = SimpleQueue()

    def work(task: Task) -> None:
        try:
            finished.put((task, task.run()))
        except BaseException as error:
            finished.put((task, error))

    def hold_tokens(jobs: int) -> bool:
        return limits.jobserver is None or limits.jobserver.hold(jobs - 1)

    def has_room(task: Task) -> bool:
        together = [task, *(other for other, _ in running.values())]
        memory = sum(each.memory + _WORKER_BYTES for each in together)
        fits = len(together) <= limits.jobs and memory <= limits.memory
        return not running or (fits and hold_tokens(len(together)))

    done, total = 0, sum(len(task.names) for task in tasks)
    at_once = 1 if limits.jobserver else min(limits.jobs, max(1, limits.memory // _WORKER_BYTES))
    executor.prepare(kind, min(at_once, sum(task.needs_worker for task in tasks)))
    try:
        while pending or running:
            while pending and has_room(pending[-1]):
                task = pending.pop()
                thread = threading.Thread(target=work, args=(task,), daemon=True)
                running[task.names[0]] = task, thread
                thread.start()
            hold_tokens(len(running))
            observer.progress(done, total, [x for task, _ in running.values() for x in task.names])
            if background:
                background.show_progress()
            try:
                task, outcome = finished.get(timeout=_TICK_SECONDS)
            except Empty:
                continue
            running.pop(task.names[0])[1].join()
            if isinstance(outcome, BaseException):
                raise outcome
            if background:
                background.show_progress()
            done += len(task.names)
            yield from outcome
        if tasks:
            observer.progress(total, total, [])
    finally:
        if running:
            executor.close()
            if background:
                background.abandon()
        for _, thread in running.values():
            if thread.is_alive():
                thread.join()
        hold_tokens(0)
