"""The error for inputs whose sizes aren't all known, with the settings that would complete them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from poolbuild.errors import ModelError, listing
from poolbuild.ir.sizes import Size, default
from poolbuild.jobs import Source
from poolbuild.readers.remedies import sizes_settings

# What exporters write for an open size that has no name.
NO_NAMES = (None, "?", "-1", "None")

_Sizes: TypeAlias = Sequence[Size | str | None]
_IMAGE = (1, 3, 224, 224)
_SEQUENCE_LENGTH = 16


def open_axes_error(
    source: Source, inputs: Mapping[str, _Sizes | None], already_set: Collection[str]
) -> ModelError:
    """An open size is None or a name. An input of unknown rank is None."""
    by_name: dict[str, int | str] = {}
    whole_shapes: dict[str, list[int]] = {}
    for name, sizes in inputs.items():
        if sizes is None or any(size in NO_NAMES for size in sizes[1:]):
            whole_shapes[name] = [_example(sizes or _IMAGE, a) for a in range(len(sizes or _IMAGE))]
            continue
        for axis, size in enumerate(sizes):
            if isinstance(size, str) and size not in NO_NAMES:
                by_name.setdefault(size, _example(sizes, axis))
    settings = _with_sums(by_name, already_set)
    return ModelError(_cause(inputs), sizes_settings(source, settings, whole_shapes))


def shown(sizes: _Sizes) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in sizes) + "]"


def _cause(inputs: Mapping[str, _Sizes | None]) -> str:
    by_state: dict[str, list[str]] = {}
    for name, sizes in inputs.items():
        by_state.setdefault("no stated shape" if sizes is None else shown(sizes), []).append(name)
    if len(inputs) > 1:
        lines = (f"{listing(names, most=4)}: {state}" for state, names in by_state.items())
        return "\n  ".join(["the inputs have open sizes:", *lines])
    ((name, sizes),) = inputs.items()
    state = "has no stated shape" if sizes is None else f"has open sizes: {shown(sizes)}"
    return f"input {name!r} {state}"


def _example(sizes: _Sizes, axis: int) -> int:
    size = sizes[axis]
    if isinstance(size, Size):
        return default(size)
    if axis == 0:
        return 1
    if len(sizes) < 4 or any(word in str(size).lower() for word in ("seq", "past", "len")):
        return _SEQUENCE_LENGTH
    return 3 if axis == 1 and sizes[-1] not in (1, 3) else 224


def _with_sums(
    examples: dict[str, int | str], already_set: Collection[str]
) -> dict[str, int | str]:
    """A name like "past + 1" follows from its parts, and a decoder's total is past plus new."""
    settings: dict[str, int | str] = {}
    for name, example in examples.items():
        parts = [part.strip() for part in re.split(r"[+*]", name)]
        for part in parts if all(parts) else [name]:
            if not (part.isdecimal() and len(parts) > 1) and part not in already_set:
                settings.setdefault(part, examples.get(part, example))
    lengths = [name for name in (*already_set, *settings) if re.search("seq|past|total", name)]
    totals, pasts = ([name for name in lengths if word in name] for word in ("total", "past"))
    news = [name for name in lengths if name not in totals + pasts]
    if len(totals) == len(pasts) == len(news) == 1 and totals[0] in settings and totals != pasts:
        settings[totals[0]] = f"{pasts[0]} + {news[0]}"
    return settings
