"""Errors that say where, what, and what to do next."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Self

# An error has to fit a screen, with its remedy in sight.
_MOST_LINES, _LONGEST_LINE, _MOST_CHARACTERS = 14, 600, 1400


class PoolbuildError(Exception):
    """A problem that the user can fix. Printed without a traceback."""

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        file: str | None = None,
        line: int | None = None,
        layer: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.file = file
        self.line = line
        self.layer = layer

    def at(
        self, *, file: str | None = None, line: int | None = None, layer: str | None = None
    ) -> Self:
        """Fill in the parts of the location that are still unknown."""
        self.file = self.file or file
        self.line = self.line or line
        self.layer = self.layer or layer
        return self

    def along_with(self, other: PoolbuildError) -> Self:
        """Add another problem of the same file, whose remedy goes before the line to paste."""
        self.cause = "\n".join([self.cause, f"also, {other._located(file=None)}"])
        remedies = (other.remedy, self.remedy)
        self.remedy = "\n".join(dict.fromkeys(filter(None, remedies)))
        return self

    def _located(self, file: str | None) -> str:
        parts = []
        if file:
            parts.append(f"{file}:{self.line}" if self.line else file)
        if self.layer:
            parts.append(f"layer {self.layer!r}")
        return ": ".join([*parts, self.cause])

    def __str__(self) -> str:
        lines = _shortened(self._located(self.file).split("\n"))
        return "\n  ".join([*lines, *self.remedy.splitlines()])


def _shortened(lines: list[str]) -> list[str]:
    """The first lines that fit, each without its middle if it is very long."""
    half, shown = _LONGEST_LINE // 2, list[str]()
    for line in lines[:_MOST_LINES]:
        if sum(map(len, shown)) < _MOST_CHARACTERS - _LONGEST_LINE:
            shown.append(line if len(line) <= _LONGEST_LINE else f"{line[:half]}...{line[-half:]}")
    return shown if len(shown) == len(lines) else [*shown, f"and {len(lines) - len(shown)} more"]


class UsageError(PoolbuildError):
    """Bad arguments or settings: nothing was built."""


class ModelError(PoolbuildError):
    """One model can't be read or converted."""

    def __reduce__(self) -> tuple[object, ...]:
        """It reaches the engine as the plain class, without what a subclass holds of a graph."""
        place = {"file": self.file, "line": self.line, "layer": self.layer}
        return ModelError, (self.cause, self.remedy), place


class UnsupportedError(ModelError):
    """The model is sound, but it uses something that poolbuild or the target lacks."""


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A remedy that names the closest of the known words, if one is close."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    closest = difflib.get_close_matches(word.lower(), sorted(by_lower_case), n=1)
    return f"did you mean {by_lower_case[closest[0]]!r}?" if closest else otherwise


def listing(names: Iterable[str], most: int = 8) -> str:
    return first_few([repr(name) for name in names], most)


def first_few(items: Sequence[str], most: int = 5) -> str:
    """As "a, b and 3 more"."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def describe_os_error(error: OSError) -> tuple[str, str]:
    """The cause and the remedy of a failed file operation."""
    import errno

    remedies = {
        errno.ENOSPC: "free some disk space and build again",
        errno.EDQUOT: "free some disk space and build again",
        errno.EFBIG: "raise the file size limit, or build on another disk",
        errno.EACCES: "check the permissions",
        errno.EPERM: "check the permissions",
        errno.EROFS: "use a folder that can be written",
        errno.ENOENT: "check the path",
        errno.ENAMETOOLONG: "use a shorter name",
    }
    cause = error.strerror or str(error)
    if error.filename:
        cause = f"{cause}: {error.filename}"
    return cause, remedies.get(error.errno or 0, "fix that and build again")


def internal_error(error: Exception) -> ModelError:
    if os.environ.get("POOLBUILD_DEBUG"):
        import traceback

        traceback.print_exception(error)
    summary = str(error).partition("\n")[0]
    return ModelError(
        f"internal error: {type(error).__name__}: {summary}",
        "this is a bug in poolbuild; please report it, with the traceback from POOLBUILD_DEBUG=1",
    )
