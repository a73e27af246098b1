"""ONNX's element types, and the types in which a graph holds those that numpy lacks."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from poolbuild.encoding.nibbles import unpacked
from poolbuild.encoding.schemas import onnx_schema
from poolbuild.errors import UnsupportedError
from poolbuild.ir.tensors import Array

# By TensorProto.DataType: numpy's name, and the field that holds the values when raw_data doesn't.
ELEMENT_TYPES = {
    1: ("float32", "float_data"),
    2: ("uint8", "int32_data"),
    3: ("int8", "int32_data"),
    4: ("uint16", "int32_data"),
    5: ("int16", "int32_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    9: ("bool", "int32_data"),
    10: ("float16", "int32_data"),
    11: ("float64", "double_data"),
}
BFLOAT16, POWERS_OF_TWO = 16, 24


class Narrow(NamedTuple):
    """A type that no target has for its tensors."""

    bits: int
    held_as: str


NARROW_TYPES = {
    BFLOAT16: Narrow(16, "float32"),
    **dict.fromkeys((17, 18, 19, 20, POWERS_OF_TWO), Narrow(8, "float32")),
    21: Narrow(4, "uint8"),
    22: Narrow(4, "int8"),
    23: Narrow(4, "float32"),
    25: Narrow(2, "uint8"),
    26: Narrow(2, "int8"),
}


def type_name(code: int) -> str:
    names = {number: name for name, number in onnx_schema().TensorProto.DataType.items()}
    return str(names.get(code, code))


def element_type(code: int) -> str:
    if code in NARROW_TYPES:
        return NARROW_TYPES[code].held_as
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(
            f"the element type {type_name(code)} is not supported",
            "export the model with float32, float16 or int64 tensors",
        )
    return ELEMENT_TYPES[code][0]


def storage_of(code: int, shape: tuple[int, ...]) -> tuple[str, str, int]:
    """How a file holds such a tensor: numpy's type, the field, and the number of bytes."""
    if narrow := NARROW_TYPES.get(code):
        word = "uint16" if code == BFLOAT16 else "uint8"
        return word, "int32_data", -(-math.prod(shape) * narrow.bits // 8)
    dtype = element_type(code)
    return dtype, ELEMENT_TYPES[code][1], math.prod(shape) * np.dtype(dtype).itemsize


def widened(words: Array, code: int) -> Array:
    """The values that a vector of a narrow type holds. The last byte may add some."""
    bits, held_as = NARROW_TYPES[code]
    if code == BFLOAT16:
        return np.asarray(np.left_shift(words, 16, dtype=np.uint32)).view(np.float32)
    if code == POWERS_OF_TWO:
        return np.append(np.ldexp(np.float32(1), np.arange(-127, 128)), np.float32("nan"))[words]
    if held_as != "float32":
        return unpacked(words, bits, held_as)
    from poolbuild.readers.onnx.small_floats import SMALL_FLOATS

    return np.asarray(SMALL_FLOATS[code].values()[unpacked(words, bits) if bits < 8 else words])
