"""Changing the strings of an MLIR bytecode file, as mlir.llvm.org/docs/BytecodeFormat has it."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_STRINGS = 0
_IS_ALIGNED = 0x80


def replace_strings(path: Path, replaced: Callable[[bytes], bytes]) -> None:
    """The rest of the file refers to strings by their order, so nothing else has to change."""
    with open(path, "r+b") as file:
        start, section = _find_strings(file)
        # The number of strings, their sizes from last to first, and then each with a 0 at its end.
        sizes = [_read_number(section) for _ in range(_read_number(section))]
        old = [section.read(size)[:-1] for size in reversed(sizes)]
        new, rest = [replaced(string) for string in old], file.read()
        if new == old:
            return
        numbers = [len(new), *(len(string) + 1 for string in reversed(new))]
        data = b"".join([*map(_number, numbers), *(string + b"\0" for string in new)])
        # Only weights are aligned, and they come before the strings.
        file.seek(start)
        file.write(bytes([_STRINGS]) + _number(len(data)) + data + rest)
        file.truncate()


def _find_strings(file: BinaryIO) -> tuple[int, BinaryIO]:
    """Where that section starts, and its content. The file is left at the section's end."""
    # The header is a magic number, a version, and the producer's name with a 0 at its end.
    file.seek(4)
    _read_number(file)
    while file.read(1) != b"\0":
        pass
    while True:
        start, kind, size = file.tell(), file.read(1)[0], _read_number(file)
        if kind == _STRINGS:
            return start, io.BytesIO(file.read(size))
        alignment = _read_number(file) if kind & _IS_ALIGNED else 1
        file.seek(-file.tell() % alignment + size, io.SEEK_CUR)


def _read_number(file: BinaryIO) -> int:
    """The zero bits at the low end of its first byte say how many more bytes it has."""
    first = file.read(1)
    more = (first[0] & -first[0]).bit_length() - 1
    return int.from_bytes(first + file.read(more), "little") >> more + 1


def _number(value: int) -> bytes:
    size = max(-(-value.bit_length() // 7), 1)
    return ((value << 1 | 1) << size - 1).to_bytes(size, "little")
