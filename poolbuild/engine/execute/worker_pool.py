"""Runs jobs in local worker processes, which stay warm from one job to the next."""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from poolbuild.engine.execute.executor import Cancelled, Job, Report
from poolbuild.engine.execute.worker import receive, send, serve
from poolbuild.errors import ModelError
from poolbuild.jobs import Progress

_BOOTSTRAP = """\
import sys
sys.path[:] = sys.argv[4:]
from poolbuild.engine.execute.worker import serve
serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
"""


class LocalWorkers:
    """An `Executor` that starts processes as they are needed, and reuses idle ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._is_closed = False

    def prepare(self, kind: type[Job], count: int) -> None:
        with self._lock, suppress(OSError):
            for _ in range(count - sum(worker.kind is kind for worker in self._all)):
                self._idle.append(self._start(kind))

    def run(self, job: Job, report: Report | None = None) -> Any:
        worker = self._take(type(job))
        reply = worker.ask(job, report)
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


class _Worker:
    """One worker process, and the two pipes that carry its jobs and its replies."""

    def __init__(self, kind: type[Job]) -> None:
        self.kind = kind
        self._is_reaped = False
        # Its exit status, or minus the signal that ended it. Unknown where SIGCHLD is ignored.
        self._status: int | None = None
        their_jobs, our_jobs = _pipe()
        our_replies, their_replies = _pipe()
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

    def ask(self, job: Job, report: Report | None) -> object:
        """The reply, or None if the worker has ended."""
        try:
            send(self._jobs, job)
        except BrokenPipeError:
            return None
        while message := receive(self._replies):
            if not isinstance(reply := pickle.loads(message), Progress):
                return reply
            if report:
                report(reply)
        return None

    def has_ended(self, *, wait: bool = False) -> bool:
        if not self._is_reaped:
            try:
                pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
                if pid:
                    self._is_reaped, self._status = True, os.waitstatus_to_exitcode(status)
            except ChildProcessError:
                self._is_reaped = True
        return self._is_reaped

    def stop(self) -> int | None:
        # Once it has been reaped, its id may be another process's.
        if not self.has_ended():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.has_ended(wait=True)
        return self._status

    def close_pipes(self) -> None:
        with suppress(BrokenPipeError):
            self._jobs.close()
        self._replies.close()


def _pipe() -> list[int]:
    """Its ends never take the number of a closed standard stream, as a worker replaces those."""
    ends = []
    for end in os.pipe():
        ends.append(fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3))
        os.close(end)
    return ends


def _fork(kind: str, jobs: int, replies: int) -> int:
    # Ctrl-C is held back until the worker ignores it, or it would run on in its parent's code.
    pid, mask = None, signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        if pid := os.fork():
            return pid
    finally:
        if pid != 0:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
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


def _crash(status: int | None) -> ModelError:
    if status is None or status == -signal.SIGKILL:
        return ModelError(
            "the worker process was killed, perhaps for lack of memory",
            "build again, with fewer --jobs if memory is short",
        )
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return ModelError(
        f"the worker process crashed ({how})",
        "build again; if it crashes again, please report it, with the output of POOLBUILD_DEBUG=1",
    )
