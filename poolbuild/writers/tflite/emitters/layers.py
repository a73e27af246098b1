"""Emitters of pools, products and the other ops on images, which get them channels-last."""

from __future__ import annotations

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.tflite_schema import SAME, VALID
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.resize import CommonForm
from poolbuild.ir.sizes import fixed, is_flexible
from poolbuild.ir.windows import Window
from poolbuild.passes.lower.capabilities import PoolForms
from poolbuild.writers.tflite.builder import TfliteBuilder
from poolbuild.writers.tflite.emitters.table import LITERT, ONERT, both_emit, fits
from poolbuild.writers.tflite.passes.fusion import fused_activation
from poolbuild.writers.tflite.weights import weights_of

POOLS = PoolForms(spatial_ranks=(2,), explicit_pads=False, counts_padding=False)


def window_options(windows: tuple[Window, ...]) -> dict[str, int]:
    """Padding and strides, with which the options of pools and convolutions begin."""
    height, width = windows
    padding = SAME if height.is_padded or width.is_padded else VALID
    return {"padding": padding, "stride_w": width.stride, "stride_h": height.stride}


@both_emit(ops.Pool, ("max_pool", "average_pool"))
def pool(out: TfliteBuilder, node: Node, op: ops.Pool) -> None:
    height, width = op.windows
    options = schema.Pool2DOptions(
        **window_options(op.windows),
        filter_width=width.kernel,
        filter_height=height.kernel,
        fused_activation_function=fused_activation(node),
    )
    out.emit(f"{op.name.upper()}_2D", node, options=options)


@LITERT.emits(ops.MatMul, when=fits)
def matmul(out: TfliteBuilder, node: Node, op: ops.MatMul) -> None:
    inputs = weights_of(out, node, 0), weights_of(out, node, 1)
    out.add("BATCH_MATMUL", inputs, out.result(node), schema.BatchMatMulOptions())


@ONERT.emits(ops.MatMul, when=fits)
def matmul_of_computed_tensors(out: TfliteBuilder, node: Node, op: ops.MatMul) -> None:
    """onert refuses a constant here, and takes a copy of one."""
    inputs = [
        out.reshape(out[x], x.shape, out.inner("copy", x.shape, "float32"))
        if x.is_constant
        else out[x]
        for x in node.inputs
    ]
    out.add("BATCH_MATMUL", inputs, out.result(node), schema.BatchMatMulOptions())


@LITERT.emits(ops.PRelu, when=fits)
def prelu(out: TfliteBuilder, node: Node, op: ops.PRelu) -> None:
    x, slopes = node.inputs
    if slopes.is_constant:
        # The shape that the GPU delegate asks for.
        slopes = compose.with_rank(slopes, node.rank - 1)
    out.add("PRELU", (out[x], out[slopes]), out.result(node))


@LITERT.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2)
def lrn(out: TfliteBuilder, node: Node, op: ops.Lrn) -> None:
    options = schema.LocalResponseNormalizationOptions(
        radius=op.size // 2, bias=op.bias, alpha=op.alpha / op.size, beta=op.beta
    )
    out.emit("LOCAL_RESPONSE_NORMALIZATION", node, options=options)


@both_emit(ops.DepthToSpace, when=lambda node, op: op.block > 1)
def depth_to_space(out: TfliteBuilder, node: Node, op: ops.DepthToSpace) -> None:
    (x,) = node.inputs
    source, depth = out[x], fixed(node.shape[-1])
    if op.mode == "CRD" and depth > 1:
        order = np.arange(fixed(x.shape[-1])).reshape(depth, -1).T.reshape(-1)
        reordered = out.like("reordered", x.type)
        inputs = source, out.literal(order)
        source = out.add("GATHER", inputs, reordered, schema.GatherOptions(axis=3))
    options = schema.DepthToSpaceOptions(block_size=op.block)
    out.add("DEPTH_TO_SPACE", (source,), out.result(node), options)


def _fixed_form(node: Node, op: ops.Resize) -> CommonForm | None:
    shape = node.inputs[0].shape
    if isinstance(node.op, ops.ChannelsLast):
        shape = shape[0], shape[3], *shape[1:3]
    return None if is_flexible(op.sizes[2:]) else op.common_form(shape)


@LITERT.emits(ops.Resize, when=_fixed_form)
@ONERT.emits(ops.Resize, when=lambda node, op: op.mode == "linear" and _fixed_form(node, op))
def resize(out: TfliteBuilder, node: Node, op: ops.Resize) -> None:
    _resize(out, node, _fixed_form(node, op), out.literal(op.sizes[2:]))


@LITERT.emits(ops.DynamicResize)
def dynamic_resize(out: TfliteBuilder, node: Node, op: ops.DynamicResize) -> None:
    _resize(out, node, op.form, out[node.inputs[1]])


def _resize(out: TfliteBuilder, node: Node, form: CommonForm | None, sizes: int) -> None:
    inputs, result = (out[node.inputs[0]], sizes), out.result(node)
    if form == "repeat":
        # Sampling at the centres of cells keeps a rounded scale from picking the neighbour.
        options = schema.ResizeNearestNeighborOptions(half_pixel_centers=True)
        out.add("RESIZE_NEAREST_NEIGHBOR", inputs, result, options)
        return
    is_centred = form == "half_pixel"
    options = schema.ResizeBilinearOptions(
        align_corners=form == "align_corners", half_pixel_centers=is_centred
    )
    out.add("RESIZE_BILINEAR", inputs, result, options)
