"""Running a runtime in a process of its own, so that its crash is a failure we can report."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Sequence
from typing import Any, NoReturn

from poolbuild.child_process import Child, Parent, how_it_ended
from poolbuild.ir.tensors import Array


class RuntimeFailedError(Exception):
    """The runtime is missing, refused the file, or crashed."""


class UnsuitedError(RuntimeFailedError):
    """An accelerator works, but a file of this kind is not for it. That is no fault of the file."""


class Runtime:
    """A module of `verify.runtimes`. Its process starts on first use, and again after a crash."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: Child | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)

    def close(self) -> None:
        self._stop()
        self._log.close()

    def name(self) -> str:
        return str(self._call("name"))

    def run(self, path: Any, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        return dict(self._call("run", path, inputs, list(wanted)))

    def _call(self, function: str, *arguments: object) -> Any:
        if self._process and self._process.has_ended():
            # It ended while it was idle, which is no fault of this file.
            self._stop()
        reply = (self._process or self._start()).ask((function, arguments))
        if reply is None:
            how = how_it_ended(self._stop())
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            raise RuntimeFailedError(": ".join([f"it crashed ({how})", *last_words]))
        if isinstance(reply, RuntimeFailedError):
            raise reply
        return reply

    def _start(self) -> Child:
        self._log.seek(0)
        self._log.truncate()
        # A script in the user's folder may have a runtime's name.
        self._process = Child(serve, self._module, shares_path=False, log=self._log.fileno())
        return self._process

    def _stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        status = process.stop()
        process.close_pipes()
        return status


def serve(module: str, parent: Parent) -> NoReturn:
    while True:
        parent.reply(_answer(module, *parent.next_message()))


def _answer(module: str, function: str, arguments: Sequence[object]) -> object:
    try:
        return getattr(importlib.import_module(module), function)(*arguments)
    except ModuleNotFoundError as error:
        cause = f"{error.name} is not installed: install poolbuild's `verify` extra"
        return RuntimeFailedError(cause)
    except Exception as error:  # Each runtime has its own exception types.
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        return (UnsuitedError if isinstance(error, UnsuitedError) else RuntimeFailedError)(cause)
