"""Files as lists of chunks, so that weights are produced only while they are written."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from poolbuild.encoding import wire


class Payload(NamedTuple):
    """`size` bytes, which `blocks` yields as contiguous buffers."""

    size: int
    blocks: Callable[[], Iterable[Any]]
    # Gives a value that is equal for two payloads only if their bytes are, without reading them.
    source: Callable[[], Hashable] | None = None


Chunk: TypeAlias = bytes | Payload
Place = TypeVar("Place")


def size_of(chunks: Iterable[Chunk]) -> int:
    return sum(chunk.size if isinstance(chunk, Payload) else len(chunk) for chunk in chunks)


def buffers(chunks: Iterable[Chunk]) -> Iterator[memoryview]:
    for chunk in chunks:
        if isinstance(chunk, Payload):
            views = (memoryview(block) for block in chunk.blocks())
            yield from (view.cast("B") for view in views if view.nbytes)
        else:
            yield memoryview(chunk)


class PayloadPool:
    """Stores each payload of a file once, however many ops, blocks or functions read it."""

    def __init__(self, *, compares_contents: bool = False) -> None:
        """Comparing reads every payload, so it is for files whose blocks may have equal copies."""
        self._compares_contents = compares_contents
        # An array's address identifies it only while it is alive, so each payload is kept.
        self._places: dict[object, tuple[Any, Payload]] = {}

    def once(self, data: Payload, form: Hashable, store: Callable[[], Place]) -> Place:
        """What `store` gave for the first payload that has the same bytes and the same `form`."""
        key = form, data.source() if data.source else id(data)
        if key not in self._places:
            twin = (form, _digest_of(data)) if self._compares_contents else key
            if twin not in self._places:
                self._places[twin] = store(), data
            self._places[key] = self._places[twin][0], data
        place: Place = self._places[key][0]
        return place


def _digest_of(data: Payload) -> bytes:
    digest = hashlib.sha256()
    for block in buffers([data]):
        digest.update(block)
    return digest.digest()


def delimited(number: int, *chunks: Chunk) -> list[Chunk]:
    """A protobuf message or bytes field around chunks."""
    return [wire.delimited_header(number, size_of(chunks)), *chunks]
