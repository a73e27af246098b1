"""Finding a model's external data files without protobuf or numpy."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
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
_SMALL = 4096


def inside_folder(location: str) -> str | None:
    """The location in its plain form, or None if it points out of the model's folder."""
    plain = posixpath.normpath(location.replace("\\", "/"))
    leaves = plain.startswith(("/", "../")) or plain in (".", "..") or plain[1:3] == ":/"
    return None if leaves or "\0" in plain else plain


def locations(path: Path) -> list[str]:
    with open(path, "rb") as stream:
        try:
            found = set(_locations(wire.FileSlices(stream), 0, stream.seek(0, 2), "model", 0))
        except wire.WireError:
            return []
    return sorted({plain for plain in map(inside_folder, found) if plain})


def _locations(data: wire.Sliceable, start: int, end: int, kind: str, depth: int) -> Iterator[str]:
    if depth > limits.NESTING or (
        end - start < _SMALL and b"location" not in bytes(data[start:end])
    ):
        return
    if kind == "entry":
        entry = {f.number: bytes(data[f.payload : f.end]) for f in wire.fields(data, start, end)}
        if entry.get(1) == b"location":
            yield entry.get(2, b"").decode(errors="replace")
        return
    for field in wire.fields(data, start, end):
        if field.wire_type == wire.DELIMITED and field.number in NESTED[kind]:
            yield from _locations(
                data, field.payload, field.end, NESTED[kind][field.number], depth + 1
            )
