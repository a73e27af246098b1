"""Writing drafts to disk, and hashing them on the way."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from queue import Queue
from threading import Thread

from poolbuild.encoding.chunks import Chunk, buffers, size_of
from poolbuild.errors import ModelError
from poolbuild.jobs import Digest, SavedFile
from poolbuild.threads import in_parallel
from poolbuild.writers.base import Draft

Batch = bytes | memoryview
Consumer = Callable[[Batch], object]

# Large enough that handing one to another thread costs nothing, and small enough to stay in cache.
_BATCH_BYTES = 1 << 19
_BATCHES_IN_FLIGHT = 4


def save_all(
    drafts: Sequence[tuple[Draft, Path]], threads: int
) -> list[tuple[SavedFile, ...] | ModelError]:
    """Threads go to whole artifacts first. Those to spare write and hash beside the conversion."""

    def save(drafted: tuple[Draft, Path]) -> tuple[SavedFile, ...] | ModelError:
        draft, path = drafted
        if draft.save:
            try:
                return draft.save(path)
            except ModelError as error:
                return error
        saved = []
        for name, chunks in sorted(draft.files.items()):
            digest = _write(chunks, path / name, has_spare_cores=threads > len(drafts))
            saved.append(SavedFile(name, digest, size_of(chunks)))
        return tuple(saved)

    return in_parallel(save, drafts, threads)


def _write(chunks: list[Chunk], path: Path, *, has_spare_cores: bool) -> Digest:
    digest, size = hashlib.sha256(), size_of(chunks)
    feed = _feed_on_threads if has_spare_cores and size > _BATCH_BYTES else _feed
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as stream:
        feed(chunks, [digest.update, stream.write])
        assert stream.tell() == size, "a payload was not of its promised size"
    return Digest(digest.hexdigest())


def _batches(chunks: list[Chunk]) -> Iterator[Batch]:
    batch: list[memoryview] = []
    size = 0
    for buffer in buffers(chunks):
        batch.append(buffer)
        size += len(buffer)
        if size >= _BATCH_BYTES:
            yield b"".join(batch) if len(batch) > 1 else buffer
            batch, size = [], 0
    yield b"".join(batch)


def _feed(chunks: list[Chunk], consumers: Sequence[Consumer]) -> None:
    for batch in _batches(chunks):
        for consume in consumers:
            consume(batch)


def _feed_on_threads(chunks: list[Chunk], consumers: Sequence[Consumer]) -> None:
    """Each consumer gets a thread of its own, and works while the next batches are converted."""
    queues = [Queue[Batch | None](_BATCHES_IN_FLIGHT) for _ in consumers]
    failures: list[Exception] = []

    def produce() -> None:
        try:
            for batch in takewhile(lambda _: not failures, _batches(chunks)):
                for queue in queues:
                    queue.put(batch)
        finally:
            for queue in queues:
                queue.put(None)

    def drain(queue: Queue[Batch | None], consume: Consumer) -> None:
        # It empties its queue even after a failure, or the producer would wait for room for ever.
        while (batch := queue.get()) is not None:
            try:
                consume(batch)
            except Exception as error:
                failures.append(error)

    drains = [
        Thread(target=drain, args=pair, daemon=True) for pair in zip(queues, consumers, strict=True)
    ]
    for thread in drains:
        thread.start()
    try:
        produce()
    finally:
        for thread in drains:
            thread.join()
    if failures:
        raise failures[0]
