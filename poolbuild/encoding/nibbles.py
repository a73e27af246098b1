"""Packing small whole numbers into bytes. The first of them takes a byte's lowest bits."""

from __future__ import annotations

from typing import Any

import numpy as np

_Array = np.ndarray[Any, np.dtype[Any]]


def unpacked(data: _Array, bits: int, dtype: str = "uint8") -> _Array:
    """The numbers in the bytes along the last axis. In int8, their top bit is their sign."""
    # Each is moved to the top of its byte and back, which spreads the sign.
    parts = [(data << (8 - bits - at)).view(dtype) >> (8 - bits) for at in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*data.shape[:-1], -1)


def packed_in_pairs(numbers: _Array) -> _Array:
    """A vector of bytes, each with two 4-bit numbers."""
    flat = numbers.reshape(-1).view(np.uint8) & 15
    flat = np.append(flat, np.uint8(0)) if len(flat) % 2 else flat
    return np.asarray(flat[::2] | flat[1::2] << 4)
