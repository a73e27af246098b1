"""The error for inputs whose sizes aren't all known, with the settings that would complete them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from poolbuild.errors import ModelError, listing
from poolbuild.ir.sizes import Size, default
from poolbuild.jobs import ReadOptions, SizeSum, Source
from poolbuild.readers.remedies import sizes_settings

# What exporters write for an open size that has no name.
NO_NAMES = (None, "?", "-1", "None")

_Sizes: TypeAlias = Sequence[Size | str | None]
_IMAGE = (1, 3, 224, 224)
_SEQUENCE_LENGTH = 16
# The name of an axis, or an input's name and the number of one of its axes.
Axis: TypeAlias = str | tuple[str, int]


class OpenAxes:
    """The axes that still need a size, and the settings that give them one."""

    def __init__(
        self, source: Source, inputs: Mapping[str, _Sizes | None], already_set: Collection[str]
    ) -> None:
        """An open size is None or a name. An input of unknown rank is None."""
        self._source, self.cause = source, _cause(inputs)
        by_name: dict[str, int | str] = {}
        # The inputs that `sizes` can't complete. A number is a size that is settled.
        self._shapes: dict[str, list[int | Axis]] = {}
        self.examples: dict[Axis, int] = {}
        for sizes in inputs.values():
            for axis, size in enumerate(sizes or ()):
                if isinstance(size, str) and _has_only_names(sizes) and size not in NO_NAMES:
                    by_name.setdefault(size, _example(sizes or (), axis))
        settings = _with_sums(by_name, already_set)
        self._sums = {name: text for name, text in settings.items() if isinstance(text, str)}
        self.examples.update((name, n) for name, n in settings.items() if isinstance(n, int))
        self._names = list(settings)
        for name, sizes in inputs.items():
            if not _has_only_names(sizes):
                self._add_whole_shape(name, sizes)

    def _add_whole_shape(self, name: str, sizes: _Sizes | None) -> None:
        self._shapes[name] = []
        for axis, size in enumerate(sizes or [None] * len(_IMAGE)):
            if isinstance(size, Size):
                self._shapes[name].append(default(size))
                continue
            key = size if size is not None and size in self.examples else (name, axis)
            self.examples.setdefault(key, _example(sizes or _IMAGE, axis))
            self._shapes[name].append(key)

    def _settings(
        self, sizes: Mapping[Axis, int]
    ) -> tuple[dict[str, int | str], dict[str, list[int]]]:
        named = {name: self._sums.get(name) or sizes[name] for name in self._names}
        return named, {
            name: [axis if isinstance(axis, int) else sizes[axis] for axis in axes]
            for name, axes in self._shapes.items()
        }

    def remedy(self, sizes: Mapping[Axis, int]) -> str:
        return sizes_settings(self._source, *self._settings(sizes))

    def options_with(self, options: ReadOptions, sizes: Mapping[Axis, int]) -> ReadOptions:
        """What the options become once the remedy is followed."""
        named, shapes = self._settings(sizes)
        added = (
            (name, SizeSum(tuple(size.split(" + "))) if isinstance(size, str) else size)
            for name, size in named.items()
        )
        whole = ((name, (tuple(shape),)) for name, shape in shapes.items())
        return options._replace(
            sizes=(*options.sizes, *added), input_shapes=(*options.input_shapes, *whole)
        )


class OpenAxesError(ModelError):
    """Its remedy has the usual sizes, which may not suit the model."""

    def __init__(self, axes: OpenAxes) -> None:
        super().__init__(axes.cause, axes.remedy(axes.examples))
        self.axes = axes


def _has_only_names(sizes: _Sizes | None) -> bool:
    return sizes is not None and not any(size in NO_NAMES for size in sizes[1:])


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
