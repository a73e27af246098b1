"""Constants as streamed payloads."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.errors import UnsupportedError
from poolbuild.ir.ops import Constant
from poolbuild.ir.tensors import Array


def payload(weights: Constant, dtype: str) -> Payload:
    """The constant's elements in row-major order, converted a block at a time when written."""
    stored = np.dtype(dtype).newbyteorder("<")
    if dtype == "int32":
        require_int32(weights.evaluate(()))

    def blocks() -> Iterator[Array]:
        return (block.astype(stored, copy=False) for block in weights.blocks())

    return Payload(weights.array.size * stored.itemsize, blocks)


def require_int32(values: Array) -> None:
    if values.size and not -(2**31) <= values.min() <= values.max() < 2**31:
        raise UnsupportedError(
            "an integer constant doesn't fit the target's 32 bits", "choose the onnx target"
        )
