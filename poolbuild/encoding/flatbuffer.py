"""Writing flatbuffers from plain values, front to back, with the weights streamed last.

Declare a table with its fields in the schema's order, up to the last one that you need. Then call
the declaration to make a table:

    Point = TableType("Point", label=STRING, legacy=UNUSED, position=Vector(FLOAT))
    serialise(Point(label="origin", position=[0, 0]))

None leaves a field out. Every other value is written, even where it equals the schema's default.
"""

from __future__ import annotations

import struct
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from poolbuild.encoding.chunks import Chunk, Payload, PayloadPool
from poolbuild.errors import UnsupportedError

# Offsets are signed 32-bit numbers.
LARGEST_FILE = 2**31 - 1
# Runtimes read weights in place, with vector instructions.
_PAYLOAD_ALIGNMENT = 16


class Scalar(NamedTuple):
    """The type of a field that holds one number."""

    # As the struct module spells it.
    code: str
    size: int


BOOL = Scalar("?", 1)
BYTE = Scalar("b", 1)
UBYTE = Scalar("B", 1)
SHORT = Scalar("h", 2)
USHORT = Scalar("H", 2)
INT = Scalar("i", 4)
UINT = Scalar("I", 4)
LONG = Scalar("q", 8)
ULONG = Scalar("Q", 8)
FLOAT = Scalar("f", 4)
STRING = str
# Keeps the place of a field that we never write or read.
UNUSED = None


class Vector(NamedTuple):
    """Takes a sequence. One of scalars also takes their little-endian bytes, or a Payload."""

    item: Scalar | type[str] | TableType
    alignment: int = 4


class Union:
    """Takes a table of any of its members."""

    def __init__(self) -> None:
        self.numbers: dict[TableType, int] = {}
        self.members: dict[int, TableType] = {}

    def member(self, name: str, number: int, /, **fields: FieldType) -> TableType:
        """Declare a table, with its place in the union. Places count from 1."""
        table_type = TableType(name, **fields)
        self.numbers[table_type], self.members[number] = number, table_type
        return table_type


class TableType:
    """A table's declaration in a schema. Calling it makes a `Table`."""

    def __init__(self, name: str, /, **fields: FieldType) -> None:
        self.name = name
        # A union is stored as two fields: which member it holds, and then that member.
        stored: dict[str, FieldType] = {}
        for field, kind in fields.items():
            if isinstance(kind, Union):
                stored[f"{field}_type"] = UBYTE
            stored[field] = kind
        self.slots = {field: slot for slot, field in enumerate(stored)}
        self.fields = {field: kind for field, kind in stored.items() if kind is not UNUSED}
        self._unions = {field: kind for field, kind in fields.items() if isinstance(kind, Union)}

    def __call__(self, /, **values: Any) -> Table:
        if not values.keys() <= self.fields.keys():
            unknown = ", ".join(sorted(values.keys() - self.fields.keys()))
            raise TypeError(f"{self.name} has no field {unknown}")
        values = {field: value for field, value in values.items() if value is not None}
        for field, union in self._unions.items():
            if field in values:
                values[f"{field}_type"] = union.numbers[values[field].type]
        return Table(self, values)


FieldType: TypeAlias = Scalar | type[str] | Vector | Union | TableType | None


class Table(NamedTuple):
    """The values of one table, by field name, waiting to be serialised."""

    type: TableType
    values: dict[str, Any]


def serialise(
    root: Table, identifier: bytes = b"", payloads: PayloadPool | None = None
) -> list[Chunk]:
    """The file whose root is this table. Raises UnsupportedError beyond the format's 2 GiB."""
    return _Serialiser(identifier).finish(root, payloads or PayloadPool())


_uint = struct.Struct("<I").pack
_put_offset = struct.Struct("<I").pack_into


class _Layout(NamedTuple):
    """Where the fields of a table go, shared by all tables that have the same fields."""

    vtable: bytes
    alignment: int
    # Packs the distance to the vtable and then `scalars`, and leaves the offsets blank.
    packer: struct.Struct
    scalars: list[str]
    # The other fields, and where each one's offset is within the table.
    children: list[tuple[str, FieldType, int]]


@cache
def _layout(table_type: TableType, present: tuple[str, ...]) -> _Layout:
    """Where these fields go: the widest first, so that none needs padding."""
    kinds, slots = table_type.fields, table_type.slots
    widths = {name: kind.size if isinstance(kind, Scalar) else 4 for name, kind in kinds.items()}
    places = [0] * max((slots[name] + 1 for name in present), default=0)
    size, codes, scalars = 4, "<i", []
    children: list[tuple[str, FieldType, int]] = []
    for name in sorted(present, key=lambda name: (-widths[name], slots[name])):
        kind = kinds[name]
        if isinstance(kind, Scalar):
            codes += kind.code
            scalars.append(name)
        else:
            codes += "4x"
            children.append((name, kind, size))
        places[slots[name]] = size
        size += widths[name]
    vtable = struct.pack(f"<{len(places) + 2}H", 2 * len(places) + 4, size, *places)
    alignment = max([4, *(widths[name] for name in present)])
    return _Layout(vtable, alignment, struct.Struct(codes), scalars, children)


@cache
def _vector_packer(code: str, length: int) -> struct.Struct:
    """Packs the length and then the items."""
    return struct.Struct(f"<I{length}{code}")


class _Streamed(NamedTuple):
    """A vector that is placed after the structure."""

    pointer: int
    payload: Payload
    length: int
    alignment: int


class _Serialiser:
    """Offsets point forward, so each is written blank and filled in when its object is placed."""

    def __init__(self, identifier: bytes) -> None:
        self._out = bytearray(4) + identifier
        self._vtables: dict[bytes, int] = {}
        self._streamed: list[_Streamed] = []

    def finish(self, root: Table, payloads: PayloadPool) -> list[Chunk]:
        self._table(0, root)
        end = len(self._out)
        tail: list[Chunk] = []

        def append(vector: _Streamed) -> int:
            nonlocal end
            gap = -(end + 4) % max(vector.alignment, _PAYLOAD_ALIGNMENT)
            start, end = end + gap, end + gap + 4 + vector.payload.size
            if end <= LARGEST_FILE:
                tail.extend([bytes(gap) + _uint(vector.length), vector.payload])
            return start

        # Any number of tables may point to one vector.
        starts = [
            payloads.once(x.payload, (x.length, x.alignment), partial(append, x))
            for x in self._streamed
        ]
        if end > LARGEST_FILE:
            raise UnsupportedError(
                f"the file would take {end / 2**30:.2f} GiB, and the format holds less than 2 GiB",
                "lower the precision, cut the model with outputs, or choose mlpackage or onnx",
            )
        for vector, start in zip(self._streamed, starts, strict=True):
            _put_offset(self._out, vector.pointer, start - vector.pointer)
        # Vector instructions may read a little past the last weight.
        return [bytes(self._out), *tail, bytes(-end % _PAYLOAD_ALIGNMENT + _PAYLOAD_ALIGNMENT)]

    def _begin(self, pointer: int, alignment: int) -> int:
        """Start an object whose content, after its four-byte header, has this alignment."""
        out = self._out
        if gap := -(len(out) + 4) % alignment:
            out += bytes(gap)
        start = len(out)
        _put_offset(out, pointer, start - pointer)
        return start

    def _place(self, pointer: int, kind: FieldType, value: Any) -> None:
        if kind is STRING:
            text = value.encode(errors="replace")
            self._begin(pointer, 4)
            self._out += _uint(len(text)) + text + b"\0"
        elif not isinstance(kind, Vector):
            assert isinstance(kind, Union) or value.type is kind, f"misplaced {value.type.name}"
            self._table(pointer, value)
        elif isinstance(kind.item, Scalar):
            self._scalars(pointer, kind.item, kind.alignment, value)
        else:
            first = self._begin(pointer, 4) + 4
            self._out += _uint(len(value)) + bytes(4 * len(value))
            for index, item in enumerate(value):
                self._place(first + 4 * index, kind.item, item)

    def _table(self, pointer: int, table: Table) -> None:
        out, values = self._out, table.values
        vtable, alignment, packer, scalars, children = _layout(table.type, tuple(values))
        if vtable not in self._vtables:
            out += bytes(len(out) % 2)
            self._vtables[vtable] = len(out)
            out += vtable
        start = self._begin(pointer, alignment)
        out += packer.pack(start - self._vtables[vtable], *[values[name] for name in scalars])
        for name, kind, place in children:
            self._place(start + place, kind, values[name])

    def _scalars(self, pointer: int, item: Scalar, alignment: int, value: Any) -> None:
        if isinstance(value, Payload):
            self._streamed.append(_Streamed(pointer, value, value.size // item.size, alignment))
            return
        self._begin(pointer, max(alignment, item.size))
        if isinstance(value, bytes):
            self._out += _uint(len(value) // item.size) + value
        else:
            self._out += _vector_packer(item.code, len(value)).pack(len(value), *value)
