"""The ops that MNN runs on packed images: convolution, pooling and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from poolbuild.encoding.flatbuffer import Table
from poolbuild.ir import ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import fixed, fixed_shape, is_flexible
from poolbuild.ir.windows import Window
from poolbuild.passes.lower.capabilities import PoolForms, has_flexible_pads
from poolbuild.writers.mnn import schema
from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.mnn.emitters.table import OPS
from poolbuild.writers.mnn.passes.fusion import RELU, RELU6
from poolbuild.writers.mnn.weights import float_vector, kernel_fields
from poolbuild.writers.op_table import has_constant_weights

POOLS = PoolForms(spatial_ranks=(2,))

# Convolutions and pools number their pad modes alike.
_EXPLICIT, _SAME = 0, 2
_POOL_TYPES = {"max": 0, "average": 1}
_EXCLUDE_PADDING = 2
_NEAREST, _BILINEAR = 1, 2
# Sampling at the centres of cells keeps a repetition clear of MNN's rounding at their edges.
_COORDINATES = {"align_corners": 1, "half_pixel": 2, "asymmetric": 4, "repeat": 5}


def _pads(windows: tuple[Window, ...]) -> tuple[int, ...] | None:
    """Top, left, bottom and right, or None for SAME."""
    if has_flexible_pads(windows):
        return None if any(window.is_padded for window in windows) else (0, 0, 0, 0)
    return fixed_shape([*(w.pad_begin for w in windows), *(w.pad_after for w in windows)])


@OPS.emits(ops.Pool)
def pool(out: MnnBuilder, node: Node, op: ops.Pool) -> None:
    if all(w.size == w.kernel and w.output == 1 and not w.is_padded for w in op.windows):
        global_pool(out, node, op.kind)
        return
    pads = _pads(op.windows)
    height, width = op.windows
    parameters = schema.Pool(
        # Some of MNN's GPU backends read the begin pads from padX and padY.
        padX=pads[1] if pads else None,
        padY=pads[0] if pads else None,
        kernelX=width.kernel,
        kernelY=height.kernel,
        strideX=width.stride,
        strideY=height.stride,
        type=_POOL_TYPES[op.kind],
        padType=_EXPLICIT if pads else _SAME,
        ceilModel=False,  # MNN's ceil mode never drops a window.
        pads=pads,
        countType=_EXCLUDE_PADDING,
    )
    out.emit(node, "Pooling", parameters, *node.inputs)


def global_pool(out: MnnBuilder, node: Node, kind: str) -> None:
    parameters = schema.Pool(
        isGlobal=True, kernelX=1, kernelY=1, strideX=1, strideY=1, type=_POOL_TYPES[kind]
    )
    out.emit(node, "Pooling", parameters, *node.inputs)


def _is_depthwise(node: Node, groups: int) -> bool:
    return groups > 1 and groups == node.shape[1] == node.inputs[0].shape[1]


def _has_native_groups(node: Node, groups: int) -> bool:
    """Only MNN's CPU backend runs other groupings, and not with weights that it keeps in int8."""
    return groups == 1 or (_is_depthwise(node, groups) and has_constant_weights(node))


def _geometry(
    pads_begin: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> dict[str, int]:
    """Fields of Convolution2DCommon, from pairs of (height, width)."""
    return {
        "padX": pads_begin[1],
        "padY": pads_begin[0],
        "kernelX": kernel[1],
        "kernelY": kernel[0],
        "strideX": strides[1],
        "strideY": strides[0],
        "dilateX": dilations[1],
        "dilateY": dilations[0],
    }


def _convolve(out: MnnBuilder, node: Node, op_type: str, groups: int, **geometry: Any) -> None:
    x, _, *bias = node.inputs
    channels = fixed(node.shape[1])
    common = schema.Convolution2DCommon(
        **geometry,
        group=groups,
        outputCount=channels,
        inputCount=fixed(x.shape[1]),
        relu=out.activation_of(node) == RELU,
        relu6=out.activation_of(node) == RELU6,
    )
    if not has_constant_weights(node):
        parameters = schema.Convolution2D(common=common)
        out.emit(node, op_type, parameters, x, *map(out.tensor, node.inputs[1:]))
        return
    parameters = schema.Convolution2D(
        common=common,
        bias=float_vector(bias[0]) if bias else bytes(4 * channels),
        **kernel_fields(node, is_half=node in out.precision.half),
    )
    out.emit(node, op_type + "Depthwise" * (groups > 1), parameters, x)


def _is_native_conv(node: Node, op: ops.Conv) -> bool:
    if len(op.windows) != 2:
        return False
    # MNN's SAME lets a pad go negative where the stride outruns the kernel.
    is_placed = _pads(op.windows) or all(w.stride <= w.span + 1 for w in op.windows)
    return bool(is_placed) and _has_native_groups(node, op.groups)


@OPS.emits(ops.Conv, when=_is_native_conv)
def conv(out: MnnBuilder, node: Node, op: ops.Conv) -> None:
    pads = _pads(op.windows)
    kernel, strides, dilations = zip(
        *((w.kernel, w.stride, w.dilation) for w in op.windows), strict=True
    )
    geometry = _geometry(pads[:2] if pads else (0, 0), kernel, strides, dilations)
    mode = _EXPLICIT if pads else _SAME
    _convolve(out, node, "Convolution", op.groups, **geometry, padMode=mode, pads=pads)


def _is_native_transposed(node: Node, op: ops.ConvTranspose) -> bool:
    is_plain = node.rank == 4 and min(op.pads_begin) >= 0
    return is_plain and has_constant_weights(node) and _has_native_groups(node, op.groups)


@OPS.emits(ops.ConvTranspose, when=_is_native_transposed)
def conv_transpose(out: MnnBuilder, node: Node, op: ops.ConvTranspose) -> None:
    kernel = fixed_shape(node.inputs[1].shape[2:])
    geometry = _geometry(op.pads_begin, kernel, op.strides, op.dilations)
    pads = [*op.pads_begin, *(max(pad, 0) for pad in op.pads_end)]
    extra_cells = [max(-pad, 0) for pad in op.pads_end]
    _convolve(out, node, "Deconvolution", op.groups, **geometry, pads=pads, outPads=extra_cells)


def _is_image_with_constants(node: Node, op: ops.Op) -> bool:
    return node.rank == 4 and has_constant_weights(node) and not is_flexible(node.shape[1:2])


@OPS.emits(ops.ScaleShift, when=_is_image_with_constants)
def scale_shift(out: MnnBuilder, node: Node, op: ops.ScaleShift) -> None:
    x, scale, shift = node.inputs
    parameters = schema.Scale(
        channels=fixed(x.shape[1]), scaleData=float_vector(scale), biasData=float_vector(shift)
    )
    out.emit(node, "Scale", parameters, x)


@OPS.emits(ops.PRelu, when=_is_image_with_constants)
def prelu(out: MnnBuilder, node: Node, op: ops.PRelu) -> None:
    x, slopes = node.inputs
    out.emit(
        node, "PReLU", schema.PRelu(slopeCount=fixed(x.shape[1]), slope=float_vector(slopes)), x
    )


def _is_native_resize(node: Node, op: ops.Resize) -> bool:
    shape = node.inputs[0].shape
    return bool(op.common_form(shape)) and (
        not is_flexible(node.shape[2:]) or op.whole_factors(shape) is not None
    )


def _interp(form: str, **size: float) -> Table:
    resize_type = _NEAREST if form == "repeat" else _BILINEAR
    return schema.Interp(**size, resizeType=resize_type, ctm=_COORDINATES[form])


@OPS.emits(ops.Resize, when=_is_native_resize)
def resize(out: MnnBuilder, node: Node, op: ops.Resize) -> None:
    (x,) = node.inputs
    form = op.common_form(x.shape) or ""
    if is_flexible(node.shape[2:]):
        *_, down, across = op.whole_factors(x.shape) or ()
        parameters = _interp(form, widthScale=across, heightScale=down)
    else:
        height, width = fixed_shape(node.shape[2:])
        parameters = _interp(form, outputWidth=width, outputHeight=height)
    out.emit(node, "Interp", parameters, x)


@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: MnnBuilder, node: Node, op: ops.DynamicResize) -> None:
    x, sizes = node.inputs
    out.emit(node, "Interp", _interp(op.form), x, out.tensor(sizes))
