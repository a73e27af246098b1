"""Telling whether a model is quantised, without protobuf or numpy."""

from __future__ import annotations

from pathlib import Path

from poolbuild import limits
from poolbuild.encoding import wire
from poolbuild.readers.onnx.external_data import NESTED

_OP_TYPE = 4
_SMALL = 4096
# Every op that takes or gives levels has one of these in its name.
_MARKS = (b"uantize", b"QLinear", b"QGemm", b"Integer", b"NBits", b"QMoE", b"QEmbed")


def is_quantized(path: Path) -> bool:
    with open(path, "rb") as stream:
        try:
            return _has_such_an_op(wire.FileSlices(stream), 0, stream.seek(0, 2), "model", 0)
        except wire.WireError:
            return False


def _has_such_an_op(data: wire.Sliceable, start: int, end: int, kind: str, depth: int) -> bool:
    if kind == "tensor" or depth > limits.NESTING:
        return False
    if end - start < _SMALL and not _is_marked(data, start, end):
        return False
    for field in wire.fields(data, start, end):
        if field.wire_type != wire.DELIMITED:
            continue
        inner, span = NESTED[kind].get(field.number), (data, field.payload, field.end)
        if (kind, field.number) == ("node", _OP_TYPE) and _is_marked(*span):
            return True
        if inner and _has_such_an_op(*span, inner, depth + 1):
            return True
    return False


def _is_marked(data: wire.Sliceable, start: int, end: int) -> bool:
    text = bytes(data[start:end])
    return any(mark in text for mark in _MARKS)
