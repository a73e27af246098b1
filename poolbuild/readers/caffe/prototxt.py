"""Protobuf's text format, parsed without a schema and with line numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from poolbuild import limits
from poolbuild.errors import ModelError

_TOKEN = re.compile(r"""[\w.+-]+|#.*|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|\S""")
_SCALAR = re.compile(r"""[\w.+-]+|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_CLOSERS = {"{": "}", "<": ">"}
_QUOTES = ('"', "'")
_END = ""
_MOST_FIELDS = 20 * limits.LAYERS


class Entry(NamedTuple):
    """One `name: value` or `name { ... }`, and its line."""

    name: str
    # A scalar as it was written, quotes included, or a block.
    value: str | Block
    line: int


Block: TypeAlias = list[Entry]


def parse(text: str) -> Block:
    return _Parser(text).block(_END, 0, 1)


def is_quoted(token: str) -> bool:
    return token.startswith(_QUOTES)


def unquoted(token: str) -> str:
    if not is_quoted(token):
        return token
    if "\\" not in token:
        return token[1:-1]
    written = token[1:-1].encode(errors="surrogateescape")
    return _ESCAPE.sub(_escaped_byte, written).decode(errors="surrogateescape")


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = match.groups()
    if letter:
        return bytes([_CONTROLS.get(letter[0], letter[0])])
    return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            if token[0] != "#":
                yield token, number


class _Parser:
    """Turns the tokens of a prototxt into nested entries."""

    def __init__(self, text: str) -> None:
        self._rest = _tokens(text)
        self._fields = 0
        self.token, self.line = _END, 1
        self.take()

    def take(self) -> str:
        taken = self.token
        self.token, self.line = next(self._rest, (_END, self.line))
        return taken

    def block(self, closer: str, depth: int, opened: int) -> Block:
        if depth > limits.NESTING:
            raise ModelError(
                f"blocks are nested beyond the limit of {limits.NESTING}",
                "look for missing closing braces",
                line=opened,
            )
        entries: Block = []
        while self.token != closer:
            if self.token == _END:
                raise ModelError(
                    "the file ends inside the block that starts here",
                    f"add the missing {closer!r}, or copy the file again if it is truncated",
                    line=opened,
                )
            self._field(entries, depth)
        self.take()
        return entries

    def _field(self, entries: Block, depth: int) -> None:
        if not self.token.isidentifier():
            raise self._expected("a field name")
        line, name = self.line, self.take()
        if self.token == ":":
            self.take()
        elif self.token not in ("{", "<", "["):
            raise self._expected(f"':' or '{{' after {name[:40]!r}")
        if self.token == "[":
            self.take()
            while self.token != "]":
                entries.append(self._entry(name, self.line, depth))
                if self.token == ",":
                    self.take()
                elif self.token != "]":
                    raise self._expected("',' or ']'")
            self.take()
        else:
            entries.append(self._entry(name, line, depth))
        if self.token in (",", ";"):
            self.take()

    def _entry(self, name: str, line: int, depth: int) -> Entry:
        self._fields += 1
        if self._fields > _MOST_FIELDS:
            raise ModelError(
                f"the file is beyond the limit of {_MOST_FIELDS:,} fields",
                "keep the weights in a .caffemodel",
            )
        if self.token in _CLOSERS:
            return Entry(name, self.block(_CLOSERS[self.take()], depth + 1, line), line)
        parts = [self._scalar(name)]
        while is_quoted(self.token) and is_quoted(parts[0]):
            parts.append(self._scalar(name))
        if len(parts) > 1:
            return Entry(name, '"' + "".join(part[1:-1] for part in parts) + '"', line)
        return Entry(name, parts[0], line)

    def _scalar(self, name: str) -> str:
        if not _SCALAR.fullmatch(self.token):
            if is_quoted(self.token):
                raise ModelError("a string is not closed", "add the closing quote", line=self.line)
            raise self._expected(f"a value for {name[:40]!r}")
        return self.take()

    def _expected(self, what: str) -> ModelError:
        if self.token == _END:
            cause, remedy = "the file ends", "copy the file again if it is truncated"
        else:
            cause = f"found {self.token[:40]!r}"
            remedy = "a prototxt holds `field: value` and `block { ... }`; comments start with #"
        return ModelError(f"expected {what}, but {cause}", remedy, line=self.line)
