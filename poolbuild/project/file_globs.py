"""Finding the files that the globs in `samples`, `needs` and `assets` name."""

from __future__ import annotations

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from poolbuild.project.file_names import composed, path_of, to_text
from poolbuild.project.model import Location
from poolbuild.project.root import is_within

# Whether a wildcard passes over an entry. It is also given the part of the glob that matched it.
PassesOver = Callable[[os.DirEntry[str], str], bool]
# What file browsers, archivers and network disks leave in any folder, in lower case.
_LITTER = (".ds_store", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir")


class Matches(NamedTuple):
    """What a glob comes to. Both lists are in order."""

    files: list[Location]
    # Those in which a new entry could be a match, or lead to one.
    folders: list[Location]


def is_litter_name(name: str) -> bool:
    return name.lower() in _LITTER or name.startswith("._") or name.endswith(":Zone.Identifier")


def is_hidden_or_litter(entry: os.DirEntry[str], part: str) -> bool:
    return is_litter_name(entry.name) or (entry.name.startswith(".") and not part.startswith("."))


def expand(pattern: str, root: str, passes_over: PassesOver = is_hidden_or_litter) -> Matches:
    """As in a shell: `*` stays within a folder, and `**` goes down."""
    search = _Search(passes_over)
    parts = [part for part in composed(pattern).split("/") if part]
    if not pattern.endswith("/"):
        search.follow("/" if pattern.startswith("/") else root, parts)
    # A name always matches itself, even with brackets in it.
    search.follow(path_of(root, pattern), [])

    def located(paths: set[str]) -> list[Location]:
        return [Location(path, to_text(os.path.relpath(path, root))) for path in sorted(paths)]

    return Matches(located(search.files), located(search.folders))


class _Search:
    """What one glob has led to so far."""

    def __init__(self, passes_over: PassesOver) -> None:
        self._passes_over = passes_over
        self.files: set[str] = set()
        self.folders: set[str] = set()

    def follow(self, path: str, parts: list[str]) -> None:
        if not parts:
            if os.path.lexists(path) and not os.path.isdir(path):
                self.files.add(path)
        elif parts[0] == "**":
            self._descend(path, parts[1:] or ["*"], ())
        elif any(mark in parts[0] for mark in "*?["):
            for entry in self._entries(path, parts[0]):
                if fnmatchcase(composed(to_text(entry.name)), parts[0]):
                    self.follow(entry.path, parts[1:])
        else:
            named = path_of(path, parts[0])
            if os.path.lexists(named):
                self.follow(named, parts[1:])
            elif os.path.isdir(path):
                self.folders.add(path)

    def _descend(self, folder: str, parts: list[str], trail: tuple[str, ...]) -> None:
        """Links are followed, except those that lead back up."""
        real = os.path.realpath(folder)
        if not any(is_within(visited, real) for visited in trail):
            self.follow(folder, parts)
            for entry in self._entries(folder, "**"):
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    self._descend(entry.path, parts, (*trail, real))

    def _entries(self, folder: str, part: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listed:
                entries = list(listed)
        except OSError:
            return []
        self.folders.add(folder)
        return [entry for entry in entries if not self._passes_over(entry, part)]
