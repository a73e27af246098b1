"""Watch mode: build, wait until the files differ from what was built and lie still, repeat."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from poolbuild.engine.inputs.digests import signature_at
from poolbuild.engine.inputs.users_files import matching, written_by_builds
from poolbuild.engine.outputs.paths import MANIFEST_SUFFIX, TREE_LOCK
from poolbuild.engine.project_build import built_tree
from poolbuild.engine.request import Request
from poolbuild.engine.session import Session
from poolbuild.engine.watch.events import FileEvents
from poolbuild.engine.watch.running_exports import RunningExports
from poolbuild.errors import PoolbuildError, UsageError, describe_os_error
from poolbuild.jobs import CompileBatch
from poolbuild.project.discovery import Found, stem_of
from poolbuild.project.file_globs import expand
from poolbuild.project.file_names import to_path
from poolbuild.project.root import BOOKKEEPING, SETTINGS_FILES, Project, load_project
from poolbuild.project.walk import is_model_file, walk
from poolbuild.results import BuildResult
from poolbuild.targets import TARGETS

# Signatures by path. An empty one stands for a file that isn't there.
_State = dict[str, str]
_UNLISTED = "a folder that can't be listed"
_MISSING = "an output that is gone"

# Files must lie still this long. Each time they don't, as in a burst or a copy, it doubles.
_QUIET_SECONDS, _LONGEST_QUIET_SECONDS = 0.03, 0.5
# A model may fail only because it is half written. Its error waits this long for the rest.
_GRACE_SECONDS = 1.0
# A file that is held open with nothing more written is taken as it is.
_STALLED_WRITER_SECONDS = 10.0
_POLL_SECONDS = 0.25
# Events miss changes behind links and on network mounts, and can be lost.
_RESCAN_SECONDS = 1.0
# In a large project, waits grow so that scanning takes at most this share of a core.
_SCANNING_SHARE = 0.05


class Watcher:
    """Builds one project again whenever its files change."""

    def __init__(self, root: str, request: Request, session: Session, *, poll: bool) -> None:
        self._root, self._request, self._session = root, request, session
        self._is_polling = poll
        # The last settings that were sound.
        self._project: Project | None = None
        self._settings_paths = [os.path.join(root, name) for name in SETTINGS_FILES]
        self._events = FileEvents(self._matters)
        self._exports = session.export_monitor = RunningExports()
        self._warnings: list[str] = []
        self._scan_seconds = 0.0
        # Those that hold assets, or the files that exports need.
        self._need_folders: list[str] = []
        # What the last build left. Only their absence counts, so nobody's edit is undone unasked.
        self._outputs: list[str] = []

    def builds(self) -> Iterator[BuildResult]:
        # Before any thread starts, while a worker can still be forked.
        self._session.warm_up(CompileBatch)
        try:
            is_first = True
            while True:
                result, built_from = self._build()
                is_due = is_first and not self._exports.has_stopped_one
                if is_due or not self._is_premature(result, built_from):
                    warnings, self._warnings = self._warnings, []
                    yield result._replace(warnings=(*result.warnings, *warnings))
                is_first = False
                self._settle(self._await_change(built_from, float("inf")) or {})
        finally:
            self._events.close()

    def _build(self) -> tuple[BuildResult, _State]:
        """Also returns the files as they were before it, so that a change during it counts."""
        before = {path: signature_at(path) for path in self._settings_paths}
        self._outputs = []
        self._exports.begin_build()
        try:
            try:
                self._project = load_project(self._root)
            finally:
                self._follow()
                before = {**self._scan(), **before}
            with built_tree(self._project, self._request, self._session) as built:
                result = built.result
                self._outputs = list(_outputs_of(self._project, result, built.found))
        except PoolbuildError as error:
            result = BuildResult(error=str(error))
        except OSError as error:
            result = BuildResult(error=str(UsageError(*describe_os_error(error))))
        own_doing = {path: signature_at(path) for path in self._exports.end_build()}
        return result, {**self._session.sources_seen, **before, **own_doing}

    def _is_premature(self, result: BuildResult, built_from: _State) -> bool:
        """Whether it has only failures to tell of, and the files have moved on already."""
        has_news = result.removed or any(m.status in ("built", "restored") for m in result.models)
        if result.ok or has_news:
            return False
        return self._await_change(built_from, _GRACE_SECONDS) is not None

    def _await_change(self, built_from: _State, seconds: float) -> _State | None:
        deadline = time.monotonic() + seconds
        while True:
            self._follow()
            self._events.wake_up.clear()
            state = self._scan()
            if _differs(built_from, state):
                return state
            if (left := deadline - time.monotonic()) <= 0:
                return None
            pause = _POLL_SECONDS if self._is_polling else _RESCAN_SECONDS
            self._events.wake_up.wait(min(left, max(pause, self._scan_seconds / _SCANNING_SHARE)))

    def _settle(self, state: _State) -> None:
        quiet = _POLL_SECONDS if self._is_polling else _QUIET_SECONDS
        still_since = time.monotonic()
        while True:
            time.sleep(quiet)
            previous, state = state, self._scan()
            if state != previous:
                quiet, still_since = min(2 * quiet, _LONGEST_QUIET_SECONDS), time.monotonic()
            elif time.monotonic() - still_since > _STALLED_WRITER_SECONDS:
                self._events.forget_writers()
                return
            elif not self._events.is_writing():
                return

    def _scan(self) -> _State:
        started = time.perf_counter()
        # Exported sources are the build's own doing.
        seen = (path for path in self._session.sources_seen if f"/{BOOKKEEPING}/" not in path)
        paths = {*self._settings_paths, *seen}
        unlisted = {}
        for folder in walk(self._project) if self._project else ():
            paths.update(f"{folder.path}/{file}" for file in folder.files)
            if folder.error:
                unlisted[folder.path] = _UNLISTED
        paths.update(_samples_of(self._project) if self._project else ())
        paths.update(needs := list(_needs_and_assets_of(self._project)) if self._project else [])
        self._need_folders = sorted({os.path.dirname(path) for path in needs})
        state = {path: signature_at(path) for path in paths} | unlisted
        state |= {path: _MISSING for path in self._outputs if not os.path.lexists(path)}
        self._scan_seconds = time.perf_counter() - started
        return state

    def _follow(self) -> None:
        if self._is_polling:
            return
        try:
            # A folder that vanishes just now is picked up at the next look.
            with suppress(FileNotFoundError):
                sources = self._project.sources if self._project else ()
                self._events.follow([self._root, *self._need_folders], sources)
        except OSError as error:
            self._events.close()
            self._is_polling = True
            self._warnings.append(
                f"can't watch for file events ({error.strerror}); polling instead"
            )

    def _matters(self, path: str) -> bool:
        if path in self._settings_paths or path in self._session.sources_seen:
            return True
        is_output = self._project is not None and path.startswith(f"{self._project.output}/")
        return not is_output and is_model_file(os.path.basename(path))


def _samples_of(project: Project) -> Iterator[str]:
    """The globs are expanded at each look, so that a new sample is a change too."""
    for pattern in {
        pattern for table in project.every_table for pattern in table.get("samples", ())
    }:
        yield from (file.path for file in expand(pattern, project.root).files)


def _needs_and_assets_of(project: Project) -> Iterator[str]:
    needs = {(pattern, True) for export in project.exports for pattern in export.needs}
    assets = {(each, False) for table in project.every_table for each in table.get("assets", ())}
    for pattern, with_hidden in needs | assets:
        found = matching(pattern, project.root, written_by_builds(project), with_hidden=with_hidden)
        yield from (file.path for file in found.files)


def _outputs_of(project: Project, result: BuildResult, found: dict[str, Found]) -> Iterator[str]:
    # Without the lock, the folder was removed during the build, and what failed may now succeed.
    yield f"{project.output}/{TREE_LOCK}"
    for model in result.models:
        if model.artifacts:
            stem = stem_of(project, found[model.model])
            yield f"{project.output}/{to_path(stem)}{MANIFEST_SUFFIX}"
        yield from (os.path.join(project.root, to_path(asset)) for asset in model.assets)
        for artifact in model.artifacts:
            yield (path := os.path.join(project.root, to_path(artifact.path)))
            files = (f"{path}/{file}" for file in TARGETS[artifact.target].package_files)
            yield from filter(os.path.lexists, files)


def _differs(old: _State, new: _State) -> bool:
    """A path also drops out when a model stops naming it, which is no change to the file."""
    return any(old.get(path, "") != signature for path, signature in new.items()) or any(
        old[path] != signature_at(path) for path in old.keys() - new.keys()
    )
