"""How a watcher deals with changes that come while an export runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from poolbuild.errors import UsageError
from poolbuild.project.exports import Export
from poolbuild.project.file_names import path_of
from poolbuild.project.model import Location
from poolbuild.project.root import Project, load_project

# Nothing tells the user's edit from a command's own writing, except that the command writes in
# every run. So only this many builds in a row start again for a need that changed under an export.
# A file that the export names is seldom its log, and is most likely being edited.
_RESTARTS, _RESTARTS_FOR_A_NAMED_FILE = 1, 4


class RunningExports:
    """Stops an export whose result is void, and keeps one from setting itself off for ever."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # How many builds in a row have started again.
        self._restarts = 0
        # The rest is of one build. For each need that changed, whether to build again for it.
        self._changed: dict[str, bool] = {}
        self._unlisted: set[Export] = set()
        self.has_stopped_one = False

    def is_void(self, project: Project, export: Export, changed: Sequence[Location]) -> bool:
        is_void = self._is_withdrawn(project, export) or any(
            self._may_restart(project, export, file) for file in changed
        )
        if is_void:
            self.has_stopped_one = True
        return is_void

    def ended(self, project: Project, export: Export, changed: Sequence[Location]) -> None:
        with self._lock:
            for file in changed:
                may_restart = self._may_restart(project, export, file)
                self._changed[file.path] = self._changed.get(file.path, False) or may_restart

    def begin_build(self) -> None:
        self._changed, self._unlisted, self.has_stopped_one = {}, set(), False

    def end_build(self) -> list[str]:
        """The paths whose changes so far are taken for an export's own, and start no build."""
        self._restarts = self._restarts + 1 if any(self._changed.values()) else 0
        return [path for path, may_restart in self._changed.items() if not may_restart]

    def _may_restart(self, project: Project, export: Export, file: Location) -> bool:
        is_named = any(path_of(project.root, x) == file.path for x in (*export.run, *export.needs))
        return self._restarts < (_RESTARTS_FOR_A_NAMED_FILE if is_named else _RESTARTS)

    def _is_withdrawn(self, project: Project, export: Export) -> bool:
        """Only on the second look, as a file that is being saved is empty for a moment."""
        try:
            is_listed = export in load_project(project.root).exports
        except UsageError:
            is_listed = True
        was_unlisted = export in self._unlisted
        (self._unlisted.discard if is_listed else self._unlisted.add)(export)
        return was_unlisted and not is_listed
