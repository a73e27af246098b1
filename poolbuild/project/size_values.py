"""Parsers for the settings that give sizes to a model's inputs: `input-shapes` and `sizes`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

from poolbuild.errors import UsageError, did_you_mean
from poolbuild.jobs import Json, ShapeSetting, SizeList, SizeRange, SizeSetting, SizeSum
from poolbuild.project.setting_values import text, unexpected

InputShapes = tuple[tuple[str, tuple[ShapeSetting, ...]], ...]
NamedSizes = tuple[tuple[str, SizeSetting], ...]

_NUMBER = r"\s*(\d{1,18})\s*"
_SIZE_OR_RANGE = rf"{_NUMBER}(?:\.\.{_NUMBER}(?::{_NUMBER})?)?"


def input_shapes(value: object) -> InputShapes:
    if not isinstance(value, dict):
        raise unexpected(value, "a table such as { data = [1, 3, 224, 224] }")
    return tuple((text(name), _shapes(value[name])) for name in sorted(value))


def show_input_shapes(value: InputShapes) -> Json:
    shown = {}
    for name, shapes in value:
        lists = [[_show(size) for size in shape] for shape in shapes]
        shown[name] = lists[0] if len(lists) == 1 else lists
    return shown


def input_shape_flags(flags: Iterable[str]) -> Json:
    """`NAME=1,3,32..512,224` flags as the setting's table. A repeated name lists shapes."""
    table: dict[str, list[Any]] = {}
    for flag in flags:
        name, _, shape = flag.rpartition("=")
        if not name:
            raise UsageError(
                f"--input-shape {flag!r} names no input", "write it as NAME=1,3,224,224"
            )
        table.setdefault(name, []).append(re.split("[,x]", shape.strip("[]() ")))
    return table


def sizes(value: object) -> NamedSizes:
    """Sorted by name. Every name in a sum is in the table, and no sum depends on itself."""
    if not isinstance(value, dict):
        raise unexpected(value, 'a table such as { batch = 1, seq = "1..64" }')
    parsed = {}
    for name in sorted(map(text, value)):
        try:
            parsed[name] = _named_size(value[name], value.keys())
        except UsageError as error:
            raise UsageError(f"{name!r}: {error.cause}", error.remedy) from None
    _refuse_cycles(parsed)
    return tuple(parsed.items())


def show_sizes(value: NamedSizes) -> Json:
    return {name: _show(size) for name, size in value}


def size_flags(flags: Iterable[str]) -> Json:
    """`NAME=VALUE` flags as the setting's table. Commas, or a repeated name, make a list."""
    table: dict[str, list[str]] = {}
    for flag in flags:
        name, _, size = flag.rpartition("=")
        if not name:
            raise UsageError(f"--size {flag!r} names no axis", "write it as NAME=1..64")
        is_list = re.fullmatch(r"\[?[\d\s,]+\]?", size)
        table.setdefault(name.strip(), []).extend(
            size.strip("[]").split(",") if is_list else [size]
        )
    return {name: given[0] if len(given) == 1 else given for name, given in table.items()}


def _shapes(value: object) -> tuple[ShapeSetting, ...]:
    if not isinstance(value, list | tuple):
        raise unexpected(value, "a shape such as [1, 3, 224, 224], or a list of shapes")
    is_several = bool(value) and all(isinstance(item, list | tuple) for item in value)
    listed = value if is_several else [value]
    shapes = tuple(dict.fromkeys(tuple(map(_size_or_range, shape)) for shape in listed))
    if len({len(shape) for shape in shapes}) > 1:
        raise unexpected(value, "shapes of one rank")
    return shapes


def _size_or_range(value: object) -> int | SizeRange:
    written = re.fullmatch(_SIZE_OR_RANGE, str(value))
    if not written or int(written[2] or written[1]) < max(int(written[1]), 1):
        raise unexpected(
            value, 'a size above 0, or a rising range such as "32..512" or "32..512:16"'
        )
    low, high, step = int(written[1]), int(written[2] or written[1]), int(written[3] or 1)
    if step == 0:
        raise UsageError(f"the range {value!r} has a step of 0", "give a step of 1 or more")
    high -= (high - low) % step
    if not high:
        raise unexpected(value, "a range that reaches a size above 0")
    return low if low == high else SizeRange(low, high, step)


def _named_size(value: object, names: Collection[str]) -> SizeSetting:
    if isinstance(value, dict):
        raise UsageError(
            "expected a size, found a table", "if the axis's name has a dot, put the name in quotes"
        )
    if isinstance(value, list | tuple):
        listed = tuple(dict.fromkeys(map(_size_or_range, value)))
        fixed = tuple(size for size in listed if isinstance(size, int))
        if not listed or fixed != listed:
            raise unexpected(value, "a list of fixed sizes such as [256, 512], or one range")
        return fixed[0] if len(fixed) == 1 else SizeList(fixed)
    # Text with a letter in it can only name other sizes, unless it is a range gone wrong.
    if isinstance(value, str) and re.search(r"[^\d\s.:,+-]", value) and ".." not in value:
        return _sum(value, names)
    return _size_or_range(value)


def _sum(written: str, names: Collection[str]) -> SizeSum:
    terms = [term.strip() for term in written.split("+")]
    numbers = [term for term in terms if re.fullmatch(_NUMBER, term)]
    named = [term for term in terms if term not in numbers]
    unknown = [term for term in named if term not in names]
    if not unknown:
        return SizeSum(tuple(named), sum(map(int, numbers)))
    # Exporters give axes names such as "past + 1", which may stand for a size as they are.
    if written.strip() in names:
        return SizeSum((written.strip(),))
    if "" in unknown:
        raise unexpected(written, 'a sum such as "past + seq" or "past + 1"')
    remedy = "a sum adds numbers and other names of this table; give that name a size too"
    raise UsageError(
        f"there is no size named {unknown[0]!r}", did_you_mean(unknown[0], names, remedy)
    )


def _refuse_cycles(parsed: dict[str, SizeSetting]) -> None:
    sums = {name: size.names for name, size in parsed.items() if isinstance(size, SizeSum)}
    if not sums:
        return
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter(sums).prepare()
    except CycleError as error:
        cycle = " needs ".join(map(repr, reversed(error.args[1])))
        raise UsageError(
            f"a size depends on itself: {cycle}", "give one of them a number, a range or a list"
        ) from None


def _show(size: SizeSetting) -> int | str | list[int]:
    if isinstance(size, SizeList):
        return list(size.values)
    return size if isinstance(size, int) else str(size)
