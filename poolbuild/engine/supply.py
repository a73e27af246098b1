"""Gets artifacts into a staging folder: from the cache if it can, else by converting."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine import entries
from poolbuild.engine.cache import Cache
from poolbuild.engine.digests import artifact_digest
from poolbuild.engine.executor import Executor
from poolbuild.engine.files import unique_name
from poolbuild.engine.keys import description_key
from poolbuild.engine.snapshot import Snapshot
from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactRequest, Compiled, CompileJob, Description, Made
from poolbuild.threads import in_parallel


class Want(NamedTuple):
    key: str
    target: str
    pool: int | None = None
    # The digest of what lies at its destination. Those same bytes needn't be restored.
    present: str | None = None


class Got(NamedTuple):
    made: Made
    # None if its bytes lie at the destination already.
    staged: str | None
    was_converted: bool


class Supply:
    """What the models of one build share, so that no key is converted twice."""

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


class Conversion:
    """One model's dealings with the cache and the compiler, for one snapshot of its files."""

    def __init__(
        self, supply: Supply, snapshot: Snapshot, staging: str, *, pools_only: bool
    ) -> None:
        self._supply, self._snapshot, self._staging = supply, snapshot, staging
        self._description_key = description_key(snapshot, pools_only=pools_only)
        self._description: Description | None = None
        self.ran_compiler = False

    def obtain(self, wants: Sequence[Want]) -> list[Got | ModelError]:
        found: dict[int, Got | ModelError] = {}

        def still_missing() -> dict[int, Want]:
            for index, want in enumerate(wants):
                if index not in found and (got := self._restore(want)):
                    found[index] = got
            return {index: want for index, want in enumerate(wants) if index not in found}

        missing = still_missing()
        with self._supply.claiming([want.key for want in missing.values()]) as ours:
            found |= self._convert({i: want for i, want in missing.items() if want.key in ours})
        # What others took on is in the cache by now, unless they failed or it can't be written.
        found |= self._convert(still_missing())
        return [found[index] for index in range(len(wants))]

    def describe(self, if_converting: Want | None = None) -> Description:
        """If the cache has none, it comes from converting that artifact, or else from none."""
        if self._description is None and self._supply.may_recall(self._description_key):
            self._description = entries.recall_description(
                self._supply.cache, self._description_key
            )
        return self._description or self._compile([if_converting] if if_converting else [])[0]

    def _restore(self, want: Want) -> Got | None:
        cache = self._supply.cache
        made = (
            entries.recall_artifact(cache, want.key) if self._supply.may_recall(want.key) else None
        )
        if made is None:
            return None
        if artifact_digest(made.files) == want.present:
            return Got(made, None, was_converted=False)
        path = self._new_path(want)
        return Got(made, path, False) if entries.restore_artifact(cache, made, path) else None

    def _convert(self, wants: dict[int, Want]) -> dict[int, Got | ModelError]:
        if not wants:
            return {}
        distinct = {want.key: want for want in reversed(wants.values())}
        _, by_key = self._compile(list(distinct.values())[::-1])
        found = {}
        for index, want in wants.items():
            got = by_key[want.key]
            if want is not distinct[want.key] and isinstance(got, Got) and got.staged:
                entries.copy_artifact(got.made, got.staged, path := self._new_path(want))
                got = Got(got.made, path, was_converted=False)
            found[index] = got
        return found

    def _compile(self, wants: list[Want]) -> tuple[Description, dict[str, Got | ModelError]]:
        snapshot, cache = self._snapshot, self._supply.cache
        requests = tuple(
            ArtifactRequest(
                want.target,
                Path(self._new_path(want)),
                snapshot.model.settings.options_for(want.target),
                want.pool,
            )
            for want in wants
        )
        job = CompileJob(
            snapshot.source(), snapshot.model.settings.read_options, requests, self._supply.threads
        )
        self.ran_compiler = True
        try:
            compiled: Compiled = self._supply.executor.run(job)
        except (ModelError, OSError):
            snapshot.confirm()
            raise
        # Keys come from the snapshot. Had a file changed since, this would poison the cache.
        snapshot.confirm()
        if self._description is None:
            self._description = compiled.description
            entries.store_description(cache, self._description_key, compiled.description)

        def store(index: int) -> tuple[str, Got | ModelError]:
            key, path, result = wants[index].key, str(requests[index].path), compiled.results[index]
            if isinstance(result, ModelError):
                return key, result
            entries.store_artifact(cache, key, result, path)
            return key, Got(result, path, was_converted=True)

        return compiled.description, dict(in_parallel(store, range(len(wants)), job.threads))

    def _new_path(self, want: Want) -> str:
        return f"{self._staging}/{unique_name()}.{want.target}"
