"""A conversion as it travels to a Dask worker, and what the worker does with it.

Files travel through the remote cache in both directions, so the two sides share no disk.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from poolbuild.engine.cache.local import open_cache
from poolbuild.engine.cache.remote.shared import SharedCache
from poolbuild.engine.execute.worker_pool import LocalWorkers
from poolbuild.engine.inputs.keys import read_tools_digest, tools_digest
from poolbuild.errors import ModelError, UsageError
from poolbuild.jobs import Compiled, CompileJob, Made, SavedFile, SourceFile
from poolbuild.project.remote_address import chosen_remote
from poolbuild.results import Observer

# The compiler runs in processes of its own here too: a crash costs one job and not the worker,
# and sums are taken on one thread, as in a local build.
_COMPILERS = LocalWorkers()


class Parcel(NamedTuple):
    # Of its paths, only the last parts mean anything on a worker.
    job: CompileJob
    # By role, as in the job's source.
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


def convert(parcel: Parcel) -> Compiled | ModelError | Undelivered:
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
) -> Compiled | ModelError | Undelivered:
    job, files = parcel.job, {}
    cache.expect(files=parcel.files.values())
    for index, (role, file) in enumerate(job.source.files.items()):
        # Readers go by the extension.
        files[role] = SourceFile(folder / f"source{index}{file.path.suffix}", file.label)
        if not cache.fetch(parcel.files[role], str(files[role].path)):
            return Undelivered("a worker didn't find the sources in the remote cache")
    requests = tuple(request._replace(path=folder / request.path.name) for request in job.requests)
    try:
        compiled: Compiled = _COMPILERS.run(
            CompileJob(job.source._replace(files=files), job.read_options, requests)
        )
    except ModelError as error:
        return error
    paths = {
        file.sha256: str(request.path / file.name)
        for request, made in zip(requests, compiled.results, strict=True)
        if isinstance(made, Made)
        for file in made.files
    }
    if not cache.share(paths, only_if_absent=False):
        return Undelivered("a worker couldn't upload its artifacts")
    return compiled
