"""Serialising a protobuf message whose weights are streamed rather than copied into it.

protobuf encodes every value. We write only the tags and lengths around the weights.
"""

from __future__ import annotations

from typing import Any

from google.protobuf.message_factory import GetMessageClass

from poolbuild.encoding.chunks import Chunk, Payload, delimited, size_of
from poolbuild.errors import UnsupportedError

_LARGEST_MESSAGE = 2**31 - 1


def encode(message_class: Any, values: dict[str, Any]) -> list[Chunk]:
    """The bytes of `message_class(**values)`, where nested messages may be dicts.

    A Payload can stand for a bytes field, or for the packed items of a repeated one.
    """
    if not _holds_payload(values):
        return [message_class(**values).SerializeToString(deterministic=True)]
    fields = message_class.DESCRIPTOR.fields_by_name
    chunks: list[Chunk] = []
    # A message is its fields one after another, which protobuf writes in order of their numbers.
    for name in sorted(values, key=lambda name: fields[name].number):
        field, value = fields[name], values[name]
        if isinstance(value, Payload):
            chunks += delimited(field.number, value)
        elif _holds_payload(value):
            item_class = GetMessageClass(field.message_type)
            for item in value if isinstance(value, list) else [value]:
                chunks += delimited(field.number, *encode(item_class, item))
        else:
            chunks.append(message_class(**{name: value}).SerializeToString(deterministic=True))
    return chunks


def _holds_payload(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_payload, value.values()))
    if isinstance(value, list):
        return any(map(_holds_payload, value))
    return isinstance(value, Payload)


def require_loadable(chunks: list[Chunk], target: str) -> list[Chunk]:
    if size_of(chunks) > _LARGEST_MESSAGE:
        raise UnsupportedError(
            f"the {target} file would be {size_of(chunks):,} bytes, over protobuf's limit of 2 GiB",
            'set precision = "fp16", or choose the mlpackage target',
        )
    return chunks
