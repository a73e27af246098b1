"""Declaring the fields of a prototxt block, and reading a block against them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from poolbuild.errors import ModelError, UnsupportedError, did_you_mean
from poolbuild.readers.caffe.prototxt import Block, Entry, is_quoted, unquoted

_INTEGER = re.compile(r"([+-]?)(?:0[xX]([0-9a-fA-F]{1,16})|0([0-7]{0,22})|([1-9][0-9]{0,19}))")
_REAL = re.compile(r"([+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]+)?)[fF]?")
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_LARGEST_FLOAT = 3.4028234663852886e38


class Field(NamedTuple):
    """How to read one field of a block, and its value when it is absent."""

    read: Callable[[Entry], Any]
    default: Any = None
    repeats: bool = False


Fields: TypeAlias = Mapping[str, Field]

# A field that has no bearing on what a trained net computes.
UNUSED = Field(lambda entry: None, repeats=True)


class Params:
    """The values of one block. `in` tells whether the source wrote a field."""

    def __init__(self, name: str, block: Block, fields: Fields, *, closed: bool = True) -> None:
        self._fields = fields
        self.written: dict[str, Any] = {}
        self.lines: dict[str, int] = {}
        for entry in block:
            field = fields.get(entry.name)
            if field is None:
                if closed:
                    raise unknown_field(name, entry, fields)
            elif field is not UNUSED:
                self._add(entry, field)

    def _add(self, entry: Entry, field: Field) -> None:
        if field.repeats:
            self.written.setdefault(entry.name, []).append(field.read(entry))
        elif entry.name in self.written:
            raise set_twice(entry)
        else:
            self.written[entry.name] = field.read(entry)
        self.lines.setdefault(entry.name, entry.line)

    def __getitem__(self, name: str) -> Any:
        return self.written.get(name, self._fields[name].default)

    def __contains__(self, name: str) -> bool:
        return name in self.written

    def resolved(self) -> dict[str, object]:
        """The plain values, defaults included."""
        values = {name: self[name] for name in self._fields}
        return {name: value for name, value in values.items() if _is_plain(value)}

    def refuse_both(self, one: str, other: str, remedy: str = "keep one of them") -> None:
        if one in self and other in self:
            raise ModelError(f"{one} and {other} are both set", remedy, line=self.lines[other])

    def positive(self, name: str) -> int:
        value: int | None = self[name]
        if value is None or value < 1:
            raise ModelError(
                f"{name} is {'not set' if value is None else value}",
                f"give a {name} of 1 or more",
                line=self.lines.get(name),
            )
        return value


def by_axis(both: str) -> list[str]:
    """The two fields of `WINDOW_BY_AXIS` that may stand for one such as kernel_size."""
    return [f"{both.removesuffix('_size')}_{axis}" for axis in "hw"]


def _is_plain(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def set_twice(entry: Entry) -> ModelError:
    return ModelError(f"{entry.name} is set twice", "keep one of them", line=entry.line)


def is_misspelling(word: str, known: Iterable[str]) -> bool:
    import difflib

    stems = [name.lower().removesuffix("_param") for name in known]
    return bool(difflib.get_close_matches(word.lower().removesuffix("_param"), stems, 1, 0.7))


def unknown_field(block_name: str, entry: Entry, known: Iterable[str]) -> ModelError:
    """A near miss is a mistake. Anything else may be sound in some fork of Caffe."""
    names = list(known)
    kind = ModelError if is_misspelling(entry.name, names) else UnsupportedError
    otherwise = "if it comes from a fork of Caffe and changes no result, remove it"
    return kind(
        f"{block_name} has no field {entry.name[:60]!r}",
        did_you_mean(entry.name, names, otherwise),
        line=entry.line,
    )


def _wrong(entry: Entry, wanted: str, remedy: str = "") -> ModelError:
    found = repr(entry.value[:40]) if isinstance(entry.value, str) else "a block"
    return ModelError(
        f"{entry.name} must be {wanted}, not {found}",
        remedy or "correct the value",
        line=entry.line,
    )


def _token(entry: Entry, wanted: str) -> str:
    if not isinstance(entry.value, str):
        raise _wrong(entry, wanted)
    return entry.value


def entries_of(entry: Entry) -> Block:
    if isinstance(entry.value, str):
        raise _wrong(entry, "a block", f"write {entry.name} {{ ... }}")
    return entry.value


def integer(default: int | None = None, lowest: int = -(2**31), highest: int = 2**31 - 1) -> Field:
    def read(entry: Entry) -> int:
        match = _INTEGER.fullmatch(_token(entry, "a whole number"))
        if not match:
            raise _wrong(entry, "a whole number")
        sign, hexadecimal, octal, decimal = match.groups()
        base = 16 if hexadecimal else 10 if decimal else 8
        value = int(f"{sign}0{hexadecimal or decimal or octal}", base)
        if not lowest <= value <= highest:
            raise _wrong(entry, f"from {lowest} to {highest:,}")
        return value

    return Field(read, default)


def natural(default: int | None = None) -> Field:
    return integer(default, lowest=0)


def real(default: float | None = None) -> Field:
    def read(entry: Entry) -> float:
        token = _token(entry, "a number")
        if token.lower().removeprefix("-") in ("inf", "infinity"):
            return -_LARGEST_FLOAT if token[0] == "-" else _LARGEST_FLOAT
        match = _REAL.fullmatch(token)
        if not match or abs(float(match[1])) > _LARGEST_FLOAT * (1 + 1e-5):
            raise _wrong(entry, "a number that a float can hold")
        return max(-_LARGEST_FLOAT, min(float(match[1]), _LARGEST_FLOAT))

    return Field(read, default)


def flag(default: bool | None = None) -> Field:
    def read(entry: Entry) -> bool:
        token = _token(entry, "true or false").lower()
        if token not in _TRUTH:
            raise _wrong(entry, "true or false")
        return _TRUTH[token]

    return Field(read, default)


def text(default: str | None = None) -> Field:
    def read(entry: Entry) -> str:
        token = _token(entry, "a string")
        if not is_quoted(token):
            raise _wrong(entry, "a string", "put it in quotes")
        return unquoted(token)

    return Field(read, default)


def choice(*names: str, first_number: int = 0) -> Field:
    """An enumeration. The first name is the default."""
    known = {name: name for name in names}
    known |= {str(number): name for number, name in enumerate(names, first_number)}
    wanted = " or ".join(names)

    def read(entry: Entry) -> str:
        token = unquoted(_token(entry, wanted))
        if token not in known:
            raise _wrong(entry, wanted, did_you_mean(token, names))
        return known[token]

    return Field(read, names[0])


def repeated(field: Field) -> Field:
    return Field(field.read, [], repeats=True)


def block(**fields: Field) -> Field:
    return Field(lambda entry: Params(entry.name, entries_of(entry), fields))


def open_block(**fields: Field) -> Field:
    """A block whose other fields only concern training."""
    return Field(lambda entry: Params(entry.name, entries_of(entry), fields, closed=False))


_DIMS = block(dim=repeated(integer(lowest=-(2**63), highest=2**63 - 1)))
SHAPE = Field(lambda entry: _DIMS.read(entry)["dim"])
# The fields that gave a blob's shape before `shape` did.
LEGACY_SIZES = ("num", "channels", "height", "width")
# The fields of a 2-D window that give one axis each.
WINDOW_BY_AXIS = {
    f"{name}_{axis}": natural() for name in ("kernel", "stride", "pad") for axis in "hw"
}
FILLER = open_block(type=text("constant"), value=real(0))
