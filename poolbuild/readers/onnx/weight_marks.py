"""Telling whether a model is quantised or has fp16 weights, without protobuf or numpy."""

from __future__ import annotations

from pathlib import Path

from poolbuild import limits
from poolbuild.encoding import wire
from poolbuild.readers.onnx.external_data import NESTED, SMALL_MESSAGE

_OP_TYPE, _DATA_TYPE = 4, 2
# As a file spells the data type of float16, and of the smaller floats that it holds exactly.
_HALVES = tuple(bytes([_DATA_TYPE << 3, code]) for code in (10, 17, 18, 19, 20, 23))
# Every op that takes or gives levels has one of these in its name.
_MARKS = (b"uantize", b"QLinear", b"QGemm", b"Integer", b"NBits", b"QMoE", b"QEmbed")


def is_quantized(path: Path) -> bool:
    return _is_marked(path, ("node", _OP_TYPE), _MARKS)


def has_halves(path: Path) -> bool:
    return _is_marked(path, ("tensor", _DATA_TYPE), _HALVES)


def _is_marked(path: Path, place: tuple[str, int], marks: tuple[bytes, ...]) -> bool:
    """Whether the field at this place holds one of the marks, in any message of its kind."""

    def has_a_mark(start: int, end: int) -> bool:
        text = bytes(data[start:end])
        return any(mark in text for mark in marks)

    def search(start: int, end: int, kind: str, depth: int) -> bool:
        if depth > limits.NESTING or (end - start < SMALL_MESSAGE and not has_a_mark(start, end)):
            return False
        for field in wire.fields(data, start, end):
            if (kind, field.number) == place and has_a_mark(field.start, field.end):
                return True
            if kind == "tensor" and field.number >= _DATA_TYPE:
                # Values that aren't packed take a field each, and there may be millions.
                break
            inner = field.wire_type == wire.DELIMITED and NESTED[kind].get(field.number)
            if inner and search(field.payload, field.end, inner, depth + 1):
                return True
        return False

    with open(path, "rb") as stream:
        data = wire.FileSlices(stream)
        try:
            return search(0, stream.seek(0, 2), "model", 0)
        except wire.WireError:
            return False
