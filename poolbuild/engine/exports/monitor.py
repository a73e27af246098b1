"""How a watcher follows the exports of its builds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from poolbuild.project.exports import Export
from poolbuild.project.model import Location
from poolbuild.project.root import Project


class ExportMonitor(Protocol):
    """Called from each export's thread, with the needs that have changed since it started."""

    def is_void(self, project: Project, export: Export, changed: Sequence[Location]) -> bool:
        """Asked again and again while the command runs. True ends it."""

    def ended(self, project: Project, export: Export, changed: Sequence[Location]) -> None:
        """However the command ended."""
