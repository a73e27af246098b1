"""Gets artifacts into a staging folder: from the cache if it can, else by converting."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine.cache import entries
from poolbuild.engine.cache.protocol import Cache
from poolbuild.engine.execute.executor import Executor
from poolbuild.engine.files import unique_name
from poolbuild.engine.inputs.digests import artifact_digest
from poolbuild.engine.inputs.keys import description_key
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactRequest, Compiled, CompileJob, Description, Made
from poolbuild.threads import in_parallel


class Wanted(NamedTuple):
    key: str
    target: str
    pool: int | None = None
    # The digest of what lies at its destination. Those same bytes needn't be restored.
    present: str | None = None


class Obtained(NamedTuple):
    made: Made
    # None if its bytes lie at the destination already.
    staged: str | None
    was_converted: bool


class SharedWork:
    """The cache and the workers of one build, and which of its models is converting which key.

    Two models may need the same artifact, such as an equal pool. Only one converts it.
    """

    def __init__(
        self, cache: Cache, executor: Executor, *, force: bool = False, threads: int = 1
    ) -> None:
        self.cache, self.executor = cache, executor
        # The cores that each model may keep busy.
        self.threads = threads
        self._force = force
        self._claims: dict[str, threading.Event] = {}

    def may_recall(self, key: str) -> bool:
        """A forced build trusts only what it has converted itself."""
        return not self._force or (key in self._claims and self._claims[key].is_set())

    @contextmanager
    def claiming(self, keys: Sequence[str]) -> Iterator[set[str]]:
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
    """Fetches a model's artifacts from the cache, and compiles those that are missing."""

    def __init__(
        self, shared: SharedWork, snapshot: Snapshot, staging: str, *, pools_only: bool
    ) -> None:
        self._shared, self._snapshot, self._staging = shared, snapshot, staging
        self._description_key = description_key(snapshot, pools_only=pools_only)
        self._description: Description | None = None
        self.ran_compiler = False

    def obtain(self, wants: Sequence[Wanted]) -> list[Obtained | ModelError]:
        found: dict[int, Obtained | ModelError] = {}

        def still_missing() -> dict[int, Wanted]:
            for index, want in enumerate(wants):
                if index not in found and (got := self._restore(want)):
                    found[index] = got
            return {index: want for index, want in enumerate(wants) if index not in found}

        missing = still_missing()
        with self._shared.claiming([want.key for want in missing.values()]) as ours:
            found |= self._convert({i: want for i, want in missing.items() if want.key in ours})
        # What others took on is in the cache by now, unless they failed or it can't be written.
        found |= self._convert(still_missing())
        return [found[index] for index in range(len(wants))]

    def describe(self, if_converting: Wanted | None = None) -> Description:
        """The model's description. Unless the cache has it, the source is read for it.

        That read converts `if_converting` too, as only a conversion needs the weights, and so
        finds what is wrong with them.
        """
        if self._description is None and self._shared.may_recall(self._description_key):
            self._description = entries.recall_description(
                self._shared.cache, self._description_key
            )
        return self._description or self._compile([if_converting] if if_converting else [])[0]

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
        return Obtained(made, path, False) if entries.restore_artifact(cache, made, path) else None

    def _convert(self, wants: dict[int, Wanted]) -> dict[int, Obtained | ModelError]:
        if not wants:
            return {}
        distinct = {want.key: want for want in reversed(wants.values())}
        _, by_key = self._compile(list(distinct.values())[::-1])
        found = {}
        for index, want in wants.items():
            got = by_key[want.key]
            if want is not distinct[want.key] and isinstance(got, Obtained) and got.staged:
                entries.copy_artifact(got.made, got.staged, path := self._new_path(want))
                got = Obtained(got.made, path, was_converted=False)
            found[index] = got
        return found

    def _compile(self, wants: list[Wanted]) -> tuple[Description, dict[str, Obtained | ModelError]]:
        snapshot, cache = self._snapshot, self._shared.cache
        requests = tuple(
            ArtifactRequest(
                want.target,
                Path(self._new_path(want)),
                snapshot.model.settings.options_for(want.target),
                want.pool,
            )
            for want in wants
        )
        settings = snapshot.model.settings
        is_sampled = any(w.pool is None and settings.reads_samples(w.target) for w in wants)
        source = snapshot.source(with_samples=is_sampled)
        job = CompileJob(source, settings.read_options, requests, self._shared.threads)
        self.ran_compiler = True
        try:
            compiled: Compiled = self._shared.executor.run(job)
        except (ModelError, OSError):
            snapshot.confirm()
            raise
        # Keys come from the snapshot. Had a file changed since, this would poison the cache.
        snapshot.confirm()
        if self._description is None:
            self._description = compiled.description
            entries.store_description(cache, self._description_key, compiled.description)

        def store(index: int) -> tuple[str, Obtained | ModelError]:
            key, path, result = wants[index].key, str(requests[index].path), compiled.results[index]
            if isinstance(result, ModelError):
                return key, result
            entries.store_artifact(cache, key, result, path)
            return key, Obtained(result, path, was_converted=True)

        return compiled.description, dict(in_parallel(store, range(len(wants)), job.threads))

    def _new_path(self, want: Wanted) -> str:
        return f"{self._staging}/{unique_name()}.{want.target}"
