"""A tensor's type, and its stored elements as an array that is a view of the file."""

from __future__ import annotations

import math

import numpy as np

from poolbuild import limits
from poolbuild.encoding.flatbuffer import Scalar, Vector
from poolbuild.encoding.flatbuffer_view import View
from poolbuild.encoding.nibbles import unpacked
from poolbuild.errors import UnsupportedError
from poolbuild.ir.tensors import Array, check_size
from poolbuild.readers.tflite.model_file import ModelFile, Tensor

_AS_IN_NUMPY = (
    *("bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
)
# The bits of each element, for the types that have several in a byte.
PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}
_HELD_AS = {"bfloat16": "float32", "int2": "int8", "int4": "int8", "uint4": "uint8"}
_DENSE = 0
# Sparse weights are this many times smaller than dense ones at most, unless they are small anyway.
_SPARSEST, _SMALL = 1024, 1 << 20


def element_type(tensor: Tensor) -> str:
    """numpy's name for the type that holds its elements."""
    if tensor.type not in _AS_IN_NUMPY and tensor.type not in _HELD_AS:
        raise UnsupportedError(
            f"the tensor {tensor.name!r} holds {tensor.type}, which no target has",
            "do that step in the app, and convert the model without it",
        )
    return _HELD_AS.get(tensor.type, tensor.type)


def numbers_of(table: View, field: str) -> Array:
    """A vector of the flatbuffer."""
    kind = table.type.fields[field]
    assert isinstance(kind, Vector) and isinstance(kind.item, Scalar)
    return np.frombuffer(table.bytes_of(field), f"<{kind.item.code}")


def stored_array(file: ModelFile, tensor: Tensor) -> Array:
    if min(tensor.shape, default=0) < 0:
        raise file.damage(f"the constant {tensor.name!r} has the shape {list(tensor.shape)}")
    check_size(tensor.shape)
    elements, size = _elements(file, tensor), math.prod(tensor.shape)
    if (sparsity := tensor.table["sparsity"]) and len(sparsity["dim_metadata"]):
        check_size(tensor.shape, min(_SPARSEST * len(elements) + _SMALL, limits.COMPUTED_ELEMENTS))
        try:
            return _dense(elements, tensor.shape, sparsity)
        except (ValueError, IndexError):
            raise file.damage(f"the sparse weights {tensor.name!r} don't fit together") from None
    if len(elements) < size:
        raise file.damage(f"{tensor.name!r} has {len(elements):,} of its {size:,} elements")
    return elements[:size].reshape(tensor.shape)


def _elements(file: ModelFile, tensor: Tensor) -> Array:
    data, dtype = file.data_of(tensor), element_type(tensor)
    if tensor.type in PACKED_BITS and data:
        return unpacked(np.frombuffer(data, np.uint8), PACKED_BITS[tensor.type], dtype)
    if tensor.type == "bfloat16":
        return (np.frombuffer(data, np.uint16, len(data) // 2).astype(np.uint32) << 16).view(dtype)
    if tensor.type == "bool":
        return np.asarray(np.frombuffer(data, np.uint8) != 0)
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)


def _dense(elements: Array, shape: tuple[int, ...], sparsity: View) -> Array:
    """Each level of the format runs over an axis, or over the blocks along one, or within those.

    A dense level has all its places. A sparse one lists them for each place of the levels above.
    """
    order, blocked, levels = (sparsity[x] for x in ("traversal_order", "block_map", "dim_metadata"))
    rank = len(shape)
    if not len(levels) == len(order) == rank + len(blocked) <= 2 * rank:
        raise ValueError
    if sorted(order) != list(range(len(order))) or len(set(blocked) & {*range(rank)}) < len(
        blocked
    ):
        raise ValueError
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)]["dense_size"]
        if block < 1 or shape[axis] % block:
            raise ValueError
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level["format"] == _DENSE:
            places = np.add.outer(places, np.arange(sizes[axis]) * strides[axis]).reshape(-1)
            continue
        if not (level["array_segments"] and level["array_indices"]):
            raise ValueError
        ends, indices = (
            numbers_of(level[x], "values").astype(np.int64)
            for x in ("array_segments", "array_indices")
        )
        counts = np.diff(ends)
        is_within = ((indices >= 0) & (indices < sizes[axis])).all() and (
            counts <= sizes[axis]
        ).all()
        if not is_within or len(counts) != len(places) or counts.sum() != len(indices):
            raise ValueError
        places = places.repeat(counts) + indices * strides[axis]
    dense = np.zeros(math.prod(shape), elements.dtype)
    dense[places] = elements[: len(places)].reshape(len(places))
    return dense.reshape(shape)
