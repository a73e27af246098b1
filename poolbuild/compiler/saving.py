"""Writing plans to disk, and hashing them on the way.

Converting, writing and hashing all release the interpreter's lock, so threads overlap them.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from queue import Queue

from poolbuild.encoding.chunks import Chunk, buffers, size_of
from poolbuild.jobs import SavedFile
from poolbuild.writers.base import Plan

# Large enough that handing one to another thread costs nothing, and small enough to stay in cache.
_BATCH_BYTES = 1 << 19
_BATCHES_IN_FLIGHT = 4


def save_all(plans: Sequence[tuple[Plan, Path]]) -> list[tuple[SavedFile, ...]]:
    """Two artifacts are written at a time."""
    saved: dict[int, tuple[SavedFile, ...]] = {}
    pending = iter(list(enumerate(plans)))

    def drain() -> None:
        for index, (plan, path) in pending:
            saved[index] = tuple(
                SavedFile(name, _write(chunks, path / name), size_of(chunks))
                for name, chunks in sorted(plan.files.items())
            )

    if len(plans) > 1:
        _side_by_side(drain, drain)
    else:
        drain()
    return [saved[index] for index in range(len(plans))]


def _side_by_side(here: Callable[[], None], beside: Callable[[], None]) -> None:
    failures: list[BaseException] = []

    def guarded() -> None:
        try:
            beside()
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    try:
        here()
    finally:
        thread.join()
    if failures:
        raise failures[0]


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


def _write(chunks: list[Chunk], path: Path) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest, size = hashlib.sha256(), size_of(chunks)
    # A small file is hashed afterwards, and its few batches fit in the queue.
    written: Queue[bytes | memoryview | None] = Queue(_BATCHES_IN_FLIGHT)

    def write() -> None:
        try:
            with open(path, "xb") as stream:
                for batch in _batches(chunks):
                    written.put(batch)
                    stream.write(batch)
                assert stream.tell() == size, "a payload was not of its promised size"
        finally:
            written.put(None)

    def hash_written() -> None:
        while (batch := written.get()) is not None:
            digest.update(batch)

    if size < _BATCH_BYTES:
        write()
        hash_written()
    else:
        _side_by_side(write, hash_written)
    return digest.hexdigest()
