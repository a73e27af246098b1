"""Serialising flatbuffers from plain values, front to back, with the weights streamed last.

A table is a dict from field slot to value, and a value's type says how it is stored:

    {0: "name", 1: i32(3), 2: ints([1, 2]), 3: {...}, 4: [{...}, {...}], 5: None}

Slots count from 0 in the schema's order, and a union takes two. None leaves a field out. Every
other field is written, even where it equals the schema's default.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from poolbuild.encoding.chunks import Chunk, Payload
from poolbuild.errors import UnsupportedError

# Offsets are signed 32-bit numbers.
LARGEST_FILE = 2**31 - 1
# Runtimes read weights in place, with vector instructions.
_PAYLOAD_ALIGNMENT = 16


class Vector(NamedTuple):
    """Little-endian scalars of `item_size` bytes each. A Payload is placed after the structure."""

    data: Chunk
    item_size: int = 1
    alignment: int = 4


# `bytes` is one scalar, as the packers below make it.
Value: TypeAlias = "bytes | str | Vector | Table | Sequence[Table] | Sequence[str] | None"
Table: TypeAlias = dict[int, Value]

boolean = struct.Struct("<?").pack
i8 = struct.Struct("<b").pack
u8 = struct.Struct("<B").pack
i16 = struct.Struct("<h").pack
i32 = struct.Struct("<i").pack
u32 = struct.Struct("<I").pack
i64 = struct.Struct("<q").pack
f32 = struct.Struct("<f").pack
_put_offset = struct.Struct("<I").pack_into


def ints(values: Sequence[int]) -> Vector:
    return Vector(struct.pack(f"<{len(values)}i", *values), 4)


def floats(values: Sequence[float]) -> Vector:
    return Vector(struct.pack(f"<{len(values)}f", *values), 4)


def union(slot: int, member: int, table: Table) -> Table:
    """The two fields of a union, to merge into their table. Members count from 1."""
    return {slot: u8(member), slot + 1: table}


def serialise(root: Table, identifier: bytes = b"") -> list[Chunk]:
    """The file whose root is this table. Raises UnsupportedError beyond the format's 2 GiB."""
    return _Serialiser(identifier).finish(root)


class _Layout(NamedTuple):
    vtable: bytes
    # Widest field first, so that none needs padding.
    slots: tuple[int, ...]
    alignment: int


@cache
def _layout(widths: tuple[tuple[int, int], ...]) -> _Layout:
    """Where the fields go, given each one's slot and width."""
    ordered = sorted(widths, key=lambda field: (-field[1], field[0]))
    places = [0] * max((slot + 1 for slot, _ in widths), default=0)
    size = 4
    for slot, width in ordered:
        places[slot] = size
        size += width
    vtable = struct.pack(f"<{len(places) + 2}H", 2 * len(places) + 4, size, *places)
    alignment = max([4, *(width for _, width in widths)])
    return _Layout(vtable, tuple(slot for slot, _ in ordered), alignment)


class _Serialiser:
    """Offsets point forward, so each is written blank and filled in when its object is placed."""

    def __init__(self, identifier: bytes) -> None:
        self._out = bytearray(4) + identifier
        self._vtables: dict[bytes, int] = {}
        self._streamed: list[tuple[int, Vector, Payload]] = []

    def finish(self, root: Table) -> list[Chunk]:
        self._table(0, root)
        end = len(self._out)
        tail: list[Chunk] = []
        starts = []
        for _, vector, payload in self._streamed:
            gap = -(end + 4) % max(vector.alignment, _PAYLOAD_ALIGNMENT)
            starts.append(end + gap)
            end += gap + 4 + payload.size
            if end <= LARGEST_FILE:
                tail += [bytes(gap) + u32(payload.size // vector.item_size), payload]
        if end > LARGEST_FILE:
            raise UnsupportedError(
                f"the file would take {end / 2**30:.2f} GiB, and the format holds less than 2 GiB",
                "lower the precision, cut the model with outputs, or choose mlpackage or onnx",
            )
        for (pointer, _, _), start in zip(self._streamed, starts, strict=True):
            _put_offset(self._out, pointer, start - pointer)
        # Vector instructions may read a little past the last weight.
        return [bytes(self._out), *tail, bytes(-end % _PAYLOAD_ALIGNMENT + _PAYLOAD_ALIGNMENT)]

    def _begin(self, pointer: int, alignment: int) -> int:
        """Start an object whose content, after its four-byte header, has this alignment."""
        out = self._out
        out += bytes(-(len(out) + 4) % alignment)
        _put_offset(out, pointer, len(out) - pointer)
        return len(out)

    def _table(self, pointer: int, table: Table) -> None:
        out = self._out
        widths = [(s, len(v) if type(v) is bytes else 4) for s, v in table.items() if v is not None]
        vtable, slots, alignment = _layout(tuple(widths))
        if vtable not in self._vtables:
            out += bytes(len(out) % 2)
            self._vtables[vtable] = len(out)
            out += vtable
        out += i32(self._begin(pointer, alignment) - self._vtables[vtable])
        children = []
        for slot in slots:
            value = table[slot]
            if type(value) is bytes:
                out += value
            else:
                children.append((len(out), value))
                out += b"\0\0\0\0"
        for place, child in children:
            self._place(place, child)

    def _place(self, pointer: int, value: Value) -> None:
        out = self._out
        if isinstance(value, dict):
            self._table(pointer, value)
        elif isinstance(value, Vector):
            if isinstance(value.data, Payload):
                self._streamed.append((pointer, value, value.data))
            else:
                self._begin(pointer, max(value.alignment, value.item_size))
                out += u32(len(value.data) // value.item_size) + value.data
        elif isinstance(value, str):
            text = value.encode(errors="replace")
            self._begin(pointer, 4)
            out += u32(len(text)) + text + b"\0"
        else:
            assert isinstance(value, list | tuple), f"a flatbuffer can't hold {value!r}"
            first = self._begin(pointer, 4) + 4
            out += u32(len(value)) + bytes(4 * len(value))
            for index, item in enumerate(value):
                self._place(first + 4 * index, item)
