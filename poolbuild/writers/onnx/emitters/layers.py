"""Convolutions, products and pools."""

from __future__ import annotations

from typing import Any

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count
from poolbuild.ir.windows import Window
from poolbuild.passes.lower.capabilities import has_flexible_pads
from poolbuild.writers.onnx.builder import ELEMENT_CODES, OnnxBuilder, ints
from poolbuild.writers.onnx.emitters.quantized import layer_inputs
from poolbuild.writers.onnx.emitters.table import OPS, op_type


def geometry(windows: tuple[Window, ...]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
    }
    if any(window.is_dilated for window in windows):
        attributes["dilations"] = [window.dilation for window in windows]
    if not has_flexible_pads(windows):
        attributes["pads"] = [w.pad_begin for w in windows] + [w.pad_after for w in windows]
    elif any(window.is_padded for window in windows):
        attributes["auto_pad"] = "SAME_UPPER"
    return attributes


@OPS.emits(ops.Pool)
def pool(out: OnnxBuilder, node: Node, op: ops.Pool) -> None:
    attributes = geometry(op.windows)
    if op.kind == "lp":
        attributes["p"] = int(op.p)
    out.emit(node, op_type(op), node.inputs[0], **attributes)


@OPS.emits(ops.RoiAlign)
def roi_align(out: OnnxBuilder, node: Node, op: ops.RoiAlign) -> None:
    out.emit(
        node,
        "RoiAlign",
        *node.inputs,
        coordinate_transformation_mode="half_pixel" if op.half_pixel else "output_half_pixel",
        mode="max" if op.mode == "max" else "avg",
        output_height=op.bins[0],
        output_width=op.bins[1],
        sampling_ratio=op.samples,
        spatial_scale=float(op.scale),
    )


@OPS.emits(ops.RoiMaxPool)
def roi_max_pool(out: OnnxBuilder, node: Node, op: ops.RoiMaxPool) -> None:
    x, boxes, images = node.inputs
    numbers = out.step(node, "Cast", images, to=ELEMENT_CODES["float32"])
    column = out.step(node, "Unsqueeze", numbers, ints([1]))
    regions = out.step(node, "Concat", column, boxes, axis=1)
    out.emit(node, "MaxRoiPool", x, regions, pooled_shape=op.bins, spatial_scale=float(op.scale))


@OPS.emits(ops.Conv)
def conv(out: OnnxBuilder, node: Node, op: ops.Conv) -> None:
    out.emit(node, "Conv", *layer_inputs(out, node), group=op.groups, **geometry(op.windows))


def _output_padding(op: ops.ConvTranspose) -> list[int]:
    """What to add at the end of each axis, once the begin pad is taken off both ends."""
    return [begin - end for begin, end in zip(op.pads_begin, op.pads_end, strict=True)]


def has_equal_pads(node: Node, op: ops.ConvTranspose) -> bool:
    """OpenCV refuses unequal pads, and gets a dilated result's size wrong."""
    extras = zip(_output_padding(op), op.strides, strict=True)
    is_plain = min(op.pads_begin) >= 0 and max(op.dilations) == 1
    return is_plain and all(0 <= extra < stride for extra, stride in extras)


@OPS.emits(ops.ConvTranspose, when=has_equal_pads)
def conv_transpose(out: OnnxBuilder, node: Node, op: ops.ConvTranspose) -> None:
    out.emit(
        node,
        "ConvTranspose",
        *layer_inputs(out, node),
        group=op.groups,
        kernel_shape=node.inputs[1].shape[2:],
        output_padding=_output_padding(op),
        pads=op.pads_begin * 2,
        strides=op.strides,
    )


@OPS.emits(ops.Linear, when=lambda node, op: node.rank == 2)
def linear(out: OnnxBuilder, node: Node, op: ops.Linear) -> None:
    out.emit(node, "Gemm", *layer_inputs(out, node), transB=1)


@OPS.emits(ops.MatMul)
def matmul(out: OnnxBuilder, node: Node, op: ops.MatMul) -> None:
    """OpenCV misplaces constant matrices on the right that are broadcast, but not on the left."""
    a, b = node.inputs
    if not b.is_constant or count(b.shape[:-2]) in (1, count(node.shape[:-2])):
        out.emit(node, "MatMul", a, b)
        return
    turned = out.step(node, "Transpose", a, perm=last_axes_swapped(a.rank))
    product = out.step(node, "MatMul", compose.swap_last_axes(b), turned)
    out.emit(node, "Transpose", product, perm=last_axes_swapped(node.rank))


def last_axes_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]
