"""Brings the source of one export up to date: from the cache if it can, else by its command."""

from __future__ import annotations

import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.exports.command_runner import Commands, last_lines
from poolbuild.engine.exports.export_state import ExportState, damage_in
from poolbuild.engine.exports.interference import Interference
from poolbuild.engine.exports.monitor import ExportMonitor
from poolbuild.engine.inputs.digests import artifact_digest, hash_file
from poolbuild.engine.outputs.tree import Tree, environment_within
from poolbuild.engine.whole_files import copy_file, put_in_place, remove
from poolbuild.errors import ModelError
from poolbuild.jobs import SavedFile
from poolbuild.project.exports import EXPORTED_FILE, PLACEHOLDER
from poolbuild.project.file_names import composed, to_path, to_text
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

    def __init__(
        self,
        project: Project,
        tree: Tree,
        cache: Cache,
        monitor: ExportMonitor | None,
        *,
        force: bool,
    ) -> None:
        self._project, self._tree, self._cache, self._force = project, tree, cache, force
        self._monitor = monitor
        self._commands = Commands(project.root, environment_within(project))

    def export(self, state: ExportState) -> Exported:
        """Raises ModelError or OSError, and then the last good source stays as it was."""
        started, warnings = time.perf_counter(), []
        os.makedirs(state.folder, exist_ok=True)
        with self._tree.staging() as staging:
            staged = f"{staging}/source"
            files = () if self._force else self._restore(state, staged)
            if was_run := not files:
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

    def _restore(self, state: ExportState, staged: str) -> tuple[SavedFile, ...]:
        """Empty for a miss. Earlier releases cached whatever a command wrote, so damage is one."""
        files = entries.recall_export(self._cache, state.key) or ()
        if files and entries.restore_files(self._cache, files, staged):
            if not damage_in(f"{staged}/{EXPORTED_FILE}"):
                return files
            remove(staged)
        return ()

    def _run(self, state: ExportState, staged: str) -> tuple[SavedFile, ...]:
        # The path is the same in every run, in case the exporter writes it into the model.
        written = f"{self._tree.scratch}/export-{os.path.basename(state.folder)}"
        os.mkdir(written)
        try:
            self._run_undisturbed(state, f"{written}/{EXPORTED_FILE}")
            return tuple(_take(name, written, staged) for name in self._model_files(state, written))
        finally:
            remove(written)

    def _run_undisturbed(self, state: ExportState, output: str) -> None:
        interference = Interference(self._project, self._tree, state)
        status = self._run_command(state, output, interference)
        changed = interference.changed_needs()
        if self._monitor:
            self._monitor.ended(self._project, state.export, changed)
        if status and status < 0:
            raise self._failure(state, f"was ended by a signal ({signal.strsignal(-status)})")
        if status:
            raise self._failure(state, f"failed with exit status {status}")
        if changed:
            label = changed[0].label
            event = "changed" if composed(label) in state.needs else "appeared among its needs"
            remedy = (
                "build again; if the command itself writes that file, narrow needs to leave it "
                f"out, or write it beside {PLACEHOLDER}"
            )
            raise self._error(state, f"was running while {label} {event}", remedy)
        if status is None:
            raise self._error(state, "was stopped, as its settings changed", "")

    def _run_command(self, state: ExportState, output: str, needs: Interference) -> int | None:
        command = [to_path(word).replace(PLACEHOLDER, output) for word in state.export.run]
        monitor, project, export = self._monitor, self._project, state.export
        is_void = (
            (lambda: monitor.is_void(project, export, needs.changed_needs())) if monitor else None
        )
        try:
            return self._commands.run(command, f"{state.folder}/log", is_void)
        except OSError as error:
            if error.filename != command[0]:
                raise
            cause = f"can't start {export.run[0]!r} ({error.strerror})"
            remedy = "run starts with a program on PATH, or its path from the project root"
            raise self._error(state, cause, remedy) from None

    def _model_files(self, state: ExportState, written: str) -> list[str]:
        """The ONNX file and its external data. Whatever else the command wrote is dropped."""
        graph = f"{written}/{EXPORTED_FILE}"
        if os.path.isdir(graph):
            raise self._failure(state, f"made a folder at {PLACEHOLDER}, and not an ONNX file")
        if not (os.path.isfile(graph) and os.path.getsize(graph)):
            raise self._failure(state, f"wrote nothing to {PLACEHOLDER}")
        names = external_locations(Path(graph))
        for name in names:
            data = f"{written}/{to_path(name)}"
            if not os.path.isfile(data):
                cause = f"wrote a model whose external data {name!r} isn't beside it"
                raise self._error(state, cause, f"write that data in the folder of {PLACEHOLDER}")
            if real := escape_of(data, graph, [self._project.root]):
                cause = f"wrote external data {name!r} that leads to {to_text(real)}"
                remedy = (
                    f"if that file belongs in the artifact, list its folder in {TRUSTED_FOLDERS}"
                )
                raise self._error(state, f"{cause}, which is no file of the project", remedy)
        if damage := damage_in(graph):
            raise self._failure(state, f"wrote {damage}")
        return sorted({EXPORTED_FILE, *names})

    def _warnings(self, state: ExportState, result: str) -> list[str]:
        warnings = [
            f"its export runs {word}, which is not in needs, so a change to it goes unnoticed"
            for word in state.export.run
            if word.endswith(_SCRIPTS) and not os.path.isabs(word)
            if composed(os.path.normpath(word)) not in state.needs
            if os.path.isfile(os.path.join(self._project.root, to_path(word)))
        ]
        if state.recorded_result() not in (None, result) and _has_whole_source(state):
            warnings.append("its export doesn't repeat its bytes: the same needs gave another file")
        return warnings

    def _failure(self, state: ExportState, cause: str) -> ModelError:
        log = f"{state.folder}/log"
        if not (lines := last_lines(log)):
            return self._error(
                state, f"{cause}, and printed nothing", "build again, or correct its command"
            )
        shown = [*(f"| {line}" for line in lines), f"all of it is in {self._project.label(log)}"]
        return self._error(state, f"{cause}; its output ends:", "\n".join(shown))

    def _error(self, state: ExportState, cause: str, remedy: str) -> ModelError:
        cause = f"the export {state.export.name!r} {cause}"
        return ModelError(cause, remedy, file=self._project.settings_file)


def _has_whole_source(state: ExportState) -> bool:
    graph = f"{state.source_folder}/{EXPORTED_FILE}"
    return not (os.path.isfile(graph) and damage_in(graph))


def _take(name: str, written: str, staged: str) -> SavedFile:
    """Moves one file. A link is copied, as what it leads to may change."""
    source, destination = f"{written}/{to_path(name)}", f"{staged}/{to_path(name)}"
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    is_own = os.path.realpath(source) == os.path.join(os.path.realpath(written), to_path(name))
    (os.replace if is_own and os.stat(source).st_nlink == 1 else copy_file)(source, destination)
    return SavedFile(to_path(name), hash_file(destination), os.path.getsize(destination))
