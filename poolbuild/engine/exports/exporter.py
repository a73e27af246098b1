"""Brings the source of one export up to date: from the cache if it can, else by its command."""

from __future__ import annotations

import os
import signal
import time
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.exports.command_runner import CommandRunner, last_lines
from poolbuild.engine.exports.export_state import ExportState, damage_in
from poolbuild.engine.exports.interference import Interference
from poolbuild.engine.exports.monitor import ExportMonitor
from poolbuild.engine.exports.written_files import BadResult, contents_of, files_to_keep, take
from poolbuild.engine.inputs.digests import artifact_digest
from poolbuild.engine.outputs.tree import Tree, environment_within
from poolbuild.engine.whole_files import put_in_place, remove
from poolbuild.errors import ModelError
from poolbuild.jobs import SavedFile
from poolbuild.project.exports import EXPORTED_FILE, OUTPUT, FolderContents, is_graph
from poolbuild.project.file_names import composed, to_path, to_text
from poolbuild.project.root import Project

_SCRIPTS = (".py", ".sh")


class Exported(NamedTuple):
    """How an export's source was brought up to date."""

    # False if it came from the cache.
    was_run: bool
    seconds: float
    warnings: tuple[str, ...] = ()


class Exporter:
    """For all the exports of one build. It is also their scheduler's `Background`."""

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
        self._runner = CommandRunner(project.root, environment_within(project))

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
            contents = FolderContents((), ())
            if state.export.fills_a_folder:
                contents = contents_of(staged, [to_text(file.name) for file in files])
            put_in_place(staged, state.source_folder)
        state.record_result(artifact_digest(files), contents)
        return Exported(was_run, time.perf_counter() - started, tuple(warnings))

    def show_progress(self) -> None:
        self._cache.show_progress()

    def abandon(self) -> None:
        self._runner.stop()
        self._cache.abandon()

    def _restore(self, state: ExportState, staged: str) -> tuple[SavedFile, ...]:
        """Empty for a miss. Earlier releases cached whatever a command wrote, so damage is one."""
        files = entries.recall_export(self._cache, state.key)
        is_model = is_graph if state.export.fills_a_folder else EXPORTED_FILE.__eq__
        graphs = [file.name for file in files if is_model(file.name)]
        if graphs and entries.restore_files(self._cache, files, staged):
            if not any(damage_in(f"{staged}/{graph}") for graph in graphs):
                return files
            remove(staged)
        return ()

    def _run(self, state: ExportState, staged: str) -> tuple[SavedFile, ...]:
        # The path is the same in every run, in case the exporter writes it into the model.
        written = f"{self._tree.scratch}/export-{os.path.basename(state.folder)}"
        os.mkdir(written)
        export = state.export
        try:
            self._run_undisturbed(
                state, written if export.fills_a_folder else f"{written}/{EXPORTED_FILE}"
            )
            return take(files_to_keep(export, written, self._project.root), written, staged)
        except BadResult as bad:
            if bad.remedy:
                raise self._error(state, bad.cause, bad.remedy) from None
            raise self._failure(state, bad.cause) from None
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
            place = "elsewhere" if state.export.fills_a_folder else f"beside {OUTPUT}"
            remedy = (
                "build again; if the command itself writes that file, narrow needs to leave it "
                f"out, or write it {place}"
            )
            raise self._error(state, f"was running while {label} {event}", remedy)
        if status is None:
            raise self._error(state, "was stopped, as its settings changed", "")

    def _run_command(
        self, state: ExportState, output: str, interference: Interference
    ) -> int | None:
        monitor, project, export = self._monitor, self._project, state.export
        command = [to_path(word).replace(export.placeholder, output) for word in export.run]

        def is_void() -> bool:
            return bool(monitor and monitor.is_void(project, export, interference.changed_needs()))

        try:
            return self._runner.run(command, state.log, is_void if monitor else None)
        except OSError as error:
            if error.filename != command[0]:
                raise
            cause = f"can't start {export.run[0]!r} ({error.strerror})"
            remedy = "run starts with a program on PATH, or its path from the project root"
            raise self._error(state, cause, remedy) from None

    def _warnings(self, state: ExportState, result: str) -> list[str]:
        warnings = [
            f"its export runs {word}, which is not in needs, so a change to it goes unnoticed"
            for word in state.export.run
            if word.endswith(_SCRIPTS) and not os.path.isabs(word)
            if composed(os.path.normpath(word)) not in state.needs
            if os.path.isfile(os.path.join(self._project.root, to_path(word)))
        ]
        if state.recorded_result() not in (None, result) and not _is_damaged(state.graph):
            warnings.append("its export doesn't repeat its bytes: the same needs gave another file")
        return warnings

    def _failure(self, state: ExportState, cause: str) -> ModelError:
        if not (lines := last_lines(state.log)):
            return self._error(
                state, f"{cause}, and printed nothing", "build again, or correct its command"
            )
        log = self._project.label(state.log)
        shown = [*(f"| {line}" for line in lines), f"all of it is in {log}"]
        return self._error(state, f"{cause}; its output ends:", "\n".join(shown))

    def _error(self, state: ExportState, cause: str, remedy: str) -> ModelError:
        cause = f"the export {state.export.name!r} {cause}"
        return ModelError(cause, remedy, file=self._project.settings_file)


def _is_damaged(graph: str) -> bool:
    return os.path.isfile(graph) and bool(damage_in(graph))
