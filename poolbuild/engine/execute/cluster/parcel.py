"""A conversion as it travels to a Dask worker, and what the worker does with it.

Files travel through the remote cache in both directions, so the two sides share no disk.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import NamedTuple, TypeAlias

from poolbuild.engine.cache.local import open_cache
from poolbuild.engine.cache.remote.shared_cache import SharedCache
from poolbuild.engine.execute.worker_pool import LocalWorkers
from poolbuild.engine.inputs.tools import read_tools_digest, tools_digest
from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import CompileBatch, Compiled, CompileJob, Made, SavedFile
from poolbuild.project.remote_address import chosen_remote
from poolbuild.results import Observer

# The compiler runs in processes of its own here too: a crash costs one job and not the worker,
# and sums are taken on one thread, as in a local build.
_COMPILERS = LocalWorkers()


Results: TypeAlias = tuple[Compiled | ModelError, ...]


class Parcel(NamedTuple):
    """A batch of jobs, and the digests by which a worker fetches their files."""

    # Of its paths, only the last parts mean anything on a worker.
    batch: CompileBatch
    # By the path that the batch has for each of its sources' files.
    files: dict[str, SavedFile]
    # Without credentials: a worker has its own.
    remote: str
    tools: str


class Undelivered(NamedTuple):
    """A fault of the worker's, and not of the model's."""

    cause: str


def installed_tools() -> str:
    """Empty if poolbuild was replaced on disk since this process loaded it."""
    return tools_digest() if tools_digest() == read_tools_digest() else ""


def convert(parcel: Parcel) -> Results | ModelError | Undelivered:
    if installed_tools() != parcel.tools:
        return Undelivered("a worker's poolbuild changed during the build")
    try:
        address = chosen_remote({"remote-cache": parcel.remote}, os.getcwd())
        if address is None or address.is_read_only:
            return Undelivered("a worker's environment turns off writing to the remote cache")
        cache = SharedCache(open_cache(), address, Observer())
        try:
            with tempfile.TemporaryDirectory(prefix="poolbuild-") as folder:
                outcome = _convert_in(Path(folder), parcel, cache)
        finally:
            warnings = cache.finish()
    except (OSError, UsageError) as error:
        return Undelivered(f"on a worker, {error}")
    if isinstance(outcome, Undelivered) and warnings:
        return Undelivered(f"on a worker, {warnings[0].splitlines()[0]}")
    return outcome


def _convert_in(
    folder: Path, parcel: Parcel, cache: SharedCache
) -> Results | ModelError | Undelivered:
    cache.expect(files=parcel.files.values())
    paths = {}
    for index, (path, file) in enumerate(parcel.files.items()):
        # Readers go by the extension.
        paths[path] = folder / f"source{index}{Path(path).suffix}"
        if not cache.fetch(file, str(paths[path])):
            return Undelivered("a worker didn't find the sources in the remote cache")
    batch = CompileBatch(tuple(_moved(job, paths, folder) for job in parcel.batch.jobs))
    try:
        results: Results = _COMPILERS.run(batch)
    except ModelError as error:
        return error
    made = made_by_path(batch, results).items()
    by_digest = {file.sha256: str(path / file.name) for path, each in made for file in each.files}
    if not cache.share(by_digest, only_if_absent=False):
        return Undelivered("a worker couldn't upload its artifacts")
    return results


def _moved(job: CompileJob, paths: dict[str, Path], folder: Path) -> CompileJob:
    files = {role: x._replace(path=paths[str(x.path)]) for role, x in job.source.files.items()}
    requests = tuple(x._replace(path=folder / x.path.name, statistics=None) for x in job.requests)
    return CompileJob(job.source._replace(files=files), job.read_options, requests)


def made_by_path(batch: CompileBatch, results: Results) -> dict[Path, Made]:
    return {
        request.path: made
        for job, compiled in zip(batch.jobs, results, strict=True)
        if isinstance(compiled, Compiled)
        for request, made in zip(job.requests, compiled.results, strict=True)
        if isinstance(made, Made)
    }
