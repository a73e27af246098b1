"""Recognises the project's sources among its outputs, where links can make one path of the two."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from poolbuild.engine.outputs.strangers import leaves
from poolbuild.project.root import Project, is_within
from poolbuild.project.walk import Folder, walk


class SourceGuard:
    """It lists the source folders only when it must, which few builds make it do."""

    def __init__(self, project: Project, files_read: Iterable[str]) -> None:
        """`files_read` adds those that only a graph or a setting names."""
        self._project, self._files_read = project, files_read

    def is_source(self, path: str) -> bool:
        """Whether what lies there is a model's file, or a folder with one in it."""
        with suppress(OSError):
            return any(_identity(os.lstat(leaf)) in self._identities for leaf in leaves(path))
        return False

    def is_among_sources(self, path: str) -> bool:
        """Whether a link takes this output's path into a folder that is searched for models."""
        folder = os.path.realpath(os.path.dirname(path))
        return not is_within(folder, os.path.realpath(self._project.output)) and any(
            folder == os.path.realpath(searched.path) for searched in self._folders
        )

    @cached_property
    def _folders(self) -> list[Folder]:
        return list(walk(self._project))

    @cached_property
    def _identities(self) -> set[tuple[int, int]]:
        found = [f"{folder.path}/{file}" for folder in self._folders for file in folder.files]
        identities = set()
        for path in (*found, *self._files_read):
            with suppress(OSError):
                identities.add(_identity(os.stat(path)))
        return identities


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
