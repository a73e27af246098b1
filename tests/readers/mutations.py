"""Ways to damage a file. Each takes the file, another to borrow from, and a source of chance."""

from __future__ import annotations

import re
import struct
from random import Random

from poolbuild.encoding import wire

_NUMBERS = (
    0,
    1,
    2,
    3,
    4,
    5,
    7,
    -1,
    -2,
    -5,
    64,
    1000,
    20_000,
    2**20,
    2**28,
    2**31 - 1,
    2**40,
    2**63,
)
_ODD_TOKENS = (b"1e38", b"-1e38", b"1e999", b"1e-45", b"0.5", b"nan", b"inf", b"null", b'""', b"[]")
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+')
_NUMBER = re.compile(rb"(?<![\w.])-?\d[\d.]*")
_FIELD = re.compile(rb'"?\b\w++"?(?:: *+(?:"[^"\n]*+"|[\w.+-]++)|:? *+\{[^{}]*+\}),?')
_DEEPEST = 8


def mutate_bytes(data: bytes, donor: bytes, chance: Random) -> bytes:
    at = chance.randrange(len(data) + 1)
    length = chance.choice((1, 1, 2, 4, 16, 64))
    borrowed = donor[chance.randrange(len(donor) + 1) :][:length]
    return chance.choice(
        (
            data[:at],
            data[:at] + data[at + length :],
            data[:at] + chance.randbytes(1) + data[at + 1 :],
            data[:at] + bytes([chance.choice((0, 1, 2, 127, 128, 255))]) + data[at + 1 :],
            data[:at] + chance.randbytes(length) + data[at + length :],
            data[:at] + borrowed + data[at:],
            data[:at] + borrowed + data[at + length :],
            data[:at] + data[at : at + length] * chance.choice((2, 100, 3000)) + data[at:],
        )
    )


def mutate_text(data: bytes, donor: bytes, chance: Random) -> bytes:
    """Mostly keeps the syntax whole, so that the mutant gets past the parser."""
    pattern = chance.choice((_NUMBER, _NUMBER, _TOKEN, _FIELD, _FIELD, None))
    places = list(pattern.finditer(data)) if pattern else []
    if not pattern or not places:
        return mutate_bytes(data, donor, chance)
    place = chance.choice(places)
    borrowed = chance.choice(pattern.findall(chance.choice((data, donor))) or [b""])
    if pattern is _NUMBER:
        choices = [b"%d" % chance.choice(_NUMBERS)] * 4 + [chance.choice(_ODD_TOKENS)]
    elif pattern is _TOKEN:
        choices = [borrowed] * 4 + [chance.choice(_ODD_TOKENS)]
    else:
        choices = [b"", borrowed, place[0] + b" " + borrowed, place[0] + b" " + place[0]]
    return data[: place.start()] + chance.choice(choices) + data[place.end() :]


def mutate_flatbuffer(data: bytes, donor: bytes, chance: Random) -> bytes:
    """Mostly changes one small number in its place, so that the offsets stay whole."""
    words = struct.unpack_from(f"<{len(data) // 4}i", data)
    places = [4 * at for at, word in enumerate(words) if -9 < word < 40]
    if not places or chance.random() < 0.15:
        return mutate_bytes(data, donor, chance)
    at = chance.choice(places)
    if chance.random() < 0.25:
        at += chance.randrange(4)
        return (
            data[:at]
            + bytes([chance.choice((0, 1, 2, 3, 9, chance.randrange(256)))])
            + data[at + 1 :]
        )
    number = chance.choice(
        (*_NUMBERS, *range(12), *[words[at // 4] + step for step in (-1, 1)] * 4)
    )
    return data[:at] + struct.pack("<I", number % 2**32) + data[at + 4 :]


def _fields(data: bytes) -> list[wire.Field]:
    try:
        return list(wire.fields(data, 0, len(data)))
    except wire.WireError:
        return []


def mutate_message(data: bytes, donor: bytes, chance: Random, depth: int = 0) -> bytes:
    """Changes one protobuf field, at any depth, and corrects the lengths around it."""
    fields = _fields(data)
    if not fields or chance.random() < 0.05:
        if depth and chance.random() < 0.5:
            return donor
        return mutate_bytes(data, donor, chance)
    field = chance.choice(fields)
    alike = [other for other in _fields(donor) if other.number == field.number]
    partner = chance.choice(alike) if alike else None
    if chance.random() < 0.15 or depth == _DEEPEST:
        borrowed = donor[partner.start : partner.end] if partner else b""
        changed = chance.choice((b"", borrowed, data[field.start : field.end] + borrowed))
    elif field.wire_type == wire.DELIMITED:
        inner = donor[partner.payload : partner.end] if partner else b""
        payload = mutate_message(data[field.payload : field.end], inner, chance, depth + 1)
        changed = wire.delimited(field.number, payload)
    elif field.wire_type == wire.VARINT:
        changed = data[field.start : field.payload] + wire.varint(chance.choice(_NUMBERS) % 2**64)
    else:
        changed = data[field.start : field.payload] + chance.randbytes(field.end - field.payload)
    return data[: field.start] + changed + data[field.end :]
