"""Parsers for the values of settings. Each raises UsageError, and its caller adds the key."""

from __future__ import annotations

import json
import re
from collections.abc import Collection

from poolbuild.errors import UsageError, did_you_mean, listing
from poolbuild.targets import PRECISIONS, TARGETS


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


def layer_precisions(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict):
        raise unexpected(value, 'a table such as { "*.v_proj*" = "int8" }')
    for pattern in (pattern for pattern, each in value.items() if isinstance(each, dict)):
        remedy = "if the layer's name has a dot, put the name in quotes"
        raise UsageError(f"{pattern!r} holds a table, and not a precision", remedy)
    return tuple((text(pattern), precision(each)) for pattern, each in value.items())


def tolerance(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise unexpected(value, "a number that isn't negative, such as 0.02")
    return float(value)


def max_error(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e300:
        raise unexpected(value, "a number above 0, such as 0.02")
    return float(value)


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


def int4_form(value: object) -> str:
    return choice(value, ("blocks", "tables"), "form of 4-bit weights")


def integer_ports(value: object) -> str:
    return choice(value, ("source", "int32"), "type of integer ports")


def accelerator(value: object) -> str:
    return choice(value, ("optional", "required"), "demand on the accelerator")


def average_divisor(value: object) -> str:
    return choice(value, ("input", "padded"), "divisor")


def resize_grid(value: object) -> str:
    return choice(value, ("asymmetric", "align-corners", "half-pixel", "zero-border"), "grid")


def signature(value: object) -> str:
    if not (isinstance(value, str) and value):
        raise UsageError(f"{value!r} is no name", 'write, for example, "serving_default"')
    return value


def variable_tensors(value: object) -> str:
    return choice(value, ("reset", "kept"), "choice")


def lrn_size(value: object) -> str:
    return choice(value, ("window", "radius-plus-one", "radius"), "meaning")


def size_limit(value: object) -> int:
    if (count := byte_count(value)) < 1:
        raise unexpected(value, 'a size above zero, such as "8MB"')
    return count


def byte_count(value: object) -> int:
    written = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([KMGT])(I?))?B?\s*", str(value).upper())
    if not written:
        raise unexpected(value, 'a size such as "500MB" or "10GB"')
    number, prefix, binary = written.groups()
    return int(float(number) * (1024 if binary else 1000) ** " KMGT".index(prefix or " "))
