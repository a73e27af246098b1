"""Runs conversions on a Dask cluster, and here whatever the cluster can't deliver."""

from __future__ import annotations

import os
import threading
import time
from pathlib import Path
from typing import Any

from poolbuild import file_roles
from poolbuild.engine.cache import entries
from poolbuild.engine.cache.remote.shared_cache import SharedCache
from poolbuild.engine.execute.cluster.parcel import (
    Parcel,
    Results,
    Undelivered,
    convert,
    made_by_path,
)
from poolbuild.engine.execute.cluster.roster import SAME_TOOLS, Roster
from poolbuild.engine.execute.executor import Cancelled, Executor, Job, Report
from poolbuild.engine.execute.machine import usable_cores
from poolbuild.engine.inputs.digests import hash_file
from poolbuild.engine.inputs.tools import tools_digest
from poolbuild.engine.whole_files import remove
from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import CompileBatch, Made, SavedFile
from poolbuild.project.reach import TRUSTED_FOLDERS, may_be_disguised

# Long enough for a worker to join, or for its nanny to restart it.
_WORKERLESS_SECONDS = 10
_TICK_SECONDS = 0.1
_ATTEMPTS = 3


class Cluster:
    """An `Executor` that sends conversions to Dask, and falls back to local workers."""

    def __init__(self, address: str, cache: SharedCache, local: Executor) -> None:
        self._cache, self._local = cache, local
        self._local_slots = threading.Semaphore(usable_cores())
        self._closed = threading.Event()
        self._is_lost = False
        self._fallback_cause: str | None = None
        self._roster = Roster(address)
        try:
            self.slots = sum(self._await_workers(is_first=True).values())
            if not self.slots:
                if refusal := self._roster.refusal():
                    raise UsageError(refusal, SAME_TOOLS)
                cause = f"the Dask scheduler at {self._roster.label} has no workers"
                raise UsageError(cause, "start one with `dask worker`")
        except BaseException as error:
            self._roster.close()
            if isinstance(error, OSError):
                cause = f"the Dask scheduler at {self._roster.label} stopped answering"
                raise UsageError(cause, "restart it, or build without --scheduler") from None
            raise

    def prepare(self, kind: type[Job], count: int, hint: object = None) -> None:
        """The cluster's workers are running already."""

    def run(self, job: Job, report: Report | None = None) -> Any:
        if isinstance(job, CompileBatch) and self._cache.is_writable and not self._is_lost:
            outcome = self._run_remotely(job)
            if isinstance(outcome, ModelError):
                raise outcome
            if not isinstance(outcome, Undelivered):
                return outcome
            # If the remote cache is at fault, its own warning says so.
            if self._cache.is_writable:
                self._fallback_cause = self._fallback_cause or outcome.cause
        with self._local_slots:
            return self._local.run(job, report)

    def close(self) -> None:
        self._closed.set()
        self._local.close()

    def disconnect(self) -> list[str]:
        """Returns warnings. The scheduler drops this client's jobs."""
        self._roster.close()
        warnings = [f"{refusal}\n  {SAME_TOOLS}"] if (refusal := self._roster.refusal()) else []
        if self._fallback_cause:
            warnings.append(
                f"some models were converted here, not on the cluster: {self._fallback_cause}"
            )
        return warnings

    def _run_remotely(self, batch: CompileBatch) -> Results | ModelError | Undelivered:
        if link := _disguised_link(batch):
            return Undelivered(
                f"{link} is a link to a file of another kind, and isn't uploaded unless that "
                f"file's folder is in {TRUSTED_FOLDERS}"
            )
        paths = {str(file.path): None for job in batch.jobs for file in job.source.files.values()}
        files = {path: SavedFile("", hash_file(path), os.path.getsize(path)) for path in paths}
        by_digest = {file.sha256: path for path, file in files.items()}
        parcel = Parcel(batch, files, repr(self._cache.address), tools_digest())
        outcome: Results | ModelError | Undelivered = Undelivered("the sources can't be uploaded")
        for attempt in range(_ATTEMPTS):
            # A source that is there may be damaged, so a retry sends it again.
            if self._is_lost or not self._cache.share(by_digest, only_if_absent=attempt == 0):
                break
            outcome = self._submit(parcel)
            if isinstance(outcome, Undelivered):
                continue
            if isinstance(outcome, ModelError) or self._download(made_by_path(batch, outcome)):
                break
            return Undelivered("a worker's artifacts didn't arrive through the remote cache")
        return outcome

    def _submit(self, parcel: Parcel) -> Results | ModelError | Undelivered:
        """Dask itself moves a lost worker's job to another of the workers that it is given."""
        future = None
        try:
            if not (workers := self._await_workers()):
                self._is_lost = True
                return Undelivered("it has no workers left")
            future = self._roster.client.submit(convert, parcel, workers=list(workers), pure=False)
            finished = threading.Event()
            future.add_done_callback(lambda _: finished.set())
            while not (finished.wait(_TICK_SECONDS) or future.done()):
                if self._closed.is_set():
                    raise Cancelled
                if not workers.keys() & self._roster.accepted().keys():
                    return Undelivered("its workers keep being lost")
            outcome: Results | ModelError | Undelivered = future.result()
            return outcome
        except Cancelled:
            raise
        except Exception as error:
            if isinstance(error, OSError) or self._roster.client.status != "running":
                self._is_lost = True
            return Undelivered(
                "the scheduler was lost" if self._is_lost else f"Dask raised {type(error).__name__}"
            )
        finally:
            if future is not None:
                future.release()

    def _await_workers(self, *, is_first: bool = False) -> dict[str, int]:
        deadline = time.monotonic() + _WORKERLESS_SECONDS
        while not (workers := self._roster.accepted()) and time.monotonic() < deadline:
            if is_first and self._roster.refusal():
                break
            if self._closed.wait(_TICK_SECONDS):
                raise Cancelled
        return workers

    def _download(self, made: dict[Path, Made]) -> bool:
        if all(entries.stay_inside(each.files) for each in made.values()):
            self._cache.expect(files=[file for each in made.values() for file in each.files])
            if all(
                entries.restore_files(self._cache, each.files, str(path))
                for path, each in made.items()
            ):
                return True
        for path in made:
            remove(str(path))
        return False


def _disguised_link(batch: CompileBatch) -> str | None:
    """Sources are uploaded before any reader has seen them. The reach of the others is checked."""
    files = (
        file
        for job in batch.jobs
        for role, file in job.source.files.items()
        if file_roles.kind_of(role) not in file_roles.COPIED
    )
    return next((file.label for file in files if may_be_disguised(str(file.path))), None)
