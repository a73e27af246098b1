"""Axis sizes: fixed, or varying with a flexible input.

A flexible input takes finitely many sizes, so a size that depends on it is simply the table of its
values. Arithmetic is pointwise and comparison is exact: what holds here holds at every size.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from poolbuild.errors import ModelError, UnsupportedError

_Table: TypeAlias = tuple[int, ...]
# How the name of a variable starts if it picks from a list of shapes.
LIST_VARIABLE = "list of"


class Varying:
    """`scale` times one table per free variable. Tables have no common factor."""

    __slots__ = ("scale", "tables")

    def __init__(self, scale: int, tables: dict[str, _Table]) -> None:
        self.scale = scale
        self.tables = tables

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Varying) and self.scale == other.scale and self.tables == other.tables
        )

    def __hash__(self) -> int:
        return hash((self.scale, frozenset(self.tables)))

    def __repr__(self) -> str:
        return f"{smallest(self)}..{largest(self)}"

    def __add__(self, other: Size) -> Size:
        return pointwise(operator.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Size) -> Size:
        return pointwise(operator.sub, self, other)

    def __rsub__(self, other: Size) -> Size:
        return pointwise(operator.sub, other, self)

    def __neg__(self) -> Size:
        return self * -1

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Varying):
            return _normalised(self.scale * int(other), self.tables)
        tables = dict(self.tables)
        for variable, table in other.tables.items():
            mine = tables.get(variable)
            tables[variable] = tuple(map(operator.mul, mine, table)) if mine else table
        return _normalised(self.scale * other.scale, tables)

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        scale, tables = (other.scale, other.tables) if isinstance(other, Varying) else (other, {})
        if self.scale % scale == 0 and tables.items() <= self.tables.items():
            rest = {name: table for name, table in self.tables.items() if name not in tables}
            return _normalised(self.scale // int(scale), rest)
        return pointwise(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return pointwise(operator.floordiv, other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self


Size: TypeAlias = int | Varying
Shape: TypeAlias = tuple[Size, ...]


def varying(variable: str, values: Iterable[int]) -> Size:
    """The size that takes each of `values` in turn as `variable` runs through its choices."""
    return _normalised(1, {variable: tuple(values)})


def _normalised(scale: int, tables: dict[str, _Table]) -> Size:
    kept = {}
    for variable, table in tables.items():
        if min(table) == max(table):
            scale *= table[0]
            continue
        common = math.gcd(*table) * (1 if next(filter(None, table)) > 0 else -1)
        scale *= common
        kept[variable] = table if common == 1 else tuple(value // common for value in table)
    return Varying(scale, kept) if kept and scale else scale


def _variable(sizes: Sequence[Size]) -> str | None:
    variables = {name for size in sizes if isinstance(size, Varying) for name in size.tables}
    if len(variables) > 1:
        raise UnsupportedError(
            "it combines sizes of two flexible axes in a way that can't be proved right",
            "fix all but one of those sizes in input-shapes, or give a list of shapes",
        )
    return next(iter(variables), None)


def cases(*sizes: Size) -> Iterator[tuple[int, ...]]:
    """The values that `sizes` take together, for each choice of their one variable."""
    variable = _variable(sizes)
    tables = [size.tables[variable] for size in sizes if isinstance(size, Varying) and variable]
    for choice in range(len(tables[0]) if tables else 1):
        yield tuple(
            size.scale * size.tables[variable or ""][choice]
            if isinstance(size, Varying)
            else int(size)
            for size in sizes
        )


def pointwise(function: Callable[..., int], *sizes: Size) -> Size:
    """Apply a function of plain integers to sizes."""
    if not is_flexible(sizes):
        return function(*sizes)
    return varying(_variable(sizes) or "", (function(*case) for case in cases(*sizes)))


def _extremes(size: Varying) -> list[int]:
    ends = [size.scale]
    for table in size.tables.values():
        ends = [end * pick for end in ends for pick in (min(table), max(table))]
    return ends


def smallest(size: Size) -> int:
    return min(_extremes(size)) if isinstance(size, Varying) else size


def largest(size: Size) -> int:
    return max(_extremes(size)) if isinstance(size, Varying) else size


def default(size: Size) -> int:
    """The size when every flexible input has its first shape."""
    if isinstance(size, Varying):
        return size.scale * math.prod(table[0] for table in size.tables.values())
    return size


def is_flexible(sizes: Iterable[Size]) -> bool:
    return Varying in map(type, sizes)


def is_listed(sizes: Iterable[Size]) -> bool:
    """Whether the sizes come from a list of shapes rather than from ranges."""
    names = (name for size in sizes if isinstance(size, Varying) for name in size.tables)
    return any(name.startswith(LIST_VARIABLE) for name in names)


def count(shape: Iterable[Size]) -> Size:
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def fixed(size: Size) -> int:
    if isinstance(size, Varying):
        raise UnsupportedError(
            f"it needs a fixed size where the flexible input makes it {size}",
            "give that axis one size in input-shapes, or cut before this layer with outputs",
        )
    return size


def fixed_shape(shape: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(fixed, shape))


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(str(list(s)) for s in shapes)
                raise disagreement(f"shapes {listed} differ", [size], [result[axis]])
    return tuple(result)


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise mismatch(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def mismatch(cause: str) -> ModelError:
    return ModelError(cause, "check this layer's parameters and the model's input size")


def disagreement(cause: str, first: Sequence[Size], second: Sequence[Size]) -> ModelError:
    """Flexible sizes can print alike and still differ, at odd inputs for one."""
    pairs = zip(first, second, strict=False)
    if not any(a != b and isinstance(a, Varying) and isinstance(b, Varying) for a, b in pairs):
        return mismatch(cause)
    return ModelError(
        f"{cause} at some sizes of the flexible input",
        "list only shapes that the model works at in input-shapes, such as multiples of its stride",
    )
