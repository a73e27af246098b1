"""Telling whether a model and its external data are all there, without protobuf or numpy."""

from __future__ import annotations

import math
import os
from pathlib import Path

from poolbuild.encoding import wire
from poolbuild.readers.onnx.external_data import (
    entries_of,
    external_tensors,
    inside_folder,
    offset_and_length,
)
from poolbuild.readers.placeholders import HEAD_BYTES, is_web_page, pointer

_GRAPH, _OPSET_IMPORT = 7, 8
_DIMS, _DATA_TYPE = 1, 2
# By ONNX's code for an element type. `element_types.py` knows these too, but needs numpy.
_BITS = {
    **dict.fromkeys((25, 26), 2),
    **dict.fromkeys((21, 22, 23), 4),
    **dict.fromkeys((2, 3, 9, 17, 18, 19, 20, 24), 8),
    **dict.fromkeys((4, 5, 10, 16), 16),
    **dict.fromkeys((1, 6, 12), 32),
    **dict.fromkeys((7, 11, 13), 64),
}


def damage(path: Path) -> str | None:
    """What is there in place of a whole model, in words that follow "wrote"."""
    if found := _placeholder_in(path):
        return f"{found}, and not an ONNX model"
    try:
        with open(path, "rb") as stream:
            data, size = wire.FileSlices(stream), stream.seek(0, 2)
            parts = {
                x.number: x for x in wire.fields(data, 0, size) if x.wire_type == wire.DELIMITED
            }
            if _GRAPH not in parts or _OPSET_IMPORT not in parts:
                raise wire.WireError(f"it has no {'opset' if _GRAPH in parts else 'graph'}")
            # A download into a file of its full size leaves zeros where it broke off.
            list(wire.fields(data, parts[_GRAPH].payload, parts[_GRAPH].end))
            ends: dict[str, int] = {}
            for tensor in external_tensors(data, size):
                entries = entries_of(data, tensor)
                if name := inside_folder(entries.get("location", "")):
                    ends[name] = max(ends.get(name, 0), _end_of(data, tensor, entries))
    except wire.WireError as error:
        return f"a file that is cut short, or is not an ONNX model ({error})"
    return next(filter(None, (_data_damage(path, *each) for each in sorted(ends.items()))), None)


def _data_damage(graph: Path, name: str, end: int) -> str | None:
    file = graph.parent / os.fsdecode(name.encode())
    if not file.is_file():
        return f"a model whose external data {name!r} isn't beside it"
    if found := _placeholder_in(file):
        return f"{found} as the external data {name!r}"
    if (size := file.stat().st_size) < end:
        return f"only {size:,} of the {end:,} bytes of the external data {name!r}"
    return None


def _placeholder_in(path: Path) -> str | None:
    with open(path, "rb") as stream:
        head = stream.read(HEAD_BYTES)
    if found := pointer(head):
        return found.what
    return "an HTML page" if is_web_page(head) else None


def _end_of(data: wire.Sliceable, tensor: list[wire.Field], entries: dict[str, str]) -> int:
    if (span := offset_and_length(entries)) is None:
        raise wire.WireError("a tensor has a bad offset or length")
    offset, length = span
    bits = sum(_BITS.get(code, 0) for code in _numbers(data, tensor, _DATA_TYPE)[-1:])
    return offset + (length or (math.prod(_numbers(data, tensor, _DIMS)) * bits + 7) // 8)


def _numbers(data: wire.Sliceable, message: list[wire.Field], number: int) -> list[int]:
    """The values of a field of integers, whether they are packed or not."""
    stored = b"".join(data[x.payload : x.end] for x in message if x.number == number)
    values, at = [], 0
    while at < len(stored):
        value, at = wire.read_varint(stored, at)
        values.append(value)
    return values
