"""A child process that answers its parent's messages: a worker, or a runtime that a worker runs.

Messages are pickled, and go through two pipes of their own, as native code prints as it pleases.
A child ends when its parent does, however that ends.
"""

from __future__ import annotations

import fcntl
import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO, NoReturn, TypeAlias

# A module's function that runs in the child, given the child's argument and its parent.
Serve: TypeAlias = Callable[[str, "Parent"], NoReturn]

_BOOTSTRAP = """\
import sys
{set_path}
from importlib import import_module
from poolbuild.child_process import run_child
module, function, argument, messages, replies = sys.argv[1:6]
run_child(getattr(import_module(module), function), argument, int(messages), int(replies))
"""


class Child:
    """The parent's end.

    With `log`, what the child prints goes to that descriptor. With `shares_path`, it imports from
    wherever its parent does, which may include the user's own folder.
    """

    def __init__(
        self, serve: Serve, argument: str, *, shares_path: bool, log: int | None = None
    ) -> None:
        self._is_reaped = False
        # Its exit status, or minus the signal that ended it. Unknown where SIGCHLD is ignored.
        self._status: int | None = None
        their_messages, our_messages = _pipe()
        our_replies, their_replies = _pipe()
        self._messages = open(our_messages, "wb")  # noqa: SIM115
        self._replies = open(our_replies, "rb")  # noqa: SIM115
        ends = their_messages, their_replies
        try:
            if shares_path and log is None and _may_fork():
                self.pid = _fork(serve, argument, ends)
            else:
                self.pid = _spawn(serve, argument, ends, shares_path, log)
        finally:
            os.close(their_messages)
            os.close(their_replies)

    def ask(self, message: object) -> Any:
        """The first reply to it, or None if the child has ended."""
        self.tell(message)
        return self.next_reply()

    def tell(self, message: object) -> None:
        with suppress(BrokenPipeError):
            _write(self._messages, message)

    def next_reply(self) -> Any:
        """None if the child has ended."""
        data = _read(self._replies)
        return None if data is None else pickle.loads(data)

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
        """Gives its status. The pipes stay open, as another thread may be reading a reply."""
        # Once it has been reaped, its id may be another process's.
        if not self.has_ended():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.has_ended(wait=True)
        return self._status

    def close_pipes(self) -> None:
        with suppress(BrokenPipeError):
            self._messages.close()
        self._replies.close()


class Parent:
    """The child's end."""

    def __init__(self, messages: int, replies: int) -> None:
        self._replies = open(replies, "wb")  # noqa: SIM115
        self._received: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._listen, args=(messages,), daemon=True).start()

    def next_message(self) -> Any:
        return pickle.loads(self._received.get())

    def reply(self, message: object) -> None:
        _write(self._replies, message)

    def _listen(self, descriptor: int) -> NoReturn:
        """The pipe closes however the parent ends, and then so does this process, even mid-job."""
        with open(descriptor, "rb") as pipe:
            while (message := _read(pipe)) is not None:
                self._received.put(message)
        os._exit(0)


def how_it_ended(status: int | None) -> str:
    if status is None:
        return "its status is unknown"
    return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"


def run_child(serve: Serve, argument: str, messages: int, replies: int) -> NoReturn:
    try:
        # Ctrl-C reaches the whole process group, and it is for the parent to act on.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # If the parent ignores it, the crash of a child of this one would read as a clean exit.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # Held by such a child, the pipes would hide the end of this one.
        os.set_inheritable(messages, False)
        os.set_inheritable(replies, False)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        os.dup2(os.open(os.devnull, os.O_RDWR), 0)
        serve(argument, Parent(messages, replies))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _write(pipe: BinaryIO, message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    pipe.write(len(data).to_bytes(8, "little"))
    pipe.write(data)
    pipe.flush()


def _read(pipe: BinaryIO) -> bytes | None:
    """One pickled message, or None if the other side is gone."""
    size = int.from_bytes(pipe.read(8), "little")
    data = pipe.read(size)
    return data if size and len(data) == size else None


def _pipe() -> list[int]:
    """Its ends never take the number of a closed standard stream, as a child replaces those."""
    ends = []
    for end in os.pipe():
        ends.append(fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3))
        os.close(end)
    return ends


def _may_fork() -> bool:
    """Forking saves starting Python again. It is safe only with no other thread, and a numpy
    that is loaded already has threads of its own."""
    return sys.platform == "linux" and threading.active_count() == 1 and "numpy" not in sys.modules


def _fork(serve: Serve, argument: str, ends: tuple[int, int]) -> int:
    # Ctrl-C is held back until the child ignores it, or it would run on in its parent's code.
    pid, mask = None, signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        if pid := os.fork():
            return pid
    finally:
        if pid != 0:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        # Keep no copy of the tree's lock or of another child's pipes, and let no inherited
        # object be collected and close a descriptor whose number is in use again.
        gc.freeze()
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor not in ends:
                with suppress(OSError):
                    os.close(descriptor)
        run_child(serve, argument, *ends)
    finally:
        os._exit(1)


def _spawn(
    serve: Serve, argument: str, ends: tuple[int, int], shares_path: bool, log: int | None
) -> int:
    for end in ends:
        os.set_inheritable(end, True)
    path = sys.path if shares_path else [os.path.dirname(os.path.dirname(__file__))]
    set_path = "sys.path[:] = sys.argv[6:]" if shares_path else "sys.path += sys.argv[6:]"
    command = [sys.executable, "-P", "-c", _BOOTSTRAP.format(set_path=set_path)]
    command += [serve.__module__, serve.__name__, argument, *map(str, ends), *path]
    outputs = [] if log is None else [(os.POSIX_SPAWN_DUP2, log, stream) for stream in (1, 2)]
    # Blocked until the child ignores it, or an early Ctrl-C would print its traceback.
    return os.posix_spawn(
        sys.executable, command, os.environ, file_actions=outputs, setsigmask=[signal.SIGINT]
    )
