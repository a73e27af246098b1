"""Running a runtime in a process of its own, so that its crash is a failure we can report."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from poolbuild.ir.tensors import Array

_PARENT_CHECK_SECONDS = 0.5


class RuntimeFailedError(Exception):
    """The runtime is missing, refused the file, or crashed."""


class UnsuitedError(RuntimeFailedError):
    """An accelerator works, but a file of this kind is not for it. That is no fault of the file."""


class Runtime:
    """A module of `verify.runtimes`. Its process starts on first use, and again after a crash."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)

    def close(self) -> None:
        self._stop()
        self._log.close()

    def name(self) -> str:
        return str(self._call("name"))

    def run(self, path: Any, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        return dict(self._call("run", path, inputs, list(wanted)))

    def _call(self, function: str, *arguments: object) -> Any:
        if self._process and self._process.poll() is not None:
            # It ended while it was idle, which is no fault of this file.
            self._stop()
        process = self._process or self._start()
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            succeeded, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            self._stop()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RuntimeFailedError(": ".join([f"it crashed ({how})", *last_words])) from None
        if not succeeded:
            raise result
        return result

    def _start(self) -> subprocess.Popen[bytes]:
        self._log.seek(0)
        self._log.truncate()
        package_parent = str(Path(__file__).parents[3])
        code = f"import sys; sys.path.append({package_parent!r}); import {__name__} as m; m.serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", code, self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
        )
        return self._process

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(OSError, ValueError):
                self._process.communicate()
            self._process = None


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    # Runtimes print from native code, which must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, KeyboardInterrupt, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = True, getattr(importlib.import_module(sys.argv[1]), function)(*arguments)
            except ModuleNotFoundError as error:
                cause = f"{error.name} is not installed: install poolbuild's `verify` extra"
                reply = False, RuntimeFailedError(cause)
            except Exception as error:  # Each runtime has its own exception types.
                cause = " ".join(str(error).split())[:400] or type(error).__name__
                kind = UnsuitedError if isinstance(error, UnsuitedError) else RuntimeFailedError
                reply = False, kind(cause)
            pickle.dump(reply, replies)
            replies.flush()
    # Its worker is gone, and some runtimes are slow to shut down.
    os._exit(0)
