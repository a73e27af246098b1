"""Writing a plan to disk, and hashing it on the way."""

from __future__ import annotations

import hashlib
from pathlib import Path

from poolbuild.encoding.chunks import Chunk, buffers, size_of
from poolbuild.jobs import SavedFile
from poolbuild.writers.base import Plan


def save(plan: Plan, path: Path) -> tuple[SavedFile, ...]:
    return tuple(
        SavedFile(name, _write(chunks, path / name), size_of(chunks))
        for name, chunks in sorted(plan.files.items())
    )


def _write(chunks: list[Chunk], path: Path) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with open(path, "xb") as stream:
        for buffer in buffers(chunks):
            digest.update(buffer)
            stream.write(buffer)
        assert stream.tell() == size_of(chunks), "a payload was not of its promised size"
    return digest.hexdigest()
