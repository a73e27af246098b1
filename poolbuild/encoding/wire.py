"""Protobuf's wire format, for finding and writing large payloads without copying them."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
# A tag and a varint.
_LONGEST_HEADER = 20


class WireError(ValueError):
    """The bytes are not a whole protobuf message."""


class Sliceable(Protocol):
    """Bytes that can be indexed and sliced, whether they are in memory or in a file."""

    def __getitem__(self, span: slice, /) -> bytes | memoryview: ...


class FileSlices:
    """Reads instead of mapping: a mapped file that shrinks would kill the whole build."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def __getitem__(self, span: slice) -> bytes:
        self._stream.seek(span.start)
        return self._stream.read(span.stop - span.start)


class Field(NamedTuple):
    """Where one field of a message is: its start, the start of its payload, and its end."""

    number: int
    wire_type: int
    start: int
    payload: int
    end: int


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = shift = 0
    while at < len(data) and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise WireError("a number is cut short")


def fields(data: Sliceable, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in `data[start:end]`. Reads only their headers."""
    while start < end:
        header = data[start : start + _LONGEST_HEADER]
        tag, used = read_varint(header, 0)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == DELIMITED:
            size, used = read_varint(header, used)
        elif wire_type == VARINT:
            size = read_varint(header, used)[1] - used
        elif wire_type in (FIXED32, FIXED64):
            size = 4 if wire_type == FIXED32 else 8
        else:
            raise WireError("it holds a field of no known type")
        stop = start + used + size
        if not number:
            raise WireError("it holds a field 0")
        if stop > end:
            raise WireError("it ends in the middle of a field")
        yield Field(number, wire_type, start, start + used, stop)
        start = stop


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return bytes((value,))
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def delimited_header(number: int, size: int) -> bytes:
    return varint(number << 3 | DELIMITED) + varint(size)


def delimited(number: int, *parts: bytes) -> bytes:
    """A message or bytes field."""
    payload = b"".join(parts)
    return delimited_header(number, len(payload)) + payload


def integer(number: int, value: int) -> bytes:
    return varint(number << 3 | VARINT) + varint(value)


def real(number: int, value: float) -> bytes:
    return varint(number << 3 | FIXED32) + struct.pack("<f", value)
