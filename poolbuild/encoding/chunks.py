"""Files as lists of chunks, so that weights are produced only while they are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from poolbuild.encoding import wire


class Payload(NamedTuple):
    """`size` bytes, which `blocks` yields as contiguous buffers."""

    size: int
    blocks: Callable[[], Iterable[Any]]


Chunk: TypeAlias = bytes | Payload


def size_of(chunks: Iterable[Chunk]) -> int:
    return sum(chunk.size if isinstance(chunk, Payload) else len(chunk) for chunk in chunks)


def buffers(chunks: Iterable[Chunk]) -> Iterator[memoryview]:
    for chunk in chunks:
        if isinstance(chunk, Payload):
            views = (memoryview(block) for block in chunk.blocks())
            yield from (view.cast("B") for view in views if view.nbytes)
        else:
            yield memoryview(chunk)


def delimited(number: int, *chunks: Chunk) -> list[Chunk]:
    """A protobuf message or bytes field around chunks."""
    return [wire.delimited_header(number, size_of(chunks)), *chunks]
