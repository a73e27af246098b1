"""A convolution's weights as MNN stores them: in fp32, in fp16, or in int8 with scales."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops import Constant
from poolbuild.writers.mnn import schema
from poolbuild.writers.quantize import quantize
from poolbuild.writers.weights import payload

# Kinds of IDSTQuan.
_CODEBOOK = 1
_HALF = 3
# The codebook holds every int8 in order, which MNN recognises and keeps in 8 bits. A count of 0
# stands for 256.
_EVERY_INT8 = b"\0" + np.arange(-128, 128, dtype=np.int8).tobytes()


def float_vector(node: Node) -> Payload:
    return payload(node.weights, "float32")


def kernel_fields(weights: Node, precision: str) -> dict[str, Table | Payload]:
    """The fields of Convolution2D that hold the weights."""
    if precision == "fp16":
        halves = payload(weights.weights, "float16")
        return {"quanParameter": schema.IDSTQuan(buffer=halves, type=_HALF)}
    if precision == "int8":
        return {"quanParameter": _quantized(weights.weights)}
    return {"weight": float_vector(weights)}


def _quantized(weights: Constant) -> Table:
    scales, values = quantize(weights, 0)
    shape = (len(weights.array), weights.array[0].size)
    is_wide = max(shape) > 0xFFFF
    header = bytes([len(shape)]) + np.array(shape, "<u4" if is_wide else "<u2").tobytes()
    header += _EVERY_INT8

    def blocks() -> Iterator[object]:
        yield header
        # Flipping the sign bit turns an int8 into its place in the codebook.
        yield from (np.frombuffer(block, np.uint8) ^ 0x80 for block in values.blocks())

    return schema.IDSTQuan(
        buffer=Payload(len(header) + values.size, blocks),
        alpha=scales.reshape(-1).tolist(),
        type=_CODEBOOK,
        quantScale=1,  # It multiplies every scale.
        aMaxOrBits=8,
        shapeInt32=is_wide,
    )
