"""Tells which needs changed while an export ran. Its key is of the needs as they were before."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from poolbuild.engine.exports.export_state import ExportState
from poolbuild.engine.inputs.digests import hash_file
from poolbuild.engine.inputs.snapshot import FileState
from poolbuild.engine.inputs.users_files import users_files
from poolbuild.engine.outputs.tree import Tree
from poolbuild.project.model import Location
from poolbuild.project.root import Project, is_within


class Interference:
    """Made just before the command starts.

    Content can't show a change that was undone, though the command may have read it. Timestamps do.
    """

    def __init__(self, project: Project, tree: Tree, state: ExportState) -> None:
        self._project, self._tree, self._state = project, tree, state
        self._ways = {x: list(self._way_to(file.location.path)) for x, file in state.needs.items()}
        self._before = {path: _status(path) for way in self._ways.values() for path in way}

    def changed_needs(self) -> list[Location]:
        """Those that were written to, replaced, removed or added."""
        touched = {x for x, before in self._before.items() if _was_touched(before, _status(x))}
        changed = {
            file.location
            for label, file in self._state.needs.items()
            if touched.intersection(self._ways[label]) or not _has_same_content(file)
        }
        for pattern in self._state.export.needs:
            now = users_files(self._project, pattern, self._tree)
            changed.update(file for file in now if file.path not in self._before)
        return sorted(changed)

    def _way_to(self, path: str) -> Iterator[str]:
        """The file, and each link and folder whose replacement would lead to another."""
        yield os.path.realpath(path)
        while not is_within(self._project.root, path):
            yield path
            path = os.path.dirname(path)


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(path)
    return None


def _was_touched(before: os.stat_result | None, now: os.stat_result | None) -> bool:
    if before is None or now is None or not os.path.samestat(before, now):
        return True
    is_written = before.st_mtime_ns != now.st_mtime_ns
    has_new_status = before.st_ctime_ns != now.st_ctime_ns
    if stat.S_ISDIR(now.st_mode):
        # Any new entry, such as __pycache__, changes both times. Being moved changes only one.
        return has_new_status and not is_written
    # A command may hard-link a need to its output, which changes nothing in it.
    return is_written or (has_new_status and now.st_nlink <= before.st_nlink)


def _has_same_content(file: FileState) -> bool:
    with suppress(OSError):
        return file.is_unchanged() or hash_file(file.location.path) == file.sha256
    return False
