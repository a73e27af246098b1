"""Runs jobs in local worker processes, which stay warm from one job to the next."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from poolbuild.engine.execute.executor import Cancelled, Job
from poolbuild.engine.execute.worker import receive, send, serve
from poolbuild.errors import ModelError

_BOOTSTRAP = """\
import sys
sys.path[:] = sys.argv[4:]
from poolbuild.engine.execute.worker import serve
serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
"""


class LocalWorkers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._is_closed = False

    def prepare(self, kind: type[Job], count: int) -> None:
        with self._lock, suppress(OSError):
            for _ in range(count - sum(worker.kind is kind for worker in self._all)):
                self._idle.append(self._start(kind))

    def run(self, job: Job) -> Any:
        worker = self._take(type(job))
        reply = worker.ask(job)
        with self._lock:
            if self._is_closed:
                worker.close_pipes()
                raise Cancelled
            if reply is None:
                self._all.remove(worker)
                worker.close_pipes()
                raise _crash(worker.stop())
            self._idle.append(worker)
        result = pickle.loads(reply)
        if isinstance(result, Exception):
            raise result
        return result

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
                if os.waitpid(worker.pid, os.WNOHANG) == (0, 0):
                    return worker
                self._all.remove(worker)
                worker.close_pipes()
            return self._start(kind)

    def _start(self, kind: type[Job]) -> _Worker:
        self._all.append(_Worker(kind))
        return self._all[-1]


class _Worker:
    def __init__(self, kind: type[Job]) -> None:
        self.kind = kind
        their_jobs, our_jobs = os.pipe()
        our_replies, their_replies = os.pipe()
        self._jobs = open(our_jobs, "wb")  # noqa: SIM115
        self._replies = open(our_replies, "rb")  # noqa: SIM115
        # Forking saves starting Python again. It is safe only with no other thread, and a numpy
        # that is loaded already has threads of its own.
        may_fork = (
            sys.platform == "linux" and threading.active_count() == 1 and "numpy" not in sys.modules
        )
        try:
            self.pid = (_fork if may_fork else _spawn)(kind.__name__, their_jobs, their_replies)
        finally:
            os.close(their_jobs)
            os.close(their_replies)

    def ask(self, job: Job) -> bytes | None:
        try:
            send(self._jobs, job)
        except BrokenPipeError:
            return None
        return receive(self._replies)

    def stop(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        os.kill(self.pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def close_pipes(self) -> None:
        with suppress(BrokenPipeError):
            self._jobs.close()
        self._replies.close()


def _fork(kind: str, jobs: int, replies: int) -> int:
    if pid := os.fork():
        return pid
    try:
        # Keep no copy of the tree's lock or of another worker's pipes, and let no inherited
        # object be collected and close a descriptor whose number is in use again.
        gc.freeze()
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor not in (jobs, replies):
                with suppress(OSError):
                    os.close(descriptor)
        serve(kind, jobs, replies)
    finally:
        os._exit(1)


def _spawn(kind: str, jobs: int, replies: int) -> int:
    os.set_inheritable(jobs, True)
    os.set_inheritable(replies, True)
    command = [sys.executable, "-c", _BOOTSTRAP, kind, str(jobs), str(replies), *sys.path]
    # Blocked until the worker ignores it, or an early Ctrl-C would print its traceback.
    return os.posix_spawn(sys.executable, command, os.environ, setsigmask=[signal.SIGINT])


def _crash(status: int) -> ModelError:
    if status == -signal.SIGKILL:
        return ModelError(
            "the worker process was killed, perhaps for lack of memory",
            "build again, with fewer --jobs if memory is short",
        )
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return ModelError(
        f"the worker process crashed ({how})",
        "build again; if it crashes again, please report it, with the output of POOLBUILD_DEBUG=1",
    )
