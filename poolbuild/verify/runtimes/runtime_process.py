"""Running a runtime in a process of its own, so that its crash is a failure we can report."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from poolbuild.child_process import Child, Parent, how_it_ended
from poolbuild.ir.tensors import Array
from poolbuild.verify.runtimes.kept import keep_for


class RuntimeFailedError(Exception):
    """The runtime is missing, refused the file, or crashed."""


class UnsuitedError(RuntimeFailedError):
    """An accelerator works, but a file of this kind is not for it. That is no fault of the file."""


class Runtime:
    """A module of `verify.runtimes`. Its process starts on first use, and again after a crash."""

    # Whether `trace` computes just what `run` does, so that one run can serve for both.
    traces_as_it_runs = False

    def __init__(self, module: str) -> None:
        self._module = module
        # While this stays the same and is not None, files are taken not to change.
        self.job: int | None = None
        self._process: Child | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)

    def close(self) -> None:
        self._stop()
        self._log.close()

    def warm_up(self) -> None:
        if not self._process:
            self._start()

    def name(self) -> str:
        return str(self._call("name"))

    def run(self, path: Any, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        return dict(self._call("run", path, inputs, list(wanted)))

    def trace(self, path: Any, inputs: dict[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
        return dict(self._call("trace", path, inputs, list(wanted)))

    def call(
        self,
        path: Any,
        function: str | None,
        inputs: dict[str, Array],
        wanted: Sequence[str],
        states: Mapping[str, str],
        is_first: bool,
    ) -> dict[str, Array]:
        arguments = path, function, inputs, list(wanted), dict(states), is_first
        return dict(self._call("call", *arguments))

    def _call(self, function: str, *arguments: object) -> Any:
        reply = self._ask(function, arguments)
        if isinstance(reply, RuntimeFailedError):
            raise reply
        return reply

    def _ask(self, function: str, arguments: Sequence[object]) -> object:
        if self._process and self._process.has_ended():
            # It ended while it was idle, which is no fault of this file.
            self._stop()
        reply = (self._process or self._start()).ask((self.job, function, arguments))
        if reply is None:
            how = how_it_ended(self._stop())
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            return RuntimeFailedError(": ".join([f"it crashed ({how})", *last_words]))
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


class OwnRuntime(Runtime):
    """One that poolbuild wrote. It runs in this process, which spares copying its tensors."""

    traces_as_it_runs = True

    def close(self) -> None:
        keep_for(None)
        super().close()

    def warm_up(self) -> None:
        pass

    def _ask(self, function: str, arguments: Sequence[object]) -> object:
        return _answer(self._module, self.job, function, arguments)


def serve(module: str, parent: Parent) -> NoReturn:
    # The first call meets the same failure, and reports it.
    with suppress(Exception):
        importlib.import_module(module)
    while True:
        parent.reply(_answer(module, *parent.next_message()))


def _answer(module: str, job: int | None, function: str, arguments: Sequence[object]) -> object:
    keep_for(job)
    try:
        return getattr(importlib.import_module(module), function)(*arguments)
    except ModuleNotFoundError as error:
        cause = f"{error.name} is not installed: install poolbuild's `verify` extra"
        return RuntimeFailedError(cause)
    except Exception as error:  # Each runtime has its own exception types.
        # A failed run may leave what was loaded unsound.
        keep_for(None)
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        return (UnsuitedError if isinstance(error, UnsuitedError) else RuntimeFailedError)(cause)
