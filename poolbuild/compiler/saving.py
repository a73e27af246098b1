"""Writing drafts to disk, and hashing them on the way."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from queue import Queue

from poolbuild.encoding.chunks import Chunk, buffers, size_of
from poolbuild.errors import ModelError
from poolbuild.jobs import SavedFile
from poolbuild.threads import in_parallel
from poolbuild.writers.base import Draft

# Large enough that handing one to another thread costs nothing, and small enough to stay in cache.
_BATCH_BYTES = 1 << 19
_BATCHES_IN_FLIGHT = 4


def save_all(
    drafts: Sequence[tuple[Draft, Path]], threads: int
) -> list[tuple[SavedFile, ...] | ModelError]:
    """Threads go to whole artifacts first. With some to spare, each is hashed on a second one."""

    def save(drafted: tuple[Draft, Path]) -> tuple[SavedFile, ...] | ModelError:
        draft, path = drafted
        if draft.save:
            try:
                return draft.save(path)
            except ModelError as error:
                return error
        saved = []
        for name, chunks in sorted(draft.files.items()):
            digest, size = hashlib.sha256(), size_of(chunks)
            is_worth_a_thread = threads > len(drafts) and size > _BATCH_BYTES
            (_write_beside if is_worth_a_thread else _write)(chunks, path / name, digest.update)
            saved.append(SavedFile(name, digest.hexdigest(), size))
        return tuple(saved)

    return in_parallel(save, drafts, threads)


def _batches(chunks: list[Chunk]) -> Iterator[bytes | memoryview]:
    batch: list[memoryview] = []
    size = 0
    for buffer in buffers(chunks):
        batch.append(buffer)
        size += len(buffer)
        if size >= _BATCH_BYTES:
            yield b"".join(batch) if len(batch) > 1 else buffer
            batch, size = [], 0
    yield b"".join(batch)


def _write(chunks: list[Chunk], path: Path, witness: Callable[[bytes | memoryview], None]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as stream:
        for batch in _batches(chunks):
            witness(batch)
            stream.write(batch)
        assert stream.tell() == size_of(chunks), "a payload was not of its promised size"


def _write_beside(
    chunks: list[Chunk], path: Path, witness: Callable[[bytes | memoryview], None]
) -> None:
    """`witness` runs on another thread."""
    written: Queue[bytes | memoryview | None] = Queue(_BATCHES_IN_FLIGHT)

    def write() -> None:
        try:
            _write(chunks, path, written.put)
        finally:
            written.put(None)

    def watch() -> None:
        while (batch := written.get()) is not None:
            witness(batch)

    in_parallel(lambda side: side(), [write, watch], 2)
