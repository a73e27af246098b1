"""The quantised weights that LiteRT takes, and bringing others into those forms.

Its kernels want a positive scale for each output channel, and no zero point.
"""

from __future__ import annotations

import numpy as np

from poolbuild.ir import causes, compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.graph import Graph
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.ops.quantization import repeated
from poolbuild.ir.sizes import count
from poolbuild.passes.quantize.roles import grid_of, is_weighted, outputs_axis, quantized_table
from poolbuild.writers.tflite.passes.four_bit_convolutions import as_linear

# XNNPACK's blocks are a multiple of this long.
_BLOCK = 32


def is_in_blocks(values: ops.Quantized) -> bool:
    """Whether it is a matrix that can be stored in 4 bits."""
    is_matrix = values.bits == 4 and values.array.ndim == 2
    return is_matrix and values.block_shape[1] % _BLOCK == 0 and suits_kernels(values)


def suits_kernels(values: ops.Quantized) -> bool:
    return values.is_symmetric and bool((values.scale > 0).all())


def is_native_table(table: ops.Quantized) -> bool:
    return is_in_blocks(table) or (table.is_symmetric and table.varies_only_along(0))


def holds_weights(node: Node, weights: ops.Quantized) -> bool:
    if isinstance(node.op, ops.MatMul):
        return weights.scale.size == 1 and grid_of(node.inputs[0]) is not None
    if isinstance(node.op, ops.Gather):
        return quantized_table(node) is not None
    return is_in_blocks(weights) or weights.varies_only_along(outputs_axis(node))


def reads_levels(node: Node) -> bool:
    """Whether the op takes its quantised weights or table as they are, with no DEQUANTIZE."""
    op = node.op.core
    if node.grid or isinstance(op, ops.Gather):
        return True
    weights = node.inputs[1].quantized
    if not weights or not suits_kernels(weights):
        return False
    # XNNPACK quantises the input of no other convolution, and LiteRT's own kernels are slow.
    is_plain = isinstance(op, ops.Linear) or (isinstance(op, ops.Conv) and op.groups == 1)
    return is_in_blocks(weights) or (is_plain and weights.is_dynamic)


def with_kernel_weights(graph: Graph) -> Graph:
    """Before: y = linear(x, (levels - zeros) * scales)
    After:  y = linear(x, levels * scales) - linear(the sums of x's blocks, zeros * scales)
    """

    def rule(node: Node, original: Node) -> Node | None:
        weights = node.inputs[1].quantized if is_weighted(node) else None
        if not weights or suits_kernels(weights):
            return as_linear(node) if weights else None
        x, _, *bias = node.inputs
        values = _with_positive_scales(weights.signed())
        has_blocks = values.bits == 4 and values.block_shape[1] % _BLOCK == 0
        is_corrected = isinstance(node.op, ops.Linear) and (values.is_dynamic or has_blocks)
        if values.is_symmetric or not is_corrected:
            return apply(node.op, x, node_of(values), *bias)
        values = values.per_channel(0)
        offsets = compose.floats(values.zero_point * -values.scale)
        blocks = compose.reshape(x, (count(x.shape[:-1]), offsets.shape[1], values.block_shape[1]))
        sums = compose.reduce("sum", blocks, [2], keep=False)
        correction = compose.precise(apply(node.op, sums, offsets), x, cause=causes.SUMS)
        product = apply(
            node.op, x, node_of(replace(values, zero_point=0 * values.zero_point)), *bias
        )
        return product + compose.reshape(correction, node.shape)

    return graph.rewritten(rule)


def _with_positive_scales(values: ops.Quantized) -> ops.Quantized:
    """A folded batch norm can turn a scale negative, and some quantisers write such scales."""
    if (values.scale > 0).all():
        return values
    signs = np.sign(values.scale).astype(np.int8)
    spread = repeated(signs, values.array.shape)
    # The lowest level has no opposite, but every level has one that is 1 lower.
    lowest = -(1 << values.bits - 1)
    has_opposites = lowest not in values.array[spread < 0] and lowest not in values.zero_point
    shift = np.int8(not has_opposites)
    return replace(
        values,
        array=values.array * spread - shift * (spread < 0),
        scale=np.where(signs, np.abs(values.scale), np.float32(1)),
        zero_point=values.zero_point * signs - shift * (signs < 0),
    )
