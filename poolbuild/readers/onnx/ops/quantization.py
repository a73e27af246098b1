"""The ops that quantise and dequantise, and those whose weights alone are quantised."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding.nibbles import unpacked
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, constant
from poolbuild.ir.sizes import count, fixed, fixed_shape, mismatch
from poolbuild.ir.tensors import Array, dtype_of
from poolbuild.readers.onnx.levels import dequantize, quantize
from poolbuild.readers.onnx.model_file import FOUR_BIT_TYPES, element_type
from poolbuild.readers.onnx.ops.indexing import gather
from poolbuild.readers.onnx.registry import MICROSOFT, Call, reads


def _has_four_bits(call: Call, x: Node | None) -> bool:
    return x in call.step.assembly.four_bit_tensors


@reads("QuantizeLinear", since=10, axis=13, saturate=19, block_size=21, output_dtype=21)
@reads(f"{MICROSOFT}QuantizeLinear", since=1)
def quantize_linear(
    call: Call,
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    # `saturate` concerns only float8, which is refused. Every float is divided as a float32.
    dtype = FOUR_BIT_TYPES.get(output_dtype) or element_type(output_dtype or 2)
    is_narrow = output_dtype in FOUR_BIT_TYPES or _has_four_bits(call, zero_point)
    bits = 4 if is_narrow else None
    levels = quantize(
        x, scale, zero_point, axis=axis, block=block_size, dtype=dtype_of(dtype), bits=bits
    )
    if is_narrow:
        call.step.assembly.four_bit_tensors.add(levels)
    return levels


@reads("DequantizeLinear", since=10, axis=13, block_size=21, output_dtype=23)
@reads(f"{MICROSOFT}DequantizeLinear", since=1)
def dequantize_linear(
    call: Call,
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    if output_dtype:
        element_type(output_dtype)
    bits = 4 if _has_four_bits(call, x) else 8
    return dequantize(x, scale, zero_point, axis=axis, block=block_size, bits=bits)


@reads("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(call: Call, x: Node) -> list[Node]:
    return compose.picks(apply(ops.DynamicQuantize(), x))


@reads(f"{MICROSOFT}MatMulNBits", since=1)
def matmul_n_bits(
    call: Call,
    x: Node,
    packed: Node,
    scales: Node,
    zero_points: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
) -> Node:
    # `accuracy_level` only allows a runtime to compute more roughly.
    if groups or (zero_points and zero_points.kind == "float") or bits not in (2, 4, 8):
        raise UnsupportedError(
            "it has g_idx, zero points that are floats, or other than 2, 4 or 8 bits",
            "quantise the model with round-to-nearest, or give poolbuild the float model",
        )
    blocks = -(-K // max(block_size, 1))
    if min(K, N, block_size) < 1 or count(scales.shape) != N * blocks:
        raise mismatch(f"scales of {list(scales.shape)} don't suit {N} by {K} weights")
    levels = _unpacked_rows(packed, bits, (N, K))
    zeros = _unpacked_zeros(zero_points, bits, (N, blocks))
    scales = compose.reshape(scales, (N, blocks))
    weights = dequantize(levels, scales, zeros, block=block_size, bits=max(bits, 4))
    return compose.linear(x, weights, bias)


@reads(f"{MICROSOFT}GatherBlockQuantized", since=1)
def gather_block_quantized(
    call: Call,
    table: Node,
    indices: Node,
    scales: Node,
    zero_points: Node | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Node:
    if not _has_four_bits(call, table):
        if bits not in (2, 4, 8) or not table.rank:
            raise mismatch(f"it has {bits} bits in a table of {list(table.shape)}")
        *leading, width = fixed_shape(table.shape)
        table = _unpacked_rows(table, bits, (*leading, width * 8 // bits))
        zero_points = _unpacked_zeros(zero_points, bits, fixed_shape(scales.shape))
    values = dequantize(
        table, scales, zero_points, axis=quantize_axis, block=block_size, bits=max(bits, 4)
    )
    return gather(call, values, indices, axis=gather_axis)


def _unpacked_rows(packed: Node, bits: int, shape: tuple[int, ...]) -> Node:
    """Each row is padded to whole bytes, or to whole blocks."""
    rows, size = fixed(count(shape[:-1])), fixed(count(packed.shape))
    if packed.dtype != "uint8" or not rows or size % rows or size * 8 < rows * shape[-1] * bits:
        raise mismatch(f"{packed.type} doesn't hold {list(shape)} numbers of {bits} bits")
    numbers: Array = unpacked(packed.value.reshape(rows, -1), bits)
    return constant(numbers[:, : shape[-1]].reshape(shape))


def _unpacked_zeros(packed: Node | None, bits: int, shape: tuple[int, ...]) -> Node:
    if packed:
        return _unpacked_rows(packed, bits, shape)
    return constant(np.full(shape, 1 << (bits - 1), np.uint8))
