"""onnxruntime's ops whose weights alone are quantised, in blocks and packed into bytes."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding.nibbles import unpacked
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.sizes import axis_of, count, fixed, fixed_shape, mismatch, replaced
from poolbuild.ir.tensors import Array
from poolbuild.readers.common.levels import dequantize
from poolbuild.readers.onnx.ops.indexing import gather
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, reads, refuse_any

# What each of bitsandbytes' 16 codes stands for, in FP4 and in NF4.
_FP4 = np.outer([1, -1], [0, 1, 128, 192, 64, 96, 32, 48]).reshape(-1) / 192
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)


def _unpacked_rows(packed: Node, bits: int, shape: tuple[int, ...]) -> Node:
    """Each row is padded to whole bytes, or to whole blocks."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"its weights have {bits} bits", "quantise them to 2, 4 or 8")
    rows, size = fixed(count(shape[:-1])), fixed(count(packed.shape))
    if packed.dtype != "uint8" or not rows or size % rows or size * 8 < rows * shape[-1] * bits:
        raise mismatch(f"{packed.type} doesn't hold {list(shape)} numbers of {bits} bits")
    numbers: Array = unpacked(packed.value.reshape(rows, -1), bits)
    return constant(numbers[:, : shape[-1]].reshape(shape))


def _unpacked_zeros(packed: Node | None, bits: int, shape: tuple[int, ...]) -> Node:
    if packed:
        return _unpacked_rows(packed, bits, shape)
    return constant(np.full(shape, 1 << (bits - 1), np.uint8))


def matrix_in_blocks(
    packed: Node,
    scales: Node,
    zero_points: Node | None,
    shape: tuple[int, int],
    *,
    bits: int,
    block: int,
    order: Array | None = None,
) -> Node:
    """[outputs, inputs], with blocks along each row once its columns are in `order`."""
    outputs, inputs = shape
    blocks = -(-inputs // max(block, 1))
    if min(*shape, block) < 1 or count(scales.shape) != outputs * blocks:
        raise mismatch(f"scales of {list(scales.shape)} don't suit {outputs} by {inputs} weights")
    levels = _unpacked_rows(packed, bits, shape)
    levels = levels if order is None else compose.take(levels, order, 1)
    zeros = _unpacked_zeros(zero_points, bits, (outputs, blocks))
    scales = compose.reshape(scales, (outputs, blocks))
    return dequantize(levels, scales, zeros, block=block, bits=max(bits, 4))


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
    weight_prepacked: int = 0,
) -> Node:
    # `accuracy_level` only allows a runtime to compute more roughly.
    refuse_any("quantise the model for a CPU", weight_prepacked=weight_prepacked)
    if x.shape[-1:] != (K,):
        raise mismatch(f"{N} by {K} weights don't suit an input of {list(x.shape)}")
    if 0 in packed.shape:
        # An adapter that isn't loaded.
        return compose.expand(bias or compose.floats(0), (*x.shape[:-1], N))
    order = _by_block(groups, K, block_size) if groups else None
    x = x if order is None else compose.take(x, order, x.rank - 1)
    fractions = zero_points if zero_points and zero_points.kind == "float" else None
    whole = None if fractions else zero_points
    weights = matrix_in_blocks(
        packed, scales, whole, (N, K), bits=bits, block=block_size, order=order
    )
    if groups and whole and weights.quantized and not weights.quantized.is_symmetric:
        raise UnsupportedError(
            "it has both g_idx and packed zero points, which onnxruntime then ignores",
            "quantise the model without act-order",
        )
    y = compose.linear(x, weights, bias)
    if not fractions:
        return y
    # No target has such zero points. What they add to a block depends only on its inputs' sum.
    shifts = ((1 << (bits - 1)) - compose.reshape(fractions, (N, -1))) * compose.reshape(
        scales, (N, -1)
    )
    blocks = compose.reshape(
        compose.pad(x, [(0, -K % block_size)]), (*x.shape[:-1], -1, block_size)
    )
    return y + compose.linear(compose.reduce("sum", blocks, [x.rank], keep=False), shifts)


def _by_block(groups: Node, inputs: int, block: int) -> Array:
    """The order of the inputs that brings those of each block together."""
    if not np.array_equal(np.sort(groups.value, None), np.arange(inputs) // max(block, 1)):
        raise UnsupportedError(
            "its g_idx makes blocks of different sizes", "quantise the model without act-order"
        )
    return np.argsort(groups.value, None, kind="stable")


@reads(f"{MICROSOFT}MatMulBnb4", since=1)
def matmul_bnb4(
    call: Call,
    x: Node,
    packed: Node,
    peaks: Node,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Flag,
    training_mode: Flag = 0,
    transB: Flag = 1,
) -> Node:
    """Its 16 values are unevenly spaced, which no target has, so the weights become floats."""
    refuse_any("export the model for inference", **{"transB = 0": not transB})
    size = N * K
    fits = min(K, N, block_size) > 0 and count(peaks.shape) == -(-size // block_size)
    if not fits or packed.dtype != "uint8" or count(packed.shape) != (size + 1) // 2:
        raise mismatch(f"{packed.type} and {peaks.type} don't hold {N} by {K} weights")
    book = np.array(_NF4 if quant_type else _FP4, np.float32)
    # The first code of a byte is its high half.
    pairs = book[np.stack(np.divmod(np.arange(256), 16), 1)]
    values = pairs[packed.value.reshape(-1)].reshape(-1)[:size]
    values *= peaks.value.reshape(-1).repeat(min(block_size, size))[:size]
    return compose.linear(x, constant(values.reshape(N, K)))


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
    if not table.rank or scales.rank != table.rank:
        raise mismatch(f"scales of {list(scales.shape)} don't suit a table of {list(table.shape)}")
    if table.kind == "float":
        # Small floats may have one scale for a whole axis.
        axis = axis_of(quantize_axis, table.rank)
        block_size = block_size or fixed(table.shape[axis])
        scales = compose.expand(scales, replaced(table.shape, axis, scales.shape[axis]))
    elif not call.narrow_type(0):
        *leading, width = fixed_shape(table.shape)
        table = _unpacked_rows(table, bits, (*leading, width * 8 // max(bits, 1)))
        zero_points = _unpacked_zeros(zero_points, bits, fixed_shape(scales.shape))
    values = dequantize(
        table, scales, zero_points, axis=quantize_axis, block=block_size, bits=max(bits, 4)
    )
    return gather(call, values, indices, axis=gather_axis)
