"""The floats of 4 and 8 bits: what their codes stand for, and rounding to them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.tensors import Array


def with_digits(x: Node, mantissa_bits: int, least_exponent: int, exponent_bits: int) -> Node:
    """Rounded as a narrower float. Comparisons find its exponent, as no logarithm is exact."""
    size, power = compose.unary("abs", x), compose.floats(2.0**least_exponent)
    for doublings in reversed(range(exponent_bits)):
        higher = power * 2.0 ** (1 << doublings)
        power = compose.where(compose.binary("less", size, higher), power, higher)
    step = power * 2.0**-mantissa_bits
    return compose.unary("round", x / step) * step


class SmallFloat(NamedTuple):
    """A sign, an exponent and a mantissa. Every value of each is also a float16."""

    bits: int
    mantissa_bits: int
    bias: int
    largest: float
    has_infinity: bool = False
    # Without it, its code stands for NaN.
    has_negative_zero: bool = True

    def values(self) -> Array:
        """By code."""
        exponent, mantissa = np.divmod(np.arange(1 << self.bits - 1), 1 << self.mantissa_bits)
        digits = mantissa + ((exponent > 0) << self.mantissa_bits)
        sizes = np.ldexp(digits, np.maximum(exponent, 1) - self.bias - self.mantissa_bits)
        is_infinite = (mantissa == 0) & self.has_infinity
        sizes = np.where(sizes <= self.largest, sizes, np.where(is_infinite, np.inf, np.nan))
        negatives = [-0.0 if self.has_negative_zero else np.nan, *-sizes[1:]]
        return np.concatenate([sizes, negatives]).astype(np.float16)

    def rounded(self, x: Node, *, saturates: bool) -> Node:
        """To the nearest value, and a tie to the even one."""
        given = compose.cast(x, "float32")
        limit = self.largest * (1 if saturates or self.bits == 4 else 2)
        exponent_bits = self.bits - 1 - self.mantissa_bits
        y = with_digits(
            compose.clip(given, -limit, limit), self.mantissa_bits, 1 - self.bias, exponent_bits
        )
        if limit > self.largest:
            is_beyond = compose.binary("greater", compose.unary("abs", y), self.largest)
            y = compose.where(is_beyond, y * np.inf if self.has_infinity else y.operand(np.nan), y)
        if self.bits > 4:
            # A clip may drop a NaN.
            y = compose.where(compose.is_nan(given), given, y)
        return compose.precise(y, x)


# By TensorProto.DataType: E4M3FN, E4M3FNUZ, E5M2, E5M2FNUZ and E2M1.
SMALL_FLOATS = {
    17: SmallFloat(8, 3, 7, 448),
    18: SmallFloat(8, 3, 8, 240, has_negative_zero=False),
    19: SmallFloat(8, 2, 15, 57344, has_infinity=True),
    20: SmallFloat(8, 2, 16, 57344, has_negative_zero=False),
    23: SmallFloat(4, 1, 1, 6),
}
