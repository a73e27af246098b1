"""An unpickler that runs nothing.

Calls are only recorded, as `Made`, and only for the few names that numpy's arrays need. Python's
own unpickler would copy every array, and would allocate whatever a damaged file tells it to.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from poolbuild.errors import ModelError

_ALLOWED = {
    **{f"numpy.{core}.multiarray._reconstruct": "array" for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": "scalar" for core in ("core", "_core")},
    "numpy.ndarray": "ndarray",
    "numpy.dtype": "dtype",
    # Protocol 2 has no bytes, so Python 3 spells them as a call.
    "_codecs.encode": "bytes",
    "__builtin__.bytes": "bytes",
}
_CONSTANTS = {b"N": None, b"\x88": True, b"\x89": False, b")": ()}
_NUMBERS = {b"K": "B", b"M": "<H", b"J": "<i", b"G": ">d"}
# By the format of the length in front. Python 2's strings count as bytes.
_BYTES = {b"C": "B", b"B": "<I", b"\x8e": "<Q", b"U": "B", b"T": "<I"}
_TEXTS = {b"\x8c": "B", b"X": "<I", b"\x8d": "<Q"}
_TUPLES = {b"\x85": 1, b"\x86": 2, b"\x87": 3}
_PUTS, _GETS = {b"q": "B", b"r": "<I"}, {b"h": "B", b"j": "<I"}
_SKIPPED = {b"\x80": 1, b"\x95": 8}
_LONGEST_NAME = 256
_MOST_STEPS = 20_000_000


class PickleError(ValueError):
    """The bytes are not a whole pickle of protocol 2 to 4."""


@dataclass(eq=False)
class Made:
    """An allowed name, and what it was called with and then given."""

    kind: str
    arguments: Any = None
    state: Any = None


def unpickle(data: memoryview) -> Any:
    try:
        return _Machine(data).run()
    except (IndexError, KeyError, TypeError, AttributeError, UnicodeError, struct.error):
        raise PickleError("its pickle is out of order") from None


def as_text(value: object) -> str:
    if isinstance(value, memoryview):
        return str(value, errors="replace")
    if not isinstance(value, str):
        raise PickleError("a name is not text")
    return value


class _Machine:
    """Follows a pickle's opcodes, and builds only plain data and arrays."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def _take(self, size: int) -> memoryview:
        self._at += size
        if self._at > len(self._data):
            raise PickleError("its pickle is cut short")
        return self._data[self._at - size : self._at]

    def _number(self, layout: str) -> Any:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))[0]

    def _line(self) -> str:
        size = bytes(self._data[self._at : self._at + _LONGEST_NAME]).find(b"\n")
        if size < 0:
            raise PickleError("its pickle is cut short")
        return as_text(self._take(size + 1)[:-1])

    def _pop(self, how_many: int) -> list[Any]:
        return [self._stack.pop() for _ in range(how_many)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self._stack) - self._marks.pop())

    def run(self) -> Any:
        for _ in range(_MOST_STEPS):
            code = bytes(self._take(1))
            if code == b".":
                return self._stack.pop()
            if not self._update(code):
                value = self._value(code)
                self._stack.append(value)
        raise PickleError(f"its pickle is beyond the limit of {_MOST_STEPS:,} steps")

    def _update(self, code: bytes) -> bool:
        """Carry out an instruction that makes no value, if this is one."""
        if code in _SKIPPED:
            self._take(_SKIPPED[code])
        elif code in _PUTS or code == b"\x94":
            slot = self._number(_PUTS[code]) if code in _PUTS else len(self._memo)
            self._memo[slot] = self._stack[-1]
        elif code == b"(":
            self._marks.append(len(self._stack))
        elif code in b"ae":
            items = self._pop(1) if code == b"a" else self._pop_to_mark()
            self._stack[-1].extend(items)
        elif code in b"su":
            items = self._pop(2) if code == b"s" else self._pop_to_mark()
            self._stack[-1].update(zip(map(as_text, items[::2]), items[1::2], strict=False))
        elif code == b"b":
            state = self._stack.pop()
            self._stack[-1].state = state
        else:
            return False
        return True

    def _value(self, code: bytes) -> Any:
        if code in _CONSTANTS:
            return _CONSTANTS[code]
        if code in _NUMBERS:
            return self._number(_NUMBERS[code])
        if code in _BYTES:
            return self._take(self._number(_BYTES[code]))
        if code in _TEXTS:
            return str(self._take(self._number(_TEXTS[code])), "utf-8")
        if code in _GETS:
            return self._memo[self._number(_GETS[code])]
        if code in _TUPLES or code == b"t":
            return tuple(self._pop(_TUPLES[code]) if code in _TUPLES else self._pop_to_mark())
        if code in b"]}":
            return [] if code == b"]" else {}
        if code == b"\x8a":
            return int.from_bytes(self._take(self._number("B")), "little", signed=True)
        if code in b"ci":
            return _allowed(self._line(), self._line())
        if code == b"\x93":
            return _allowed(*map(as_text, self._pop(2)))
        if code == b"R":
            return _called(*self._pop(2))
        raise PickleError(f"its pickle has the instruction {code!r}, which no array needs")


def _allowed(module: str, name: str) -> Made:
    kind = _ALLOWED.get(f"{module}.{name}")
    if kind is None:
        raise ModelError(
            f"the weights file is a pickle that asks for {f'{module}.{name}'[:_LONGEST_NAME]!r}; "
            "only numpy arrays are loaded, and nothing was run",
            "save the weights again as a plain dict of numpy arrays",
        )
    return Made(kind)


def _called(function: Made, arguments: tuple[Any, ...]) -> object:
    if function.kind == "bytes":
        return memoryview(arguments[0].encode("latin-1") if arguments else b"")
    return Made(function.kind, arguments)
