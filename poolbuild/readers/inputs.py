"""Input shapes: what the source declares, completed or replaced by the settings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from poolbuild import limits
from poolbuild.errors import ModelError, did_you_mean, listing
from poolbuild.ir.sizes import LIST_VARIABLE, Shape, Size, varying
from poolbuild.jobs import ReadOptions, ShapeSetting, Source
from poolbuild.readers.remedies import input_shapes_setting

# An open size is None, or the name that the source gives it. An unknown rank is None.
Declared: TypeAlias = Sequence[int | str | None] | None

_EXAMPLE = (1, 3, 224, 224)


def check_input_names(source: Source, options: ReadOptions, names: Sequence[str]) -> None:
    for name, _ in options.input_shapes:
        if name not in names:
            raise ModelError(
                f"input-shapes names {name!r}, and the model's inputs are {listing(names)}",
                did_you_mean(name, names, "use one of those names"),
            )


def resolve_shape(
    source: Source, options: ReadOptions, name: str, declared: Declared, notes: list[str]
) -> Shape:
    given = dict(options.input_shapes).get(name)
    if given:
        if declared is not None and any(len(shape) != len(declared) for shape in given):
            raise ModelError(
                f"input {name!r} has {len(declared)} axes, and input-shapes gives {len(given[0])}",
                f"give a size for each axis of {_shown(declared)}",
            )
        return _listed(given) if len(given) > 1 else _ranged(given[0], declared)
    if declared is None or not all(isinstance(size, int) for size in declared[1:]):
        example = [
            size if isinstance(size, int) else _example_size(axis, declared or _EXAMPLE)
            for axis, size in enumerate(declared or _EXAMPLE)
        ]
        state = "has no stated shape" if declared is None else f"has open sizes: {_shown(declared)}"
        raise ModelError(f"input {name!r} {state}", input_shapes_setting(source, {name: example}))
    if declared and not isinstance(declared[0], int):
        notes.append(f"input {name!r}: the open batch size becomes 1; input-shapes sets another")
    shape = tuple(size if isinstance(size, int) else 1 for size in declared)
    if min(shape, default=1) < 1:
        example = [max(size, 1) for size in shape]
        raise ModelError(
            f"input {name!r} is empty: {list(shape)}", input_shapes_setting(source, {name: example})
        )
    return shape


def _shown(declared: Sequence[int | str | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in declared) + "]"


def _example_size(axis: int, declared: Sequence[int | str | None]) -> int:
    is_channels = axis == 1 and declared[-1] not in (1, 3)
    return 1 if axis == 0 else 3 if is_channels else 224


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
    return tuple(varying(f"{LIST_VARIABLE} {len(shapes)}", column) for column in columns)


def _ranged(shape: ShapeSetting, declared: Declared) -> Shape:
    """Inputs that have the same range on the same axis, under the same name, vary together."""
    sizes: list[Size] = []
    for axis, size in enumerate(shape):
        if isinstance(size, int):
            sizes.append(size)
            continue
        low, high, step = size
        if (high - low) // step >= limits.SIZES_IN_A_RANGE:
            raise ModelError(
                f"the range {size} is beyond the limit of {limits.SIZES_IN_A_RANGE:,} sizes",
                "give a narrower range",
            )
        label = declared[axis] if declared and axis and isinstance(declared[axis], str) else ""
        sizes.append(varying(f"axis {axis} {label} {size}", range(low, high + 1, step)))
    return tuple(sizes)
