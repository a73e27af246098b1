"""Constants as streamed payloads."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.encoding.halves import to_halves
from poolbuild.encoding.nibbles import packed_in_pairs
from poolbuild.errors import UnsupportedError
from poolbuild.ir.frozen import replace
from poolbuild.ir.ops import Constant, Quantized
from poolbuild.ir.ops.base import row_slices
from poolbuild.ir.tensors import Array, view_of


def payload(weights: Constant, dtype: str) -> Payload:
    """The constant's elements in row-major order, converted a block at a time when written."""
    stored = np.dtype(dtype).newbyteorder("<")
    if dtype == "int32":
        require_int32(weights.evaluate(()))

    def blocks() -> Iterator[Array]:
        for block in weights.blocks():
            is_halved = dtype == "float16" and block.dtype == np.float32
            yield (to_halves(block) if is_halved else block).astype(stored, copy=False)

    return Payload(weights.array.size * stored.itemsize, blocks, lambda: (dtype, weights.identity))


def require_int32(values: Array) -> None:
    if values.size and not -(2**31) <= values.min() <= values.max() < 2**31:
        raise UnsupportedError(
            "an integer constant doesn't fit the target's 32 bits", "choose the onnx target"
        )


def within_range(values: Array, dtype: str) -> Array:
    """A finite number stays finite in a narrower float, and an infinity stays one."""
    wide, largest = values.astype(np.float64), float(np.finfo(dtype).max)
    return np.where(np.isinf(wide), wide, np.clip(wide, -largest, largest))


def table_of(weights: Quantized) -> tuple[Quantized, Constant]:
    """Each weight's place in its palette, and Apple's look-up tables: one for each scale."""
    assert weights.palette is not None
    by_level = np.zeros(256, np.uint8)
    by_level[weights.palette.view(np.uint8)] = np.arange(len(weights.palette))
    places = replace(weights, array=by_level[weights.array.view(np.uint8)], bits=4, palette=None)
    steps = weights.palette.astype(np.float32) - weights.zero_point[..., None]
    return places, Constant((steps * weights.scale[..., None])[..., None])


def levels_payload(weights: Quantized, bits: int = 8) -> Payload:
    """The levels in row-major order. With 4 bits, the first of two takes a byte's low half."""
    levels = weights.array
    if bits == 8:
        return payload(Constant(levels), levels.dtype.name)
    # A part of whole rows can be packed alone only if it has an even length.
    is_even = levels.ndim > 1 and levels[0].size % 2 == 0
    parts = [levels[rows] for rows in row_slices(levels)] if is_even else [levels]
    return Payload(
        (levels.size + 1) // 2, lambda: map(packed_in_pairs, parts), lambda: view_of(levels)
    )
