"""Runs users' commands so that none of their processes outlives the build."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from poolbuild.engine.execute.executor import Cancelled

# Leads a command's process group, and kills the group when its input closes. The system closes
# that pipe for us, so this works even if the build itself is killed.
_KEEPER = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_LAST_BYTES, _LAST_LINES = 4000, 20
# With many needs, the pause between two looks grows so that they take at most this share of a core.
_PAUSE_SECONDS, _LOOKING_SHARE = 0.2, 0.05


class CommandRunner:
    """The commands that one build has running. Safe to call from several threads."""

    def __init__(self, folder: str, environment: Mapping[str, str]) -> None:
        self._folder, self._environment = folder, environment
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._is_stopped = False

    def run(
        self, command: Sequence[str], log: str, is_void: Callable[[], bool] | None = None
    ) -> int | None:
        """Gives its exit status, or minus the signal that ended it. All it prints goes to `log`.

        It is killed once `is_void` says so, which gives None. Raises OSError if it can't start, and
        Cancelled after `stop`.
        """
        with (
            open(log, "wb") as output,
            subprocess.Popen(_KEEPER, stdin=subprocess.PIPE, process_group=0) as keeper,
        ):
            with self._lock:
                if self._is_stopped:
                    raise Cancelled
                process = subprocess.Popen(
                    command,
                    cwd=self._folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=keeper.pid,
                )
                self._groups.add(keeper.pid)
            status = _wait_unless(is_void, process, keeper.pid) if is_void else process.wait()
            with self._lock:
                self._groups.remove(keeper.pid)
        if self._is_stopped:
            raise Cancelled
        return status

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for group in self._groups:
                with suppress(OSError):
                    os.killpg(group, signal.SIGKILL)


def _wait_unless(
    is_void: Callable[[], bool], process: subprocess.Popen[bytes], group: int
) -> int | None:
    pause = _PAUSE_SECONDS
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(pause)
        started = time.perf_counter()
        if is_void():
            # The command itself may have left the group.
            process.kill()
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
            process.wait()
            return None
        pause = max(_PAUSE_SECONDS, (time.perf_counter() - started) / _LOOKING_SHARE)


def last_lines(log: str) -> list[str]:
    with open(log, "rb") as file:
        file.seek(max(os.path.getsize(log) - _LAST_BYTES, 0))
        lines = file.read(_LAST_BYTES).decode(errors="replace").splitlines()
    return [line.rstrip() for line in lines if line.strip()][-_LAST_LINES:]
