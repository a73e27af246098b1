"""Convolutions, products and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count
from poolbuild.ir.windows import Window
from poolbuild.writers.mlmodel.builder import NetworkBuilder
from poolbuild.writers.mlmodel.emitters.table import OPS, borders
from poolbuild.writers.op_table import has_constant_weights


def _geometry_2d(windows: Sequence[Window]) -> dict[str, Any]:
    return {
        "kernelSize": [window.kernel for window in windows],
        "stride": [window.stride for window in windows],
        "valid": {"paddingAmounts": borders([(w.pad_begin, w.pad_after) for w in windows])},
    }


def _geometry_3d(windows: Sequence[Window]) -> dict[str, Any]:
    axes = (("Depth", "Front", "Back"), ("Height", "Top", "Bottom"), ("Width", "Left", "Right"))
    params: dict[str, Any] = {}
    for window, (axis, begin, end) in zip(windows, axes, strict=True):
        params[f"kernel{axis}"], params[f"stride{axis}"] = window.kernel, window.stride
        params[f"customPadding{begin}"] = window.pad_begin
        params[f"customPadding{end}"] = window.pad_after
    return params


def _learned(out: NetworkBuilder, node: Node) -> dict[str, Any]:
    return {
        "weights": out.weights(node, 1),
        "bias": out.weights(node, 2),
        "hasBias": len(node.inputs) > 2,
    }


@OPS.emits(ops.Pool)
def pool(out: NetworkBuilder, node: Node, op: ops.Pool) -> None:
    kind = "L2" if op.kind == "lp" else op.kind.upper()
    excludes = not op.counts_padding
    if len(op.windows) == 2:
        geometry = _geometry_2d(op.windows)
        out.emit(
            node, "pooling", node.inputs, type=kind, avgPoolExcludePadding=excludes, **geometry
        )
    else:
        out.ios = 14
        geometry = _geometry_3d(op.windows)
        out.emit(
            node, "pooling3d", node.inputs, type=kind, countExcludePadding=excludes, **geometry
        )


@OPS.emits(ops.Unpool, when=lambda node, op: op.windows is None)
def unpool(out: NetworkBuilder, node: Node, op: ops.Unpool) -> None:
    rows = 1 if op.across_planes else count(node.shape[:2])
    zeros = out.step(node, "fillStatic", [], targetShape=(rows, count(node.shape) // rows))
    values, indices = (
        out.step(node, "reshapeStatic", [x], targetShape=(rows, count(x.shape) // rows))
        for x in node.inputs
    )
    placed = out.step(node, "scatterAlongAxis", [zeros, indices, values], axis=1)
    out.emit(node, "reshapeStatic", [placed], targetShape=node.shape)


@OPS.emits(ops.Conv, when=lambda node, op: len(op.windows) == 2 and has_constant_weights(node))
def conv(out: NetworkBuilder, node: Node, op: ops.Conv) -> None:
    out.emit(
        node,
        "convolution",
        node.inputs[:1],
        outputChannels=node.shape[1],
        kernelChannels=node.inputs[1].shape[1],
        nGroups=op.groups,
        dilationFactor=[window.dilation for window in op.windows],
        **_geometry_2d(op.windows),
        **_learned(out, node),
    )


@OPS.emits(ops.Conv, when=lambda node, op: len(op.windows) == 3 and has_constant_weights(node))
def conv_3d(out: NetworkBuilder, node: Node, op: ops.Conv) -> None:
    out.ios = 14
    axes = zip(("Depth", "Height", "Width"), op.windows, strict=True)
    out.emit(
        node,
        "convolution3d",
        node.inputs[:1],
        outputChannels=node.shape[1],
        inputChannels=node.inputs[0].shape[1],
        nGroups=op.groups,
        **{f"dilation{axis}": window.dilation for axis, window in axes},
        **_geometry_3d(op.windows),
        **_learned(out, node),
    )


def _is_plain_deconvolution(node: Node, op: ops.ConvTranspose) -> bool:
    """As in Apple's converter, the pads are cropped by a layer of their own."""
    is_full = not any(op.pads_begin + op.pads_end)
    return is_full and op.dilations == (1, 1) and has_constant_weights(node)


@OPS.emits(ops.ConvTranspose, when=_is_plain_deconvolution)
def deconvolution(out: NetworkBuilder, node: Node, op: ops.ConvTranspose) -> None:
    out.emit(
        node,
        "convolution",
        node.inputs[:1],
        isDeconvolution=True,
        outputChannels=node.shape[1],
        kernelChannels=node.inputs[0].shape[1],
        nGroups=op.groups,
        kernelSize=node.inputs[1].shape[2:],
        stride=op.strides,
        dilationFactor=op.dilations,
        valid={"paddingAmounts": borders([(0, 0), (0, 0)])},
        outputShape=node.shape[2:],
        **_learned(out, node),
    )


@OPS.emits(ops.Linear, when=lambda node, op: node.rank == 2)
def linear(out: NetworkBuilder, node: Node, op: ops.Linear) -> None:
    outputs, inputs = node.inputs[1].shape
    sizes = {"inputChannels": inputs, "outputChannels": outputs}
    out.emit(node, "innerProduct", node.inputs[:1], **sizes, **_learned(out, node))


@OPS.emits(ops.MatMul)
def matmul(out: NetworkBuilder, node: Node, op: ops.MatMul) -> None:
    out.emit(node, "batchedMatmul", node.inputs)
