"""Shapes: tuples of sizes, and the errors for those that don't fit together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from poolbuild.errors import ModelError, UnsupportedError
from poolbuild.ir.sizes.polynomials import Lookup, Symbol
from poolbuild.ir.sizes.symbolic import Size, Symbolic, smallest, substituted, symbols_in

Shape: TypeAlias = tuple[Size, ...]
# A value for each of some symbols.
Binding: TypeAlias = dict[Symbol, int]

_CHECK_THE_LAYER = "check this layer's parameters and the model's input size"


class SizesDifferError(ModelError):
    """Sizes that must be equal are flexible, and are not equal everywhere."""

    pairs: Sequence[tuple[Size, Size]] = ()


class TooSmallError(ModelError):
    """A size can be one at which the source's layer fails too."""

    # It has to be positive.
    need: Size = 0


class OpenSizeError(UnsupportedError):
    """A size has to be fixed, and isn't."""

    def __init__(self, size: Size) -> None:
        if depends_on_data([size]):
            cause = "it needs a fixed size where the data decides one"
            super().__init__(cause, "export the model with that size fixed")
        else:
            super().__init__(
                f"it needs a fixed size where the flexible input makes it {size}",
                "give that axis one size in sizes or input-shapes, "
                "or cut before this layer with outputs",
            )
        self.size = size


def require_positive(need: Size, cause: Callable[[], str]) -> None:
    if smallest(need) < 1:
        error = TooSmallError(cause(), _CHECK_THE_LAYER)
        error.need = need
        raise error


def is_flexible(sizes: Iterable[Size]) -> bool:
    return Symbolic in map(type, sizes)


def depends_on_data(sizes: Iterable[Size]) -> bool:
    """Such sizes are checked only as the model runs, in the source and the artifact alike."""
    return any(type(size) is Symbolic and size.polynomial.is_from_data for size in sizes)


def may_be_empty(shape: Iterable[Size]) -> bool:
    return any(smallest(size) == 0 for size in shape)


def count(shape: Iterable[Size]) -> Size:
    total: Size = 1
    for size in shape:
        total = total * size
    return total


def fixed(size: Size) -> int:
    if isinstance(size, Symbolic):
        raise OpenSizeError(size)
    return size


def fixed_shape(shape: Iterable[Size]) -> tuple[int, ...]:
    return tuple(map(fixed, shape))


def replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def shape_at(shape: Iterable[Size], values: Mapping[Symbol, Size]) -> Shape:
    return tuple(substituted(size, values) for size in shape)


def choices(sizes: Iterable[Size]) -> Iterator[Binding]:
    """Every combination of entries of the lists that these sizes come from, the default first."""
    lists = [symbol for symbol in symbols_in(sizes) if symbol.is_choice]
    for entries in itertools.product(*(range(symbol.high + 1) for symbol in lists)):
        yield dict(zip(lists, entries, strict=True))


def solve(sizes: Sequence[Size], actual: Sequence[int]) -> Binding | None:
    """The values of the symbols at which a model's input sizes are the `actual` ones, if any."""
    pairs = list(zip(sizes, actual, strict=True))
    for binding in choices(sizes):
        pending = [(substituted(size, binding), value) for size, value in pairs]
        while found := next(filter(None, itertools.starmap(_solved, pending)), None):
            binding |= found
            pending = [(substituted(size, found), value) for size, value in pending]
        if all(size == value for size, value in pending):
            return binding
    return None


def _solved(size: Size, value: int) -> Binding | None:
    if not (linear := linear_form(size)):
        return None
    atom, factor, offset = linear
    solution = (value - offset) // factor
    return (
        {atom: solution} if isinstance(atom, Symbol) and atom.low <= solution <= atom.high else None
    )


def linear_form(size: Size) -> tuple[Symbol | Lookup, int, int] | None:
    """(atom, factor, offset), if the size is atom * factor + offset for a range or a list."""
    if not isinstance(size, Symbolic):
        return None
    atom, *others = size.polynomial.atoms
    if others or not isinstance(atom, Symbol | Lookup):
        return None
    return atom, size.polynomial.terms[atom,], size.polynomial.constant


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    clashes = []
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                clashes.append((result[axis], size))
    if clashes:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise disagreement(f"shapes {listed} differ", *zip(*clashes, strict=True))
    return tuple(result)


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise mismatch(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def mismatch(cause: str) -> ModelError:
    return ModelError(cause, _CHECK_THE_LAYER)


def disagreement(cause: str, first: Sequence[Size], second: Sequence[Size]) -> ModelError:
    """The error for sizes that had to be equal. Flexible ones can print alike and still differ."""
    pairs = [(a, b) for a, b in zip(first, second, strict=False) if a != b]
    if any(map(depends_on_data, pairs)):
        error = SizesDifferError(cause, _CHECK_THE_LAYER)
    elif any(isinstance(a, Symbolic) and isinstance(b, Symbolic) for a, b in pairs):
        error = SizesDifferError(
            f"{cause} at some sizes of the flexible input",
            "allow only sizes that the model works at, such as multiples of its stride: "
            '"32..512:32"',
        )
    else:
        return mismatch(cause)
    error.pairs = pairs
    return error


def with_open_sizes(shape: Iterable[Size]) -> list[int]:
    """With -1 for each flexible size, as most formats write one."""
    return [-1 if isinstance(size, Symbolic) else size for size in shape]
