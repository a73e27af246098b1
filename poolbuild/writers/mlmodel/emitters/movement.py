"""Ops that copy, resample or work along one axis."""

from __future__ import annotations

from typing import Any

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.writers.coreml.forms import is_native_pad
from poolbuild.writers.mlmodel.builder import NetworkBuilder
from poolbuild.writers.mlmodel.emitters.table import OPS, borders
from poolbuild.writers.slicing import slice_bounds

_RESIZE_MODES = {"align_corners": "STRICT_ALIGN_ENDPOINTS_MODE", "asymmetric": "UPSAMPLE_MODE"}


@OPS.emits(ops.Softmax, when=lambda node, op: node.rank >= 3 and op.axis == node.rank - 3)
@OPS.emits(ops.Concat, when=lambda node, op: node.rank >= 4 and op.axis == node.rank - 3)
def along_channels(out: NetworkBuilder, node: Node, op: ops.Op) -> None:
    """The layers for any axis are reported to leave the Neural Engine."""
    out.emit(node, op.name, node.inputs)


@OPS.emits(ops.Softmax)
@OPS.emits(ops.Concat)
@OPS.emits(ops.Gather)
@OPS.emits(ops.ArgReduce)
def along_axis(out: NetworkBuilder, node: Node, op: ops.Op) -> None:
    kinds = {"softmax": "softmaxND", "concat": "concatND", "arg_max": "argMax", "arg_min": "argMin"}
    out.emit(node, kinds.get(op.name, op.name), node.inputs, **op.params())


@OPS.emits(ops.Reshape)
def reshape(out: NetworkBuilder, node: Node, op: ops.Reshape) -> None:
    out.emit(node, "reshapeStatic", node.inputs, targetShape=op.shape or (1,))


@OPS.emits(ops.Transpose)
def transpose(out: NetworkBuilder, node: Node, op: ops.Transpose) -> None:
    out.emit(node, "transpose", node.inputs, axes=op.perm)


@OPS.emits(ops.Slice)
def slice_(out: NetworkBuilder, node: Node, op: ops.Slice) -> None:
    bounds = slice_bounds(node, op) or []
    out.emit(
        node,
        "sliceStatic",
        node.inputs,
        beginIds=[axis.begin for axis in bounds],
        endIds=[axis.end or 0 for axis in bounds],
        strides=[axis.step for axis in bounds],
        beginMasks=[False] * node.rank,
        endMasks=[axis.end is None for axis in bounds],
    )


@OPS.emits(ops.Pad, when=is_native_pad)
def pad(out: NetworkBuilder, node: Node, op: ops.Pad) -> None:
    if op.mode == "constant":
        amounts = [amount for pair in op.pairs for amount in pair]
        out.emit(node, "constantPad", node.inputs, value=op.value, padAmounts=amounts)
    else:
        mode: dict[str, Any] = {"reflection" if op.mode == "reflect" else "replication": {}}
        out.emit(node, "padding", node.inputs, paddingAmounts=borders(op.pairs[-2:]), **mode)


@OPS.emits(ops.Tile)
def tile(out: NetworkBuilder, node: Node, op: ops.Tile) -> None:
    out.emit(node, "tile", node.inputs, reps=op.repeats)


@OPS.emits(ops.DepthToSpace, when=lambda node, op: op.block > 1)
def depth_to_space(out: NetworkBuilder, node: Node, op: ops.DepthToSpace) -> None:
    out.ios = 14 if op.mode == "CRD" else out.ios
    mode = "PIXEL_SHUFFLE" if op.mode == "CRD" else "DEPTH_TO_SPACE"
    out.emit(node, "reorganizeData", node.inputs, mode=mode, blockSize=op.block)


@OPS.emits(ops.Resize, when=lambda node, op: op.common_form(node.inputs[0].shape) in _RESIZE_MODES)
def resize(out: NetworkBuilder, node: Node, op: ops.Resize) -> None:
    mode = {"samplingMethod": _RESIZE_MODES[op.common_form(node.inputs[0].shape) or ""]}
    out.emit(node, "resizeBilinear", node.inputs, targetSize=node.shape[2:], mode=mode)


def _grows_by_whole_factors(node: Node, op: ops.Resize) -> bool:
    return bool(op.common_form(node.inputs[0].shape) and op.whole_factors(node.inputs[0].shape))


@OPS.emits(ops.Resize, when=_grows_by_whole_factors)
def upsample(out: NetworkBuilder, node: Node, op: ops.Resize) -> None:
    factors = (op.whole_factors(node.inputs[0].shape) or ())[2:]
    if op.mode == "nearest":
        out.emit(node, "upsample", node.inputs, scalingFactor=factors)
    else:
        out.ios = 14
        sampling = {"mode": "BILINEAR", "linearUpsampleMode": "ALIGN_CORNERS_FALSE"}
        out.emit(node, "upsample", node.inputs, scalingFactor=factors, **sampling)
