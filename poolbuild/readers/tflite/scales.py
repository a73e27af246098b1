"""What a tensor's integers stand for.

Each layer is read in floats, between a dequantising and a quantising. The passes merge those.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from poolbuild.errors import UnsupportedError
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.tensors import Array, dtype_of
from poolbuild.readers.common import levels
from poolbuild.readers.tflite.constants import PACKED_BITS, element_type, numbers_of, stored_array
from poolbuild.readers.tflite.model_file import ModelFile, Subgraph, Tensor

_LEVEL_TYPES = ("int8", "uint8", "int16", *PACKED_BITS)


class Scales(NamedTuple):
    """One scale and zero point, or one for each step along `axis`, or for each `block` of it."""

    scale: Array
    zero_point: Array
    axis: int = 0
    block: int = 0
    bits: int = 8

    @property
    def pair(self) -> tuple[float, int] | None:
        """The scale and the zero point, if there is only one."""
        return (self.scale.item(), self.zero_point.item()) if self.scale.size == 1 else None

    def values_of(self, x: Node) -> Node:
        scale, zero_point = constant(self.scale), constant(self.zero_point)
        bits = max(self.bits, 4)
        return levels.dequantize(x, scale, zero_point, axis=self.axis, block=self.block, bits=bits)

    def levels_of(self, x: Node) -> Node:
        scale, zero_point = constant(self.scale), constant(self.zero_point)
        return levels.quantize(
            x, scale, zero_point, axis=self.axis, block=self.block, bits=self.bits
        )


def scales_of(file: ModelFile, subgraph: Subgraph, tensor: Tensor) -> Scales | None:
    """None for floats, and for integers that are just that."""
    if tensor.type not in _LEVEL_TYPES or not (given := tensor.table["quantization"]):
        return None
    dtype = dtype_of(element_type(tensor))
    bits, axis, block = PACKED_BITS.get(tensor.type, np.iinfo(dtype).bits), 0, 0
    if blocks := given["details"]:
        axis, block = len(tensor.shape) - 1, blocks["block_size"]
        if block < 1 or axis < 0 or blocks["scales"] < 0:
            raise mismatch(f"{tensor.name!r} has no scale for each block of its last axis")
        scale, zeros = (
            stored_array(file, subgraph.tensor(at)) if at >= 0 else np.zeros(0)
            for at in (blocks["scales"], blocks["zero_points"])
        )
        shape: tuple[int, ...] = (*tensor.shape[:-1], -(-tensor.shape[-1] // block))
    elif given["details_type"]:
        raise UnsupportedError(
            f"{tensor.name!r} is quantised by a scheme of its own", "use a standard quantiser"
        )
    else:
        scale, zeros = numbers_of(given, "scale"), numbers_of(given, "zero_point")
        # Old converters give a scale of 0 to what has none.
        if not scale.any() and len(scale) < 2:
            return None
        # They also give a vector the axis of the weights that it goes with.
        axis, shape = given["quantized_dimension"] * (len(tensor.shape) > 1), scale.shape
    limits = np.iinfo(dtype)
    fits = scale.size == np.prod(shape, dtype=object) and zeros.size in (0, 1, scale.size)
    if not fits or not ((limits.min <= zeros) & (zeros <= limits.max)).all():
        raise mismatch(f"the scales and zero points of {tensor.name!r} don't suit it")
    zero_point = np.zeros(scale.size, dtype)
    zero_point[:] = zeros.reshape(-1) if zeros.size else 0
    scale = scale.astype(np.float32, copy=False)
    return Scales(scale.reshape(shape), zero_point.reshape(shape), axis, block, bits)


def wide_scale(tensor: Tensor) -> Array:
    """That of a bias or of an LSTM's inner sums, which have no zero point. It may be empty."""
    given = tensor.table["quantization"]
    return numbers_of(given, "scale") if given else np.zeros(0, np.float32)
