"""Runs users' commands so that none of their processes outlives the build."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

from poolbuild.engine.execute.executor import Cancelled

# Leads a command's process group, and kills the group when its input closes. The system closes
# that pipe for us, so this works even if the build itself is killed.
_KEEPER = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_LAST_BYTES, _LAST_LINES = 4000, 20


class Commands:
    """The commands that one build has running. Safe to call from several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._is_stopped = False

    def run(self, command: Sequence[str], folder: str, log: str) -> int:
        """Gives its exit status, or minus the signal that ended it. All it prints goes to `log`.

        Raises OSError if it can't start, and Cancelled after `stop`.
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
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=keeper.pid,
                )
                self._groups.add(keeper.pid)
            status = process.wait()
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


def last_lines(log: str) -> list[str]:
    with open(log, "rb") as file:
        file.seek(max(os.path.getsize(log) - _LAST_BYTES, 0))
        lines = file.read(_LAST_BYTES).decode(errors="replace").splitlines()
    return [line.rstrip() for line in lines if line.strip()][-_LAST_LINES:]
