"""A layer's weights, in the order of axes that its op takes and the precision that was chosen.

Where the arithmetic is in floats, narrow weights pass through a DEQUANTIZE.
"""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.ir import compose, ops
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, node_of
from poolbuild.ir.sizes import fixed
from poolbuild.passes.quantize.roles import bias_levels, bias_steps
from poolbuild.writers.tflite.builder import TfliteBuilder, affine
from poolbuild.writers.tflite.passes.kernel_weights import is_in_blocks, reads_levels

_SMALLEST_HALF = 2.0**-24


def weights_of(
    out: TfliteBuilder,
    node: Node,
    position: int,
    order: tuple[int, ...] = (),
    outputs_axis: int = 0,
) -> int:
    """The node's input at `position`, transposed by `order`, which puts `outputs_axis` there."""
    source = node.inputs[position]
    form = _form(out, node, source)
    if not order and form == "floats":
        return out[source]
    key = source, order, outputs_axis, form
    if key not in out.stored:
        turned = compose.transpose(source, order) if order else source
        if source.is_constant:
            out.stored[key] = _stored(out, turned.weights, form, outputs_axis)
        else:
            inputs = out[source], out.literal(order)
            result = out.inner("kernel", turned.shape, "float32")
            out.stored[key] = out.add("TRANSPOSE", inputs, result)
    return out.stored[key]


def kernel_rows_of(out: TfliteBuilder, node: Node, rows: range) -> int:
    """Some output channels of a layer's quantised weights, as a CONV_2D takes them."""
    source, form = node.inputs[1], "levels" if node.grid else "dequantized"
    if (source, rows, form) not in out.stored:
        part = node_of(source.weights.rows(slice(rows.start, rows.stop)))
        part = compose.reshape(part, (*part.shape, 1, 1)) if part.rank == 2 else part
        kernel = compose.transpose(part, (0, 2, 3, 1)).weights
        out.stored[source, rows, form] = _stored(out, kernel, form, 0)
    return out.stored[source, rows, form]


def bias_of(out: TfliteBuilder, node: Node) -> int:
    if grid := node.grid and node.inputs[0].grid:
        levels, steps = bias_levels(node, grid), bias_steps(node, grid)
        assert levels is not None
        steps = steps if grid.dtype == "int8" else steps[:1]
        return out.constant(ops.Constant(levels), "int32", affine(steps, [0] * len(steps)))
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    if _form(out, node, node.inputs[1]) == "halves" and (not bias or bias.is_constant):
        # XNNPACK in LiteRT 1.1 to 1.3 reads the bias as fp16 if the weights are.
        values = bias.weights if bias else ops.Constant(np.zeros(fixed(node.shape[-1]), "float32"))
        return _stored(out, values, "halves", 0)
    return out[bias] if bias else out.literal(np.zeros(fixed(node.shape[-1])), "float32")


def _form(out: TfliteBuilder, node: Node, source: Node) -> str:
    if source.grid or not (source.is_constant and source.kind == "float" and source.rank > 1):
        return "floats"
    if source.quantized and not isinstance(node.op, ops.MatMul):
        if is_in_blocks(source.quantized) and not node.grid:
            return "blocks"
        if node.grid and node.grid.dtype == "uint8":
            return "unsigned"
        return "levels" if reads_levels(node) else "dequantized"
    return "halves" if node in out.precision.half else "floats"


def _stored(out: TfliteBuilder, values: ops.Constant, form: str, outputs_axis: int) -> int:
    if form == "floats":
        return out.constant(values, "float32")
    if form == "halves":
        narrow = out.constant(values, "float16")
    else:
        assert isinstance(values, ops.Quantized)
        if form == "blocks":
            return in_blocks(out, values)
        if form == "unsigned":
            zero_point = values.unsigned().zero_point
            return out.constant(values, "uint8", affine(values.scale, zero_point))
        if form == "levels":
            return scales_per_channel(out, for_hybrid_kernels(values), outputs_axis)
        narrow = scales_per_channel(out, values, outputs_axis)
        # Runtimes before 2.7 would misread a scale per channel, and the version that we declare
        # for DEQUANTIZE doesn't turn them away.
        out.require("CONV_2D", version=6)
    wide = out.inner("dequantized", values.array.shape, "float32")
    return out.add("DEQUANTIZE", [narrow], wide)


def for_hybrid_kernels(values: ops.Quantized) -> ops.Quantized:
    """Where XNNPACK doesn't take a layer, as in LiteRT 1.0, a level of -128 gets the wrong sign.

    Only the very end of a source's range has it, so one step up costs far less than the rounding.
    """
    lowest = values.middle - 127
    if not values.is_dynamic or values.array.min() >= lowest:
        return values
    return replace(values, array=np.maximum(values.array, lowest))


def scales_per_channel(out: TfliteBuilder, values: ops.Quantized, axis: int) -> int:
    channels = values.per_channel(axis)
    zero_points = channels.zero_point.astype(int) - values.middle
    scales = channels.scale.flatten()
    if values.is_dynamic and len(scales) > 1 and (scales == scales[0]).all():
        # LiteRT 1.0 takes a convolution's equal scales for one, and then reads that one as 0.
        scales[0] = np.nextafter(scales[0], np.float32(np.inf))
    return out.constant(values, "int8", affine(scales, zero_points, axis))


def in_blocks(out: TfliteBuilder, values: ops.Quantized) -> int:
    # No version of an op stands for blocks. LiteRT before 2.1 accepts them, and gives wrong values.
    out.require("FULLY_CONNECTED", version=14)
    # XNNPACK refuses a scale of zero, which only a block of zeros has.
    scales = np.maximum(values.per_channel(0).scale, np.float32(_SMALLEST_HALF))
    blocks = schema.BlockwiseQuantization(
        scales=out.constant(ops.Constant(scales), "float16"),
        zero_points=-1,
        block_size=values.block_shape[1],
    )
    return out.constant(values, "int4", schema.QuantizationParameters(details=blocks))
