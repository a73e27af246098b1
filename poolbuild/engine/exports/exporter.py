"""Brings the source of one export up to date: from the cache if it can, else by its command."""

from __future__ import annotations

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.exports.commands import Commands, last_lines
from poolbuild.engine.exports.state import ExportState
from poolbuild.engine.files import copy_file, put_in_place, remove
from poolbuild.engine.inputs.digests import artifact_digest, hash_file
from poolbuild.engine.outputs.tree import Tree
from poolbuild.errors import ModelError
from poolbuild.jobs import SavedFile
from poolbuild.project.exports import EXPORTED_FILE, PLACEHOLDER
from poolbuild.project.names import composed, to_path, to_text
from poolbuild.project.reach import TRUSTED_FOLDERS, escape_of
from poolbuild.project.root import Project
from poolbuild.readers.survey import external_locations

_SCRIPTS = (".py", ".sh")


class Exported(NamedTuple):
    """How an export's source was brought up to date."""

    # False if it came from the cache.
    was_run: bool
    seconds: float
    warnings: tuple[str, ...] = ()


class Exporter:
    """For all the exports of one build. The scheduler calls `show_progress` and `abandon`."""

    def __init__(self, project: Project, tree: Tree, cache: Cache, *, force: bool) -> None:
        self._project, self._tree, self._cache, self._force = project, tree, cache, force
        self._commands = Commands()

    def export(self, state: ExportState) -> Exported:
        """Raises ModelError or OSError, and then the last good source stays as it was."""
        started, warnings = time.perf_counter(), []
        os.makedirs(state.folder, exist_ok=True)
        with self._tree.staging() as staging:
            staged = f"{staging}/source"
            files = None if self._force else entries.recall_export(self._cache, state.key)
            was_run = not (files and entries.restore_files(self._cache, files, staged))
            if was_run or not files:
                files = self._run(state, staged)
                entries.store_export(self._cache, state.key, files, staged)
                warnings = self._warnings(state, artifact_digest(files))
            put_in_place(staged, state.source_folder)
        state.record_result(artifact_digest(files))
        return Exported(was_run, time.perf_counter() - started, tuple(warnings))

    def show_progress(self) -> None:
        self._cache.show_progress()

    def abandon(self) -> None:
        self._commands.stop()
        self._cache.abandon()

    def _run(self, state: ExportState, staged: str) -> tuple[SavedFile, ...]:
        # The path is the same in every run, in case the exporter writes it into the model.
        written = f"{self._tree.scratch}/export-{os.path.basename(state.folder)}"
        os.mkdir(written)
        try:
            self._run_command(state, f"{written}/{EXPORTED_FILE}")
            self._confirm_needs(state)
            return tuple(_take(name, written, staged) for name in self._model_files(state, written))
        finally:
            remove(written)

    def _run_command(self, state: ExportState, output: str) -> None:
        command = [to_path(word).replace(PLACEHOLDER, output) for word in state.export.run]
        try:
            status = self._commands.run(command, self._project.root, f"{state.folder}/log")
        except OSError as error:
            if error.filename != command[0]:
                raise
            cause = f"can't start {state.export.run[0]!r} ({error.strerror})"
            remedy = "run starts with a program on PATH, or its path from the project root"
            raise self._error(state, cause, remedy) from None
        if status < 0:
            raise self._failure(state, f"was ended by a signal ({signal.strsignal(-status)})")
        if status:
            raise self._failure(state, f"failed with exit status {status}")
        if os.path.isdir(output):
            raise self._failure(state, f"made a folder at {PLACEHOLDER}, and not an ONNX file")
        if not (os.path.isfile(output) and os.path.getsize(output)):
            raise self._failure(state, f"wrote nothing to {PLACEHOLDER}")

    def _confirm_needs(self, state: ExportState) -> None:
        """The key is of the needs as they were before, so a later state must not be cached."""
        for label, file in state.needs.items():
            if not os.path.isfile(file.location.path) or (
                not file.is_unchanged() and hash_file(file.location.path) != file.sha256
            ):
                remedy = "build again; if the command itself writes it, take it out of needs"
                raise self._error(state, f"was running while {label} changed", remedy)

    def _model_files(self, state: ExportState, written: str) -> list[str]:
        """The ONNX file and its external data. Whatever else the command wrote is dropped."""
        names = external_locations(Path(written, EXPORTED_FILE))
        for name in names:
            if not os.path.isfile(f"{written}/{to_path(name)}"):
                cause = f"wrote a model whose external data {name!r} isn't beside it"
                raise self._error(state, cause, f"write that data in the folder of {PLACEHOLDER}")
            graph, data = f"{written}/{EXPORTED_FILE}", f"{written}/{to_path(name)}"
            if real := escape_of(data, graph, [self._project.root]):
                cause = f"wrote external data {name!r} that leads to {to_text(real)}"
                remedy = (
                    f"if that file belongs in the artifact, list its folder in {TRUSTED_FOLDERS}"
                )
                raise self._error(state, f"{cause}, which is no file of the project", remedy)
        return sorted({EXPORTED_FILE, *names})

    def _warnings(self, state: ExportState, result: str) -> list[str]:
        warnings = [
            f"its export runs {word}, which is not in needs, so a change to it goes unnoticed"
            for word in state.export.run
            if word.endswith(_SCRIPTS) and not os.path.isabs(word)
            if composed(os.path.normpath(word)) not in state.needs
            if os.path.isfile(os.path.join(self._project.root, to_path(word)))
        ]
        if state.recorded_result() not in (None, result):
            warnings.append("its export doesn't repeat its bytes: the same needs gave another file")
        return warnings

    def _failure(self, state: ExportState, cause: str) -> ModelError:
        log = f"{state.folder}/log"
        if not (lines := last_lines(log)):
            return self._error(state, f"{cause}, and printed nothing", "correct its command")
        shown = [*(f"| {line}" for line in lines), f"all of it is in {self._project.label(log)}"]
        return self._error(state, f"{cause}; its output ends:", "\n".join(shown))

    def _error(self, state: ExportState, cause: str, remedy: str) -> ModelError:
        cause = f"the export {state.export.name!r} {cause}"
        return ModelError(cause, remedy, file=self._project.settings_file)


def _take(name: str, written: str, staged: str) -> SavedFile:
    """Moves one file. A link is copied, as what it leads to may change."""
    source, destination = f"{written}/{to_path(name)}", f"{staged}/{to_path(name)}"
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    is_own = os.path.realpath(source) == os.path.join(os.path.realpath(written), to_path(name))
    (os.replace if is_own and os.stat(source).st_nlink == 1 else copy_file)(source, destination)
    return SavedFile(to_path(name), hash_file(destination), os.path.getsize(destination))
