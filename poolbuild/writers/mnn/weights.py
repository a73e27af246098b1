"""A convolution's weights as MNN stores them: in fp32, in fp16, or as levels with scales."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from poolbuild.encoding.chunks import Payload
from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops import Quantized
from poolbuild.ir.ops.base import row_slices
from poolbuild.ir.tensors import Array, view_of
from poolbuild.writers.mnn import schema
from poolbuild.writers.weights import payload

# Kinds of IDSTQuan.
_CODEBOOK = 1
_HALF = 3
_SCALES_IN_HALF = 1
_LARGEST_SHORT = 0xFFFF


def float_vector(node: Node) -> Payload:
    return payload(node.weights, "float32")


def kernel_fields(node: Node, *, is_half: bool) -> dict[str, Table | Payload]:
    """The fields of Convolution2D that hold a layer's weights."""
    x, weights = node.inputs[:2]
    if weights.quantized and node.grid and x.grid:
        zero_points = schema.QuantizedFloatParam(
            nbits=8, zeroPoint=x.grid.zero_point, outputZeroPoint=node.grid.zero_point
        )
        scales = {"scaleIn": x.grid.scale, "scaleOut": node.grid.scale}
        levels = _quantized(replace(weights.quantized.signed(), bits=8), **scales)
        return {"quanParameter": levels, "symmetricQuan": zero_points}
    if weights.quantized:
        return {"quanParameter": _quantized(weights.quantized.signed())}
    if is_half:
        halves = payload(weights.weights, "float16")
        return {"quanParameter": schema.IDSTQuan(buffer=halves, type=_HALF)}
    return {"weight": float_vector(weights)}


def _with_scales_in_order(weights: Quantized) -> Quantized:
    """MNN cuts the weights, in row-major order, into as many equal runs as there are scales."""
    sizes = weights.scale.shape
    last = max((axis for axis, size in enumerate(sizes) if size > 1), default=0)
    return weights.per_channel(0).with_scales(
        (*weights.array.shape[: last or 1], *sizes[last or 1 :])
    )


def _runs(weights: Quantized) -> tuple[int, int]:
    return weights.scale.size, weights.array.size // weights.scale.size


def coded_levels(weights: Quantized) -> Payload:
    """The bytes in which a convolution holds these weights."""
    return _coded(_with_scales_in_order(weights))[0]


def _coded(weights: Quantized) -> tuple[Payload, int]:
    """A header, and then each level's place in a codebook. Also gives the bits of a place."""
    levels, shape = weights.array, _runs(weights)
    bits = weights.bits if levels[0].size % 2 == 0 else 8
    is_wide, lowest = max(shape) > _LARGEST_SHORT, -(1 << bits - 1)
    header = bytes([len(shape)]) + np.array(shape, "<u4" if is_wide else "<u2").tobytes()
    # A codebook of every level in order lets MNN keep the weights narrow. A count of 0 is 256.
    header += bytes([(1 << bits) % 256]) + np.arange(lowest, -lowest, dtype=np.int8).tobytes()

    def blocks() -> Iterator[object]:
        yield header
        for rows in row_slices(levels):
            places = np.ascontiguousarray(levels[rows]).reshape(-1).view(np.uint8) + np.uint8(
                -lowest
            )
            yield places if bits == 8 else places[::2] << 4 | places[1::2]

    size = len(header) + levels.size * bits // 8
    return Payload(size, blocks, lambda: (header, view_of(levels))), bits


def _scale_fields(scales: Array, *, may_be_halved: bool) -> dict[str, bytes | int]:
    """Those of our own blocks are exact in fp16, and their lowest values to within 1% of a step."""
    with np.errstate(over="ignore"):
        halves = scales.astype("<f2")
    steps, stored = (x.reshape(len(x), -1)[:, -1] for x in (scales, halves))
    if may_be_halved and np.isfinite(halves).all() and (stored == steps).all():
        return {"alphaFp16": halves.tobytes(), "scaleStorage": _SCALES_IN_HALF}
    return {"alpha": scales.astype("<f4").tobytes()}


def _quantized(weights: Quantized, **more: float) -> Table:
    weights = _with_scales_in_order(weights)
    buffer, bits = _coded(weights)
    scales, lowest = weights.scale.reshape(-1), -(1 << bits - 1)
    if not weights.is_symmetric:
        # Each scale then comes after the value of the lowest level.
        scales = np.stack(
            [(lowest - weights.zero_point.astype(int).reshape(-1)) * scales, scales], 1
        )
        more |= {"aMin": lowest, "readType": len(scales)}
    return schema.IDSTQuan(
        buffer=buffer,
        **_scale_fields(scales, may_be_halved=bits == 4),
        type=_CODEBOOK,
        quantScale=1,  # It multiplies every scale.
        aMaxOrBits=bits,
        shapeInt32=max(_runs(weights)) > _LARGEST_SHORT,
        **more,
    )
