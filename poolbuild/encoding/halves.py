"""Rounding float32 to float16, to the same bits as numpy's cast gives.

On x86, numpy casts one value at a time, which is most of an fp16 build. A few passes of its vector
arithmetic are four times as fast. Other processors cast in one instruction.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

_CAST_IS_SLOW = os.uname().machine == "x86_64"
# The number of values for which the passes pay.
_FEWEST, _MOST = 1 << 12, 1 << 16
# As float32 stores them: the exponents of the least normal float16, and of the values from 32,768.
_LEAST_EXPONENT, _TOP_EXPONENT = 113, 142
_MANTISSA_BITS, _HALF_MANTISSA_BITS = 23, 10
# numpy's `maximum` is five times as fast against an array as against a number.
_LEAST_EXPONENTS = np.full(_MOST, _LEAST_EXPONENT, np.uint32)


def to_halves(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """`values` is a contiguous vector of float32."""
    if _CAST_IS_SLOW and _FEWEST <= values.size <= _MOST:
        return rounded_by_adding(values)
    return values.astype(np.float16)


def rounded_by_adding(values: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Adds to each magnitude a float 2**13 times as large, so the processor rounds off 13 bits.

    The sum's low bits are then the float16's mantissa. The addend's own low bits hold the float16's
    sign and exponent, so the whole result lies in the low half of the sum.
    """
    magnitudes = np.abs(values)
    bits = magnitudes.view(np.uint32)
    addends = bits >> _MANTISSA_BITS
    if addends.max() >= _TOP_EXPONENT:
        # Some may overflow, or be infinite or NaN.
        return values.astype(np.float16)
    np.maximum(addends, _LEAST_EXPONENTS[: values.size], out=addends)
    # One copy of the exponent goes where a float32 has it, and one where a float16 has it.
    addends *= (1 << _MANTISSA_BITS) + (1 << _HALF_MANTISSA_BITS)
    dropped_bits = _MANTISSA_BITS - _HALF_MANTISSA_BITS
    addends += (dropped_bits << _MANTISSA_BITS) - (_LEAST_EXPONENT << _HALF_MANTISSA_BITS)
    signs = values.view(np.uint32) ^ bits
    signs >>= 16
    addends |= signs
    magnitudes += addends.view(np.float32)
    halves: np.ndarray[Any, Any] = bits.astype(np.uint16).view(np.float16)
    return halves
