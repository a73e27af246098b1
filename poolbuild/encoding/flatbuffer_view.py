"""Reading an untrusted flatbuffer in place, by the declarations of `flatbuffer.py`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from poolbuild.encoding.flatbuffer import STRING, Scalar, TableType, Union, Vector

# Any number of tables may point to one vector, so a small file could take for ever to read.
# What is copied out of a file is held to this many times its size, and a little more.
_READINGS, _SPARE_BYTES = 16, 1 << 20
# Numbers that are read into a tuple. Weights are read as bytes.
_LONGEST_TUPLE = 1 << 20
_MOST_SLOTS = 64


@cache
def _unpacker(code: str) -> Callable[[memoryview, int], tuple[Any, ...]]:
    return struct.Struct(f"<{code}").unpack_from


class Flatbuffer:
    """`damage` makes the error to raise, from a few words on what is wrong."""

    def __init__(self, data: memoryview, damage: Callable[[str], Exception]) -> None:
        self.data, self.damage = data, damage
        self._allowance = _READINGS * len(data) + _SPARE_BYTES
        self._vtables: dict[int, tuple[int, ...]] = {}

    def root(self, table_type: TableType, start: int = 0) -> View:
        return View(self, table_type, self.followed(start))

    def number(self, code: str, at: int) -> Any:
        try:
            if at >= 0:
                return _unpacker(code)(self.data, at)[0]
        except struct.error:
            pass
        raise self.damage("an offset leads out of it")

    def followed(self, at: int) -> int:
        """Where the offset that is stored here points."""
        return at + int(self.number("I", at))

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise self.damage(f"it ends at byte {len(self.data):,}, short of {start + size:,}")
        return self.data[start : start + size]

    def charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise self.damage("its parts overlap")

    def places(self, table: int) -> tuple[int, ...]:
        """How far into the table each field is, or 0 for one that is left out."""
        vtable = table - self.number("i", table)
        if vtable not in self._vtables:
            slots = min(max(self.number("H", vtable) - 4, 0) // 2, _MOST_SLOTS)
            self.charge(2 * slots)
            self._vtables[vtable] = struct.unpack(f"<{slots}H", self.span(vtable + 4, 2 * slots))
        return self._vtables[vtable]


class View:
    """One table. A field that is left out is 0, empty, or None if it is a table."""

    __slots__ = ("_places", "file", "start", "type")

    def __init__(self, file: Flatbuffer, table_type: TableType, start: int) -> None:
        self.file, self.type, self.start = file, table_type, start
        self._places = file.places(start)

    def position(self, field: str) -> int:
        """Where in the file the field's number or offset is, or 0 if it is left out."""
        slot = self.type.slots[field]
        place = self._places[slot] if slot < len(self._places) else 0
        return place and self.start + place

    def __getitem__(self, field: str) -> Any:
        kind, at = self.type.fields[field], self.position(field)
        if isinstance(kind, Scalar):
            return self.file.number(kind.code, at) if at else 0
        if kind is STRING:
            text = self.bytes_of(field)
            self.file.charge(len(text))
            return str(text, "utf-8", "replace")
        if isinstance(kind, Vector):
            return self._items(field, kind)
        table_type = kind.members.get(self[f"{field}_type"]) if isinstance(kind, Union) else kind
        if not (at and isinstance(table_type, TableType)):
            return None
        return View(self.file, table_type, self.file.followed(at))

    def extent(self, field: str) -> tuple[int, int]:
        """Where the items of a vector or a string start, and how many there are."""
        if not (at := self.position(field)):
            return 0, 0
        start = self.file.followed(at)
        return start + 4, self.file.number("I", start)

    def bytes_of(self, field: str) -> memoryview:
        """Those of a vector or a string, which are not copied."""
        kind, (first, length) = self.type.fields[field], self.extent(field)
        if isinstance(kind, Vector):
            length *= kind.item.size if isinstance(kind.item, Scalar) else 4
        return self.file.span(first, length)

    def values(self) -> dict[str, Any]:
        """The fields that are there."""
        return {field: self[field] for field in self.type.fields if self.position(field)}

    def _items(self, field: str, kind: Vector) -> Tables | tuple[Any, ...]:
        first, length = self.extent(field)
        if isinstance(kind.item, TableType):
            self.file.span(first, 4 * length)
            return Tables(self.file, kind.item, range(first, first + 4 * length, 4))
        assert isinstance(kind.item, Scalar)
        data = self.file.span(first, length * kind.item.size)
        if length > _LONGEST_TUPLE:
            raise self.file.damage(f"a {self.type.name}'s {field} has {length:,} numbers")
        self.file.charge(len(data))
        return struct.unpack(f"<{length}{kind.item.code}", data)


class Tables:
    """A vector of tables, each of which is read only when it is asked for."""

    def __init__(self, file: Flatbuffer, table_type: TableType, offsets: range) -> None:
        self._file, self._type, self._offsets = file, table_type, offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> View:
        if not 0 <= index < len(self._offsets):
            raise self._file.damage(f"it names {self._type.name} {index}, and has {len(self)}")
        return self._at(self._offsets[index])

    def __iter__(self) -> Iterator[View]:
        return map(self._at, self._offsets)

    def _at(self, offset: int) -> View:
        self._file.charge(16)
        return View(self._file, self._type, self._file.followed(offset))
