"""Grids: the 256 evenly spaced values that a quantised tensor may take.

Each value is stored as a whole number, its level, and equals `(level - zero_point) * scale`.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from poolbuild.ir.frozen import Frozen

# As in tensors.py, which imports this module.
Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Levels = Literal["int8", "uint8"]


class Grid(Frozen):
    """A scale and a zero point, and the type that holds the levels."""

    scale: float
    zero_point: int
    dtype: Levels = "int8"

    @property
    def level_range(self) -> tuple[int, int]:
        return (-128, 127) if self.dtype == "int8" else (0, 255)

    @property
    def low(self) -> float:
        return (self.level_range[0] - self.zero_point) * self.scale

    @property
    def high(self) -> float:
        return (self.level_range[1] - self.zero_point) * self.scale

    @property
    def signed(self) -> Grid:
        """The same values, with levels from -128 to 127."""
        return self.held_as("int8")

    def held_as(self, dtype: Levels) -> Grid:
        shift = 0 if dtype == self.dtype else 128 if dtype == "uint8" else -128
        return Grid(self.scale, self.zero_point + shift, dtype)

    def levels_of(self, values: Array) -> Array:
        """The nearest level of each value, still as a float. A tie goes to the even one."""
        return np.asarray(
            np.clip(np.rint(values / self.scale) + self.zero_point, *self.level_range)
        )

    def values_of(self, levels: Array) -> Array:
        floats = levels if levels.dtype.kind == "f" else levels.astype(np.float32)
        return np.asarray((floats - self.zero_point) * self.scale)

    def __repr__(self) -> str:
        return f"{self.dtype}(scale={self.scale:.6g}, zero_point={self.zero_point})"


def grid_over(low: float, high: float) -> Grid:
    """The finest grid that spans a range, and holds zero exactly, as padding needs."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32((high - low) / 255)) or 1.0
    return Grid(scale, round(-low / scale) - 128)


# Integer kernels give a probability on the first grid, and a tanh on the second.
PROBABILITIES = Grid(1 / 256, -128)
FROM_MINUS_ONE_TO_ONE = Grid(1 / 128, 0)
