"""A progress bar on the last line of a terminal."""

from __future__ import annotations

import os
import time
from typing import TextIO

from poolbuild.report.wording import printable

_WIDTH = 20
_LOG_SECONDS = 30
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """Silent unless the stream is a terminal that can erase a line."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_enabled = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._shown, self._logged = "", 0.0
        self.reset()

    def show(self, done: int, total: int, running: list[str]) -> None:
        self._done, self._total, self._running = done, total, running
        self._draw()

    def show_calibration(self, model: str, done: int, total: int) -> None:
        self._calibrating[model] = done, total
        self._draw()
        if done == total:
            del self._calibrating[model]

    def show_stage(self, model: str, stage: str) -> None:
        self._stages[model] = stage
        self._draw()

    def line_for_a_log(self) -> str:
        """Where there is no bar, what is still being verified, once in a while."""
        now = time.monotonic()
        is_verifying = not self._stages.keys().isdisjoint(self._running)
        if self._is_enabled or not is_verifying or now - self._logged < _LOG_SECONDS:
            return ""
        self._logged = now
        return f"still verifying {self._what_runs()}"

    def show_transfers(self, words: str) -> None:
        self._transfers = words
        self._draw()

    def erase(self) -> None:
        if self._shown:
            self._write("")

    def reset(self) -> None:
        self.erase()
        self._started: float | None = None
        self._logged = time.monotonic()
        self._stages: dict[str, str] = {}
        self._calibrating: dict[str, tuple[int, int]] = {}
        self._done, self._total, self._running, self._transfers = 0, 0, list[str](), ""

    def _draw(self) -> None:
        if not self._is_enabled:
            return
        if self._started is None:
            self._started = time.monotonic()
        parts = [f"{time.monotonic() - self._started:.0f}s"]
        parts[:0] = [_bar(self._done, self._total)] if self._total else []
        if self._calibrating:
            done, total = map(sum, zip(*self._calibrating.values(), strict=True))
            parts.append(f"calibrating {_bar(done, total)}")
        parts += [f"({self._transfers})"] if self._transfers else []
        line = " ".join([*parts, printable(self._what_runs())])
        # A line that wraps can't be erased. Beyond ASCII, a character may take two columns.
        columns = os.get_terminal_size(self._stream.fileno()).columns or 80
        line = line[: columns - 1 - sum(not character.isascii() for character in line[:columns])]
        if line != self._shown:
            self._write(line)

    def _what_runs(self) -> str:
        stages = self._stages
        names = (f"{x} ({stages[x]})" if x in stages else x for x in self._running)
        return ", ".join(names).replace("\n", " ")

    def _write(self, line: str) -> None:
        self._shown = line
        self._stream.write(_ERASE_LINE + line)
        self._stream.flush()


def _bar(done: int, total: int) -> str:
    return f"[{'#' * (_WIDTH * done // total):-<{_WIDTH}}] {done}/{total}"
