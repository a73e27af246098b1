"""Gets artifacts into a staging folder: from the cache if it can, else by converting."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.cache.statistics import StatisticsFiles
from poolbuild.engine.execute.executor import Executor
from poolbuild.engine.inputs.digests import artifact_digest
from poolbuild.engine.inputs.keys import calibration_key, description_key
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.engine.whole_files import unique_name
from poolbuild.errors import ModelError
from poolbuild.jobs import (
    ArtifactRequest,
    CompileBatch,
    Compiled,
    CompileJob,
    Description,
    Digest,
    Key,
    Made,
    Ranges,
)
from poolbuild.targets import TARGETS
from poolbuild.threads import in_parallel


class Wanted(NamedTuple):
    """An artifact that a build needs: a whole model's, or that of one pool."""

    # The model as this target sees it.
    snapshot: Snapshot
    key: Key
    target: str
    pool: int | None = None
    # The digest of what lies at its destination. Those same bytes needn't be restored.
    present: Digest | None = None


class Obtained(NamedTuple):
    """An artifact that is ready to be published."""

    made: Made
    # None if its bytes lie at the destination already.
    staged: str | None
    was_converted: bool


class SharedWork:
    """The cache and the workers of one build, and which of its models is converting which key.

    Two models may need the same artifact, such as an equal pool. Only one converts it.
    """

    def __init__(
        self,
        cache: Cache,
        executor: Executor,
        on_calibration: Callable[[str, int, int], None],
        *,
        force: bool = False,
        threads: int = 1,
    ) -> None:
        self.cache, self.executor, self.on_calibration = cache, executor, on_calibration
        # The cores that each model may keep busy.
        self.threads = threads
        self._force = force
        self._claims: dict[Key, threading.Event] = {}

    def may_recall(self, key: Key) -> bool:
        """A forced build trusts only what it has converted itself."""
        return not self._force or (key in self._claims and self._claims[key].is_set())

    @contextmanager
    def claiming(self, keys: Sequence[Key]) -> Iterator[set[Key]]:
        """Yields the keys that no other model has taken on. On leaving, waits for the rest.

        Its own are released before it waits, so no two models can wait for each other.
        """
        done = threading.Event()
        try:
            yield {key for key in keys if self._claims.setdefault(key, done) is done}
        finally:
            done.set()
        for key in keys:
            self._claims[key].wait()


class Obtainer:
    """Fetches the artifacts of one source from the cache, and compiles those that are missing.

    All that is missing goes to the compiler at once, for every target and variant, so that it
    reads the source once.
    """

    def __init__(self, shared: SharedWork, staging: str, *, pools_only: bool) -> None:
        self._shared, self._staging, self._pools_only = shared, staging, pools_only
        self._descriptions: dict[Key, Description | ModelError] = {}
        # The names of the models that the compiler had to run for.
        self.compiled: set[str] = set()

    def obtain(
        self, wants: Sequence[Wanted], to_describe: Sequence[Snapshot] = ()
    ) -> list[Obtained | ModelError]:
        """Afterwards `description` has an answer for each snapshot that it was given."""
        found: dict[int, Obtained | ModelError] = {}

        def still_missing() -> dict[int, Wanted]:
            for index, want in enumerate(wants):
                if index not in found and (got := self._restore(want)):
                    found[index] = got
            return {index: want for index, want in enumerate(wants) if index not in found}

        missing, snapshots = still_missing(), [*to_describe, *(want.snapshot for want in wants)]
        with self._shared.claiming([want.key for want in missing.values()]) as ours:
            own = {index: want for index, want in missing.items() if want.key in ours}
            found |= self._convert(own, snapshots if own else ())
        # What others took on is in the cache by now, unless they failed or it can't be written.
        found |= self._convert(still_missing(), snapshots)
        return [found[index] for index in range(len(wants))]

    def description(self, snapshot: Snapshot) -> Description | ModelError:
        return self._descriptions[description_key(snapshot, pools_only=self._pools_only)]

    def _is_described(self, snapshot: Snapshot) -> bool:
        key = description_key(snapshot, pools_only=self._pools_only)
        may_recall = key not in self._descriptions and self._shared.may_recall(key)
        if may_recall and (found := entries.recall_description(self._shared.cache, key)):
            self._descriptions[key] = found
        return key in self._descriptions

    def _restore(self, want: Wanted) -> Obtained | None:
        cache = self._shared.cache
        made = (
            entries.recall_artifact(cache, want.key) if self._shared.may_recall(want.key) else None
        )
        if made is None:
            return None
        if artifact_digest(made.files) == want.present:
            return Obtained(made, None, was_converted=False)
        path = self._new_path(want)
        is_restored = entries.restore_files(cache, made.files, path)
        return Obtained(made, path, was_converted=False) if is_restored else None

    def _convert(
        self, wants: dict[int, Wanted], to_describe: Sequence[Snapshot]
    ) -> dict[int, Obtained | ModelError]:
        distinct = {want.key: want for want in reversed(wants.values())}
        # One job for each snapshot, found by its identity.
        jobs = {id(x): (x, list[Wanted]()) for x in to_describe if not self._is_described(x)}
        for want in reversed(distinct.values()):
            jobs.setdefault(id(want.snapshot), (want.snapshot, []))[1].append(want)
        by_key = self._compile(list(jobs.values())) if jobs else {}
        found = {}
        for index, want in wants.items():
            got = by_key[want.key]
            if want is not distinct[want.key] and isinstance(got, Obtained) and got.staged:
                entries.copy_artifact(got.made, got.staged, path := self._new_path(want))
                got = Obtained(got.made, path, was_converted=False)
            found[index] = got
        return found

    def _compile(
        self, work: list[tuple[Snapshot, list[Wanted]]]
    ) -> dict[Key, Obtained | ModelError]:
        statistics = StatisticsFiles(self._shared.cache, self._staging, self._shared.may_recall)
        batch = CompileBatch(
            tuple(self._job(snapshot, wants, statistics) for snapshot, wants in work)
        )
        names = [snapshot.model.name for snapshot, _ in work]
        self.compiled.update(names)
        try:
            results = self._shared.executor.run(
                batch, lambda progress: self._shared.on_calibration(names[0], *progress)
            )
        except (ModelError, OSError):
            _confirm(work)
            raise
        # Keys come from the snapshots. Had a file changed since, this would poison the cache.
        _confirm(work)
        statistics.store()
        found: dict[Key, Obtained | ModelError] = {}
        for (snapshot, wants), job, result in zip(work, batch.jobs, results, strict=True):
            self._note_description(snapshot, result)
            if isinstance(result, ModelError):
                found |= {want.key: result for want in wants}
            else:
                found |= self._store(wants, job, result)
        return found

    def _job(
        self, snapshot: Snapshot, wants: list[Wanted], statistics: StatisticsFiles
    ) -> CompileJob:
        settings = snapshot.model.settings
        requests = tuple(
            ArtifactRequest(
                want.target,
                Path(self._new_path(want)),
                snapshot.options_for(want.target),
                want.pool,
                self._recall_ranges(want),
                statistics.path_for(snapshot, want.target) if want.pool is None else None,
            )
            for want in wants
        )
        is_sampled = any(w.pool is None and settings.reads_samples(w.target) for w in wants)
        source = snapshot.source(with_samples=is_sampled)
        return CompileJob(source, settings.read_options, requests, self._shared.threads)

    def _recall_ranges(self, want: Wanted) -> Ranges | None:
        if want.pool is not None or not TARGETS[want.target].is_calibrated(want.snapshot.options):
            return None
        key = calibration_key(want.snapshot)
        return (
            entries.recall_ranges(self._shared.cache, key) if self._shared.may_recall(key) else None
        )

    def _note_description(self, snapshot: Snapshot, result: Compiled | ModelError) -> None:
        key = description_key(snapshot, pools_only=self._pools_only)
        if isinstance(result, ModelError):
            self._descriptions.setdefault(key, result)
        elif not isinstance(self._descriptions.get(key), Description):
            self._descriptions[key] = result.description
            entries.store_description(self._shared.cache, key, result.description)

    def _store(
        self, wants: list[Wanted], job: CompileJob, compiled: Compiled
    ) -> dict[Key, Obtained | ModelError]:
        cache = self._shared.cache
        if ranges := next(filter(None, compiled.ranges), None):
            entries.store_ranges(cache, calibration_key(wants[0].snapshot), ranges)

        def store(index: int) -> tuple[Key, Obtained | ModelError]:
            key, path = wants[index].key, str(job.requests[index].path)
            if isinstance(result := compiled.results[index], ModelError):
                return key, result
            entries.store_artifact(cache, key, result, path)
            return key, Obtained(result, path, was_converted=True)

        return dict(in_parallel(store, range(len(wants)), job.threads))

    def _new_path(self, want: Wanted) -> str:
        return f"{self._staging}/{unique_name()}.{want.target}"


def _confirm(work: list[tuple[Snapshot, list[Wanted]]]) -> None:
    for snapshot, _ in work:
        snapshot.confirm()
