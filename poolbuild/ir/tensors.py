"""The type of a node's result: a shape and an element type, or a tuple of those.

Integers keep their source's width, and wrap around as it does. Every float is a float32: how
precisely each step is stored and computed in an artifact is decided by `passes/precision`.

Most targets hold an int64 in 32 bits. `passes/lower/integers` makes one that needs more a "long".
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from poolbuild import limits
from poolbuild.errors import ModelError
from poolbuild.ir.grids import Grid
from poolbuild.ir.sizes import Shape, smallest

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = Literal[
    "float32", "int8", "uint8", "int16", "uint16", "int32", "int64", "long", "bool", "tuple"
]
Kind: TypeAlias = Literal["float", "int", "bool", "tuple"]

NARROW_INTEGERS: tuple[DType, ...] = ("int8", "uint8", "int16", "uint16")
_INTEGERS: tuple[DType, ...] = (*NARROW_INTEGERS, "int32", "int64")
KINDS: dict[DType, Kind] = {
    "float32": "float",
    "bool": "bool",
    "tuple": "tuple",
    **dict.fromkeys((*_INTEGERS, "long"), "int"),
}
_BY_NUMPY_TYPE = {np.dtype(name): name for name in _INTEGERS}
_BY_NUMPY_KIND: dict[str, DType] = {"f": "float32", "b": "bool", "i": "int64", "u": "int64"}

# Whole numbers below this are exact in single precision.
EXACT_IN_FLOAT = 2**24
LOWEST = float(np.finfo(np.float32).min)
# In single precision, adding an attention score to a number of this size changes nothing.
ABSORBS_A_SCORE = 2.0**28
LARGEST_HALF = 65504.0
# Half precision holds every whole number up to this one.
EXACT_IN_HALF = 2048
SMALLEST_NORMAL_HALF = 2.0**-14


class TensorType(NamedTuple):
    """A shape and an element type. A tuple has `parts`, and a quantised tensor a `grid`."""

    shape: Shape
    dtype: DType = "float32"
    # The types of a tuple's elements. A tuple itself has no axes.
    parts: tuple[TensorType, ...] = ()
    # Set where a target's integer kernels hold these floats as levels. Only its last pass sets it.
    grid: Grid | None = None

    @property
    def kind(self) -> Kind:
        return KINDS[self.dtype]

    def __repr__(self) -> str:
        if self.dtype == "tuple":
            return repr(self.parts)
        return f"{self.grid or self.dtype.replace('long', 'int64')}{list(self.shape)}"


def tuple_of(*parts: TensorType) -> TensorType:
    return TensorType((), "tuple", parts)


def dtype_of(stored: np.dtype[Any] | str) -> DType:
    """The element type in which a graph holds a source's tensor of this numpy type."""
    given = np.dtype(stored)
    return _BY_NUMPY_TYPE.get(given) or _BY_NUMPY_KIND[given.kind]


def check_size(shape: Shape, limit: int = limits.TENSOR_ELEMENTS) -> None:
    """A flexible tensor is judged at its smallest, as nothing is allocated for the other sizes."""
    if len(shape) > limits.RANK or math.prod(smallest(size) or 1 for size in shape) > limit:
        raise ModelError(
            f"a tensor of shape {list(shape[: limits.RANK + 1])} is beyond the limit of "
            f"{limit:,} elements and {limits.RANK} axes",
            "check this layer's parameters, or use a smaller input",
        )


def view_of(array: Array) -> Hashable:
    """Equal for two arrays that are the same memory in the same order, while both are alive."""
    axes = tuple(pair for pair in zip(array.shape, array.strides, strict=True) if pair[0] > 1)
    return array.__array_interface__["data"][0], axes, array.dtype
