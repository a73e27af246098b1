"""Caffe's binary tensors, as views of the mapped file wherever the encoding allows."""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.encoding import wire
from poolbuild.ir.tensors import Array

# Field numbers in a BlobProto, and in its shape.
_LEGACY_SIZES = (1, 2, 3, 4)
_SHAPE, _DIM = 7, 1
# The values, then their gradients, each in single and in double precision.
_ARRAYS = {5: "<f4", 8: "<f8", 6: "<f4", 9: "<f8"}
_VALUES = (5, 8)
# NVIDIA's fork stores plain bytes, with their type in a field of its own.
_RAW_TYPE, _RAW_VALUES = 10, 12
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}
_WIRE_TYPES = {4: wire.FIXED32, 8: wire.FIXED64}


def read_blob(data: memoryview) -> Array:
    """Decode one BlobProto. Raises WireError."""
    numbers: dict[int, int] = {}
    dims: list[int] = []
    parts: list[Array] = []
    raw = None
    at = 0
    while at < len(data):
        field = next(wire.fields(data, at, len(data)))
        at = field.end
        if field.number in _ARRAYS:
            values, at = _values(data, field, np.dtype(_ARRAYS[field.number]))
            if field.number in _VALUES:
                parts.append(values)
        elif field.wire_type == wire.VARINT:
            numbers[field.number] = wire.read_varint(data, field.payload)[0]
        elif field.number == _SHAPE:
            dims += _dims(data[field.payload : field.end])
        elif field.number == _RAW_VALUES:
            raw = data[field.payload : field.end]
    if raw is not None and not parts and numbers.get(_RAW_TYPE) in _RAW_TYPES:
        parts = [_packed(raw, np.dtype(_RAW_TYPES[numbers[_RAW_TYPE]]))]
    if not numbers.keys().isdisjoint(_LEGACY_SIZES):
        dims = [numbers.get(number, 0) for number in _LEGACY_SIZES]
    held = sum(map(len, parts))
    if len(dims) > limits.RANK or not held or held != math.prod(dims):
        raise wire.WireError(f"a blob of shape {dims[: limits.RANK]} holds {held} values")
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(dims)


def _dims(shape: memoryview) -> list[int]:
    dims: list[int] = []
    for field in wire.fields(shape, 0, len(shape)):
        at = field.payload
        while field.number == _DIM and at < field.end and len(dims) <= limits.RANK:
            size, at = wire.read_varint(shape, at)
            dims.append(size)
    return dims


def _packed(data: memoryview, dtype: np.dtype[np.generic]) -> Array:
    if len(data) % dtype.itemsize:
        raise wire.WireError("a blob ends in the middle of a value")
    return np.frombuffer(data, dtype)


def _values(data: memoryview, first: wire.Field, dtype: np.dtype[np.generic]) -> tuple[Array, int]:
    """The values that start with this field, and where they end."""
    if first.wire_type == wire.DELIMITED:
        return _packed(data[first.payload : first.end], dtype), first.end
    if first.wire_type != _WIRE_TYPES[dtype.itemsize] or first.payload != first.start + 1:
        raise wire.WireError("a blob holds something other than numbers")
    # Unpacked, each value follows a one-byte tag, so a run of them is a strided view.
    step = 1 + dtype.itemsize
    tags = np.frombuffer(data, np.uint8)[first.start : len(data) - dtype.itemsize : step]
    length = 1
    while length < len(tags):
        same = tags[length : 8 * length] == tags[0]
        if not same.all():
            length += int(same.argmin())
            break
        length += len(same)
    return np.ndarray((length,), dtype, data, first.payload, (step,)), first.start + length * step
