"""What an export needs now, and whether the source that it last made is still current.

This is all of exporting that a build with nothing to do runs.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from poolbuild.engine.checksums import read_checksummed, with_checksum
from poolbuild.engine.inputs.digests import Digests
from poolbuild.engine.inputs.snapshot import FileState, read_state
from poolbuild.engine.outputs.tree import Tree
from poolbuild.engine.whole_files import remove, write_whole
from poolbuild.jobs import Digest, Json, Key
from poolbuild.project.exports import EXPORTED_FILE, Export, FolderContents
from poolbuild.project.root import Project

_SUBJECT = "export 1"


class ExportState(NamedTuple):
    """An export, with the digests that its needs have now."""

    export: Export
    # Holds `source`, a folder with what was kept of the command's files, and `record` and `log`.
    folder: str
    # By their paths from the project root.
    needs: dict[str, FileState]

    @property
    def source_folder(self) -> str:
        return f"{self.folder}/source"

    @property
    def graph(self) -> str:
        """Where its one ONNX file is kept, unless it fills a folder."""
        return f"{self.source_folder}/{EXPORTED_FILE}"

    @property
    def log(self) -> str:
        return f"{self.folder}/log"

    @property
    def inputs(self) -> Json:
        """All that decides its result, as the manifest and the lock record it."""
        digests = {label: file.sha256 for label, file in self.needs.items()}
        return {"run": list(self.export.run), "needs": digests}

    @property
    def key(self) -> Key:
        """Unlike other keys it leaves out poolbuild's code, so an upgrade runs no export again."""
        return Key(sha256(json.dumps([_SUBJECT, self.inputs]).encode()).hexdigest())

    def recorded_result(self) -> Digest | None:
        """The digest of the source that these very inputs last gave in this output folder."""
        record = read_checksummed(f"{self.folder}/record", _SUBJECT)
        return record["result"] if record and record["key"] == self.key else None

    def record_result(self, digest: Digest, contents: FolderContents) -> None:
        record = {"key": self.key, "result": digest, **contents._asdict()}
        write_whole(f"{self.folder}/record", with_checksum(record, _SUBJECT))

    def is_current(self, digests: Digests) -> bool:
        result = self.recorded_result()
        if result is None or result != digests.output(self.source_folder):
            return False
        if self.export.fills_a_folder:
            return True
        # Earlier releases recorded whatever a command wrote, and their keys still hold.
        return digests.fact(self.graph, os.stat(self.graph), "damage", damage_in) is None


def read_export_state(project: Project, export: Export, tree: Tree) -> ExportState:
    """Raises ModelError for a need that matches no file, or can't be read."""
    # Imported here, so that a project without exports doesn't pay for it.
    from poolbuild.engine.exports.needs import find_needs

    found = find_needs(project, export, tree)
    needs = {label: read_state(file, tree.ledger.digests) for label, file in found.items()}
    return ExportState(export, project.export_folder(export), needs)


def last_contents(project: Project, export: Export) -> FolderContents | None:
    """What the last good run wrote in its `{folder}`, whatever the needs are now."""
    record = read_checksummed(f"{project.export_folder(export)}/record", _SUBJECT) or {}
    graphs = tuple(record.get("graphs", ()))
    return FolderContents(graphs, tuple(record["assets"])) if graphs else None


def damage_in(graph: str) -> str | None:
    from pathlib import Path

    from poolbuild.readers.survey import damage

    return damage(Path(graph))


def remove_unused_exports(project: Project) -> None:
    """Removes what is kept for exports that the settings no longer have."""
    kept = {project.export_folder(export) for export in project.exports}
    with suppress(OSError):
        for entry in list(os.scandir(project.exports_folder)):
            if entry.path not in kept:
                remove(entry.path)
