"""Input shapes: what the source declares, completed or replaced by the settings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from poolbuild import limits
from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir.sizes import (
    Shape,
    Size,
    Symbol,
    count,
    largest,
    one_of,
    ranging,
    smallest,
    symbols_in,
)
from poolbuild.jobs import ReadOptions, ShapeSetting, SizeList, SizeRange, SizeSum, Source
from poolbuild.readers.open_axes import NO_NAMES, OpenAxes, OpenAxesError, shown
from poolbuild.readers.remedies import input_shapes_setting

# An open size is None, or the name that the source gives it. An unknown rank is None.
Declared: TypeAlias = Sequence[Size | str | None] | None


class InputSizer:
    """Gives each input its shape. Two flexible axes are equal when they get the same symbol."""

    def __init__(self, source: Source, options: ReadOptions, ties: Mapping[Symbol, Symbol]) -> None:
        """`ties` maps a symbol to another, which it has to equal."""
        self._source = source
        self._given = dict(options.input_shapes)
        self._settings = dict(options.sizes)
        self._constants = dict(options.constants).keys()
        self._ties = ties
        self._named: dict[str, Size] = {}
        # The symbols that stand for ranges in input-shapes.
        self.ranges: dict[Symbol, SizeRange] = {}

    def check_names(self, inputs: Sequence[str]) -> None:
        """Refuse a setting that names none of the source's inputs."""
        for setting, names in (("input-shapes", self._given), ("constants", self._constants)):
            for name in (name for name in names if name not in inputs):
                raise ModelError(
                    f"{setting} names {name!r}, and the model's inputs are {listing(inputs)}",
                    did_you_mean(name, inputs, "use one of those names"),
                )
        for name in sorted(self._given.keys() & self._constants):
            cause = f"input-shapes and constants both name {name!r}"
            raise ModelError(cause, "take it out of input-shapes")

    def completed(self, declared: Declared) -> list[Size | str | None] | None:
        """With the sizes that `sizes` gives. The others stay open."""
        return None if declared is None else [self._completed(size) for size in declared]

    def resolve(self, inputs: Mapping[str, Declared], notes: list[str]) -> dict[str, Shape]:
        """Raises one error that lists every axis that is left open."""
        rest = {
            name: self.completed(declared)
            for name, declared in inputs.items()
            if name not in self._given
        }
        self._check_size_names(inputs, notes)
        if still_open := {name: sizes for name, sizes in rest.items() if _is_open(sizes)}:
            raise OpenAxesError(OpenAxes(self._source, still_open, self._settings))
        shapes = {
            name: self._with_batch(name, rest[name] or (), notes)
            if name in rest
            else self._from_input_shapes(name, declared)
            for name, declared in inputs.items()
        }
        _check_combinations([size for shape in shapes.values() for size in shape])
        return shapes

    def _completed(self, size: Size | str | None) -> Size | str | None:
        """The size that `sizes` gives an axis. Exporters also write names like "past + 1"."""
        if not isinstance(size, str):
            return size
        if size in self._settings:
            return self._size_named(size)
        terms = [[factor.strip() for factor in term.split("*")] for term in size.split("+")]
        names = [factor for term in terms for factor in term if not factor.isdecimal()]
        if not names or not all(name in self._settings for name in names):
            return size
        total: Size = 0
        for term in terms:
            total = total + count(self._size_named(f) if f in names else int(f) for f in term)
        return total

    def _size_named(self, name: str) -> Size:
        if name not in self._named:
            setting = self._settings[name]
            if isinstance(setting, SizeRange):
                self._named[name] = ranging(name, *setting)
            elif isinstance(setting, SizeList):
                self._named[name] = one_of(name, setting.values)
            elif isinstance(setting, SizeSum):
                self._named[name] = sum(map(self._size_named, setting.names), setting.constant)
            else:
                self._named[name] = setting
        return self._named[name]

    def _check_size_names(self, inputs: Mapping[str, Declared], notes: list[str]) -> None:
        """A name that fits no axis may be meant for another model, unless it looks misspelt."""
        axes = {size for shape in inputs.values() for size in shape or () if isinstance(size, str)}
        unset = sorted(axis for axis in axes if isinstance(self._completed(axis), str))
        unused = [name for name in self._settings if name not in self._named]
        for name in unused:
            if suggestion := did_you_mean(name, unset):
                raise ModelError(
                    f"sizes names {name!r}, and the model's axes are {listing(sorted(axes))}",
                    suggestion,
                )
        if unused:
            notes.append(f"sizes names {listing(unused)}, but no input has an axis of that name")

    def _with_batch(self, name: str, sizes: Sequence[Size | str | None], notes: list[str]) -> Shape:
        if sizes and not isinstance(sizes[0], Size):
            notes.append(
                f"input {name!r}: the open batch size becomes 1; "
                + ("input-shapes" if sizes[0] in NO_NAMES else "sizes or input-shapes")
                + " sets another"
            )
        shape = tuple(size if isinstance(size, Size) else 1 for size in sizes)
        if min(map(largest, shape), default=1) < 1:
            example = [max(smallest(size), 1) for size in shape]
            raise ModelError(
                f"input {name!r} is empty: {list(shape)}",
                input_shapes_setting(self._source, {name: example}),
            )
        return shape

    def _from_input_shapes(self, name: str, declared: Declared) -> Shape:
        given = self._given[name]
        if declared is not None and any(len(shape) != len(declared) for shape in given):
            raise ModelError(
                f"input {name!r} has {len(declared)} axes, and input-shapes gives {len(given[0])}",
                f"give a size for each axis of {shown(declared)}",
            )
        if len(given) > 1:
            return _listed(given)
        labels = declared or [None] * len(given[0])
        return tuple(
            self._ranging(size, name, axis, labels) if isinstance(size, SizeRange) else size
            for axis, size in enumerate(given[0])
        )

    def _ranging(
        self, given: SizeRange, name: str, axis: int, labels: Sequence[Size | str | None]
    ) -> Size:
        """Axes of different inputs that have one name and one range are one size.

        Some exporters give an image's height and width the same name, so the axes of one input
        are independent here.
        """
        label = labels[axis]
        is_named = isinstance(label, str) and label not in NO_NAMES and label not in labels[:axis]
        size = ranging(str(label) if is_named else f"axis {axis} of {name}", *given)
        (symbol,) = symbols_in([size])
        while symbol in self._ties:
            symbol = self._ties[symbol]
        self.ranges[symbol] = given
        return ranging(symbol.name, *given)


def _is_open(sizes: Sequence[Size | str | None] | None) -> bool:
    """An open first axis doesn't count: it is a batch, of one."""
    return sizes is None or not all(isinstance(size, Size) for size in sizes[1:])


def _listed(shapes: Sequence[ShapeSetting]) -> Shape:
    """Every input with a list of this length steps through it together."""
    columns = [
        [size for size in axis if isinstance(size, int)] for axis in zip(*shapes, strict=False)
    ]
    if len(set(map(len, shapes))) > 1 or any(len(column) < len(shapes) for column in columns):
        raise ModelError(
            "a list of shapes in input-shapes holds a range, or shapes of different ranks",
            "give either one shape with ranges, or a list of fixed shapes",
        )
    return tuple(one_of(f"list of {len(shapes)} shapes", column) for column in columns)


def _check_combinations(sizes: Sequence[Size]) -> None:
    lengths = [symbol.high + 1 for symbol in symbols_in(sizes) if symbol.is_choice]
    if len(lengths) > 1 and math.prod(lengths) > limits.LISTED_SHAPES:
        raise ModelError(
            f"the lists of sizes combine into {math.prod(lengths):,} shapes, which is beyond the "
            f"limit of {limits.LISTED_SHAPES}",
            "shorten the lists, or use ranges",
        )
