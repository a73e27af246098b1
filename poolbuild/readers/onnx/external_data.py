"""Finding a model's external data files without protobuf or numpy."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from poolbuild import limits
from poolbuild.encoding import wire

# For each kind of message, the fields that can lead to a tensor.
NESTED: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {13: "entry"},
}
# A message below this size is searched as plain bytes first, which is quicker than parsing it.
SMALL_MESSAGE = 4096


def inside_folder(location: str) -> str | None:
    """The location in its plain form, or None if it points out of the model's folder."""
    plain = posixpath.normpath(location.replace("\\", "/"))
    leaves = plain.startswith(("/", "../")) or plain in (".", "..") or plain[1:3] == ":/"
    return None if leaves or "\0" in plain else plain


def locations(path: Path) -> list[str]:
    with open(path, "rb") as stream:
        data = wire.FileSlices(stream)
        try:
            tensors = external_tensors(data, stream.seek(0, 2))
            found = {entries_of(data, tensor).get("location", "") for tensor in tensors}
        except wire.WireError:
            return []
    return sorted({plain for plain in map(inside_folder, found) if plain})


def external_tensors(data: wire.Sliceable, size: int) -> Iterator[list[wire.Field]]:
    """The fields of each tensor in a model that says where its data is."""
    return _tensors(data, 0, size, "model", 0)


def entries_of(data: wire.Sliceable, tensor: list[wire.Field]) -> dict[str, str]:
    """Its "location", and its "offset" and "length" if it gives them."""
    entries = {}
    for entry in filter(_is_entry, tensor):
        fields = wire.fields(data, entry.payload, entry.end)
        texts = {x.number: bytes(data[x.payload : x.end]).decode(errors="replace") for x in fields}
        entries[texts.get(1, "")] = texts.get(2, "")
    return entries


def offset_and_length(entries: Mapping[str, str]) -> tuple[int, int] | None:
    """Each is 0 if it is left out. None if one is not a number of bytes."""
    offset, length = (str(entries.get(key) or 0) for key in ("offset", "length"))
    is_sound = offset.isdecimal() and length.isdecimal() and len(offset + length) < 40
    return (int(offset), int(length)) if is_sound else None


def _is_entry(field: wire.Field) -> bool:
    return field.wire_type == wire.DELIMITED and field.number in NESTED["tensor"]


def _tensors(
    data: wire.Sliceable, start: int, end: int, kind: str, depth: int
) -> Iterator[list[wire.Field]]:
    is_small = end - start < SMALL_MESSAGE
    if depth > limits.NESTING or (is_small and b"location" not in bytes(data[start:end])):
        return
    fields = wire.fields(data, start, end)
    if kind == "tensor":
        # Values that aren't packed take a field each, and there may be millions.
        if any(map(_is_entry, fields)):
            yield list(wire.fields(data, start, end))
        return
    for field in fields:
        if field.wire_type == wire.DELIMITED and field.number in NESTED[kind]:
            yield from _tensors(
                data, field.payload, field.end, NESTED[kind][field.number], depth + 1
            )
