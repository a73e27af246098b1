"""Encoding a protobuf message from a dict, by its descriptor, with streamed payloads as values."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

from poolbuild.encoding import wire
from poolbuild.encoding.chunks import Chunk, Payload, delimited, size_of
from poolbuild.errors import UnsupportedError

_LARGEST_MESSAGE = 2**31 - 1


def encode(descriptor: Any, values: Mapping[str, Any]) -> list[Chunk]:
    """Fields come out in the order of their numbers, and None is left out.

    A message is a dict. A repeated field is a list or a tuple of its items,
    or the Payload of its packed bytes. An enum is its name.
    """
    known = descriptor.fields_by_name
    chunks: list[Chunk] = []
    for field in sorted((known[name] for name in values), key=lambda field: field.number):
        value = values[field.name]
        if isinstance(value, Payload):
            chunks += delimited(field.number, value)
        elif value is None or _is_default(field, value):
            continue
        elif not isinstance(value, list | tuple):
            chunks += _single(field, value)
        elif field.is_packed:
            payload = b"".join(_number(field, item) for item in value)
            chunks += [wire.delimited(field.number, payload)] if payload else []
        else:
            for item in value:
                chunks += _single(field, item)
    return chunks


def _is_default(field: Any, value: Any) -> bool:
    """proto3 leaves out a zero, and the first value of an enum."""
    is_first = field.enum_type and value == field.enum_type.values[0].name
    return not field.has_presence and bool(is_first or not value)


def _number(field: Any, value: Any) -> bytes:
    if field.type == field.TYPE_FLOAT:
        return struct.pack("<f", value)
    return wire.varint(
        field.enum_type.values_by_name[value].number if field.enum_type else int(value)
    )


def _single(field: Any, value: Any) -> list[Chunk]:
    if field.type == field.TYPE_MESSAGE:
        inner = encode(field.message_type, value)
        plain = [chunk for chunk in inner if isinstance(chunk, bytes)]
        if len(plain) == len(inner):
            return [wire.delimited(field.number, *plain)]
        return delimited(field.number, *inner)
    if isinstance(value, bytes) or field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        return [wire.delimited(field.number, value if isinstance(value, bytes) else value.encode())]
    encoded = _number(field, value)
    kind = wire.FIXED32 if field.type == field.TYPE_FLOAT else wire.VARINT
    return [wire.varint(field.number << 3 | kind) + encoded]


def require_loadable(chunks: list[Chunk], target: str) -> list[Chunk]:
    if size_of(chunks) > _LARGEST_MESSAGE:
        raise UnsupportedError(
            f"the {target} file would be {size_of(chunks):,} bytes, over protobuf's limit of 2 GiB",
            'set precision = "fp16", or choose the mlpackage target',
        )
    return chunks
