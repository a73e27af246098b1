"""Finding the fields of a saved flatbuffer in place, to read or to patch them."""

from __future__ import annotations

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Table(NamedTuple):
    """One table, whose fields go by their slots."""

    data: mmap.mmap
    start: int

    def _number(self, at: int, kind: str = "<i") -> int:
        return int(struct.unpack_from(kind, self.data, at)[0])

    def _target(self, at: int) -> int:
        """Where the offset that is stored here points."""
        return at + self._number(at)

    def _targets(self, slot: int) -> list[int]:
        first, _ = self.vector(slot)
        return [first + 4 * index + offset for index, offset in enumerate(self.ints(slot))]

    def _text_at(self, at: int) -> str:
        return self.data[at + 4 : at + 4 + self._number(at)].decode()

    def place(self, slot: int) -> int:
        """How far into the table the field is, or 0 if it is left out."""
        vtable = self.start - self._number(self.start)
        is_listed = 4 + 2 * slot < self._number(vtable, "<H")
        return self._number(vtable + 4 + 2 * slot, "<H") if is_listed else 0

    def field(self, slot: int) -> int:
        """Where the field's offset is stored."""
        if not (place := self.place(slot)):
            raise ValueError("the file lacks a field that every model has")
        return self.start + place

    def vector(self, slot: int) -> tuple[int, int]:
        """Where the vector's items start, and how many there are."""
        at = self._target(self.field(slot))
        return at + 4, self._number(at)

    def ints(self, slot: int) -> tuple[int, ...]:
        first, count = self.vector(slot)
        return struct.unpack_from(f"<{count}i", self.data, first)

    def text(self, slot: int) -> str:
        return self._text_at(self._target(self.field(slot)))

    def texts(self, slot: int) -> list[str]:
        return [self._text_at(at) for at in self._targets(slot)]

    def scalar(self, slot: int, kind: str = "<i") -> int:
        return self._number(self.field(slot), kind) if self.place(slot) else 0

    def table(self, slot: int) -> Table:
        return Table(self.data, self._target(self.field(slot)))

    def tables(self, slot: int) -> list[Table]:
        return [Table(self.data, at) for at in self._targets(slot)]


@contextlib.contextmanager
def root_table(path: Path, start: int = 0) -> Iterator[Table]:
    """`start` is where the flatbuffer begins in the file."""
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield Table(data, start + struct.unpack_from("<I", data, start)[0])
