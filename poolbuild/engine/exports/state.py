"""What an export needs now, and whether the source that it last made is still current.

This is all of exporting that a build with nothing to do runs.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from poolbuild.engine.checksummed import read_checksummed, with_checksum
from poolbuild.engine.files import remove, write_whole
from poolbuild.engine.inputs.digests import Digests
from poolbuild.engine.inputs.snapshot import FileState, read_state
from poolbuild.errors import ModelError
from poolbuild.jobs import Json
from poolbuild.project.exports import Export
from poolbuild.project.model import Location
from poolbuild.project.names import composed, to_path
from poolbuild.project.root import BOOKKEEPING, Project, is_within
from poolbuild.project.samples import files_matching

_SUBJECT = "export 1"


class ExportState(NamedTuple):
    """An export, with the digests that its needs have now."""

    export: Export
    # Holds `source`, a folder with the ONNX file and its external data, and `record` and `log`.
    folder: str
    # By their paths from the project root.
    needs: dict[str, FileState]

    @property
    def source_folder(self) -> str:
        return f"{self.folder}/source"

    @property
    def inputs(self) -> Json:
        """All that decides its result, as the manifest and the lock record it."""
        digests = {label: file.sha256 for label, file in self.needs.items()}
        return {"run": list(self.export.run), "needs": digests}

    @property
    def key(self) -> str:
        """Unlike other keys it leaves out poolbuild's code, so an upgrade runs no export again."""
        return sha256(json.dumps([_SUBJECT, self.inputs]).encode()).hexdigest()

    def recorded_result(self) -> str | None:
        """The digest of the source that these very inputs last gave in this output folder."""
        record = read_checksummed(f"{self.folder}/record", _SUBJECT)
        return record["result"] if record and record["key"] == self.key else None

    def record_result(self, digest: str) -> None:
        record = with_checksum({"key": self.key, "result": digest}, _SUBJECT)
        write_whole(f"{self.folder}/record", record)

    def is_current(self, digests: Digests) -> bool:
        result = self.recorded_result()
        return result is not None and result == digests.output(self.source_folder)


def read_export_state(project: Project, export: Export, digests: Digests) -> ExportState:
    """Raises ModelError for a need that matches no file, or can't be read."""
    found: dict[str, Location] = {}
    for pattern in export.needs:
        if not (matching := files_needed(project, pattern)):
            raise ModelError(
                f"the export {export.name!r} needs {pattern!r}, which matches no file",
                "correct it: it starts from the project root, and only ** crosses folders",
                file=project.settings_file,
            )
        found |= {composed(location.label): location for location in matching}
    needs = {label: read_state(found[label], digests) for label in sorted(found)}
    return ExportState(export, project.export_folder(export), needs)


def files_needed(project: Project, pattern: str) -> list[Location]:
    """A folder stands for all in it. What builds and Python write there is never a need."""
    if os.path.isdir(os.path.join(project.root, to_path(pattern))):
        import glob

        pattern = f"{glob.escape(pattern.rstrip('/'))}/**"
    return [
        file
        for file in files_matching(pattern, project.root)
        if not is_within(file.path, project.output) and "__pycache__" not in file.label.split("/")
    ]


def remove_unused_exports(project: Project) -> None:
    """Removes what is kept for exports that the settings no longer have."""
    kept = {project.export_folder(export) for export in project.exports}
    with suppress(OSError):
        for entry in list(os.scandir(f"{project.output}/{BOOKKEEPING}/exports")):
            if entry.path not in kept:
                remove(entry.path)
