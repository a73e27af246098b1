"""Parsers for the values of settings. Each raises UsageError, and its caller adds the key."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from poolbuild.errors import UsageError, did_you_mean, listing
from poolbuild.jobs import Json, ShapeSetting
from poolbuild.targets import PRECISIONS, TARGETS

InputShapes = tuple[tuple[str, tuple[ShapeSetting, ...]], ...]


def unexpected(value: object, expected: str) -> UsageError:
    found = json.dumps(value, default=str, ensure_ascii=False)
    return UsageError(f"expected {expected}, found {found}")


def text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise unexpected(value, "a string that isn't empty")
    return value


def texts(value: object) -> tuple[str, ...]:
    """A list of strings, without repeats. A lone string stands for a list of one."""
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list | tuple):
        raise unexpected(value, "a list of strings")
    return tuple(dict.fromkeys(text(item) for item in value))


def path(value: object) -> str:
    """Backslashes separate folders too, so that one settings file serves every system."""
    return text(value).replace("\\", "/")


def paths(value: object) -> tuple[str, ...]:
    return tuple(path(item) for item in texts(value))


def file_name(value: object) -> str:
    name = text(value)
    if re.search(r"[/\\]|^\.", name) or not name.isprintable() or len(name.encode()) > 200:
        raise unexpected(value, "a short file name, with no folder and no leading dot")
    stem, _, extension = name.rpartition(".")
    if stem and extension in TARGETS:
        raise UsageError("each target adds its own extension", f"write {stem!r}")
    return name


def choice(value: object, known: Collection[str], noun: str) -> str:
    word = text(value)
    if word not in known:
        remedy = f"{did_you_mean(word, known)} choose from {listing(known)}".strip()
        raise UsageError(f"unknown {noun} {word!r}", remedy)
    return word


def targets(value: object) -> tuple[str, ...]:
    chosen = tuple(choice(name, TARGETS, "target") for name in texts(value))
    if not chosen:
        raise UsageError("the list is empty", "name a target, or leave models out with `exclude`")
    return chosen


def precision(value: object) -> str:
    return choice(value, PRECISIONS, "precision")


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise unexpected(value, "true or false")
    return value


def shard(value: str) -> tuple[int, int]:
    written = re.fullmatch(r"(\d{1,9})/(\d{1,9})", value)
    if not written or not 1 <= int(written[1]) <= int(written[2]):
        raise UsageError(f"there is no shard {value!r}", "write I/N, with I from 1 to N")
    return int(written[1]), int(written[2])


def layout(value: object) -> str:
    return choice(value, ("source", "nhwc"), "layout")


def average_divisor(value: object) -> str:
    return choice(value, ("input", "padded"), "divisor")


def byte_count(value: object) -> int:
    written = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?\s*", str(value).upper())
    if not written:
        raise unexpected(value, 'a size such as "500MB" or "10GB"')
    number, prefix, binary = written.groups()
    return int(float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " "))


def input_shapes(value: object) -> InputShapes:
    if not isinstance(value, dict):
        raise unexpected(value, "a table such as { data = [1, 3, 224, 224] }")
    return tuple((text(name), _shapes(value[name])) for name in sorted(value))


def show_input_shapes(value: InputShapes) -> Json:
    shown = {}
    for name, shapes in value:
        lists = [
            [size if isinstance(size, int) else f"{size[0]}..{size[1]}" for size in shape]
            for shape in shapes
        ]
        shown[name] = lists[0] if len(lists) == 1 else lists
    return shown


def input_shape_flags(flags: Iterable[str]) -> Json:
    """`NAME=1,3,32..512,224` flags as the setting's table. A repeated name lists shapes."""
    table: dict[str, list[Any]] = {}
    for flag in flags:
        name, _, sizes = flag.rpartition("=")
        if not name:
            raise UsageError(
                f"--input-shape {flag!r} names no input",
                "write it as NAME=1,3,224,224",
            )
        table.setdefault(name, []).append(re.split("[,x]", sizes.strip("[]() ")))
    return table


def _shapes(value: object) -> tuple[ShapeSetting, ...]:
    if not isinstance(value, list | tuple):
        raise unexpected(value, "a shape such as [1, 3, 224, 224], or a list of shapes")
    is_several = bool(value) and all(isinstance(item, list | tuple) for item in value)
    listed = value if is_several else [value]
    shapes = tuple(dict.fromkeys(tuple(_size(size) for size in shape) for shape in listed))
    if len({len(shape) for shape in shapes}) > 1:
        raise unexpected(value, "shapes of one rank")
    return shapes


def _size(value: object) -> int | tuple[int, int]:
    written = re.fullmatch(r"\s*(\d{1,18})\s*(?:\.\.\s*(\d{1,18})\s*)?", str(value))
    if written:
        lowest, highest = int(written[1]), int(written[2] or written[1])
        if 0 < lowest <= highest:
            return lowest if lowest == highest else (lowest, highest)
    raise unexpected(value, 'a size above 0, or a rising range such as "32..512"')
