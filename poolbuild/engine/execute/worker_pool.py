"""Runs jobs in local worker processes, which stay warm from one job to the next."""

from __future__ import annotations

import signal
import threading
from contextlib import suppress
from typing import Any

from poolbuild.child_process import Child, how_it_ended
from poolbuild.engine.execute.executor import Cancelled, Job, Report
from poolbuild.engine.execute.worker import serve
from poolbuild.errors import ModelError
from poolbuild.jobs import Progress, ReadAhead, Verifying


class LocalWorkers:
    """An `Executor` that starts processes as they are needed, and reuses idle ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._is_closed = False

    def prepare(self, kind: type[Job], count: int, hint: ReadAhead | None = None) -> None:
        with self._lock, suppress(OSError):
            for _ in range(count - sum(worker.kind is kind for worker in self._all)):
                self._idle.append(self._start(kind))
            # This is the one that the next job takes.
            if hint and (first := next((x for x in self._idle if x.kind is kind), None)):
                first.tell(hint)

    def run(self, job: Job, report: Report | None = None) -> Any:
        worker = self._take(type(job))
        reply = worker.ask(job)
        while isinstance(reply, Progress | Verifying):
            if report:
                report(reply)
            reply = worker.next_reply()
        with self._lock:
            if self._is_closed:
                worker.close_pipes()
                raise Cancelled
            if reply is None:
                self._all.remove(worker)
                worker.close_pipes()
                raise _crash(worker.stop())
            self._idle.append(worker)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._all:
                worker.stop()
            for worker in self._idle:
                worker.close_pipes()
            self._all, self._idle = [], []

    def _take(self, kind: type[Job]) -> _Worker:
        with self._lock:
            if self._is_closed:
                raise Cancelled
            for worker in [worker for worker in self._idle if worker.kind is kind]:
                self._idle.remove(worker)
                if not worker.has_ended():
                    return worker
                self._all.remove(worker)
                worker.close_pipes()
            return self._start(kind)

    def _start(self, kind: type[Job]) -> _Worker:
        self._all.append(_Worker(kind))
        return self._all[-1]


class _Worker(Child):
    """A process that takes one kind of job."""

    def __init__(self, kind: type[Job]) -> None:
        super().__init__(serve, kind.__name__, shares_path=True)
        self.kind = kind


def _crash(status: int | None) -> ModelError:
    if status is None or status == -signal.SIGKILL:
        return ModelError(
            "the worker process was killed, perhaps for lack of memory",
            "build again, with fewer --jobs if memory is short",
        )
    return ModelError(
        f"the worker process crashed ({how_it_ended(status)})",
        "build again; if it crashes again, please report it, with the output of POOLBUILD_DEBUG=1",
    )
