"""The ops that MNN runs on packed images: convolution, pooling and resampling."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.encoding.flatbuffer import Table, Vector, boolean, f32, i8, i32, ints
from poolbuild.ir import ops
from poolbuild.ir.graph import Node
from poolbuild.ir.sizes import fixed, fixed_shape, is_flexible
from poolbuild.ir.windows import Window
from poolbuild.passes.capabilities import PoolForms, has_flexible_pads
from poolbuild.writers.base import has_constant_weights
from poolbuild.writers.mnn.fusion import RELU, RELU6
from poolbuild.writers.mnn.kernels import float_vector, kernel_fields
from poolbuild.writers.mnn.net import OPS, Net

POOLS = PoolForms(spatial_ranks=(2,), padded_divisor="mirrored", max_has_floor=True)

# Convolutions and pools number their pad modes alike.
_EXPLICIT, _SAME = 0, 2
_INCLUDE_PADDING, _EXCLUDE_PADDING = 1, 2
_NEAREST, _BILINEAR = 1, 2
# Sampling at the centres of cells keeps a repetition clear of MNN's rounding at their edges.
_COORDINATES = {"align_corners": 1, "half_pixel": 2, "asymmetric": 4, "repeat": 5}


def _x_then_y(slot: int, *pairs: Sequence[int]) -> Table:
    """Consecutive fields from pairs of (height, width). MNN puts the width first."""
    return dict(enumerate((i32(value) for pair in pairs for value in reversed(pair)), slot))


def _pads(windows: tuple[Window, ...]) -> tuple[int, ...] | None:
    """Top, left, bottom and right, or None for SAME."""
    if has_flexible_pads(windows):
        return None if any(window.is_padded for window in windows) else (0, 0, 0, 0)
    return fixed_shape([*(w.pad_begin for w in windows), *(w.pad_after for w in windows)])


@OPS.emits(ops.Pool)
def pool(out: Net, node: Node, op: ops.Pool) -> None:
    if all(w.size == w.kernel and w.output == 1 and not w.is_padded for w in op.windows):
        global_pool(out, node, op.kind)
        return
    pads = _pads(op.windows)
    parameters: Table = {
        **_x_then_y(3, [w.kernel for w in op.windows], [w.stride for w in op.windows]),
        7: i8(op.kind == "average"),
        8: i8(_EXPLICIT if pads else _SAME),
        10: boolean(False),  # ceilModel, which never drops a window
        11: ints(pads) if pads else None,
        12: i8(_INCLUDE_PADDING if op.counts_padding else _EXCLUDE_PADDING),
    }
    # Some of MNN's GPU backends read the begin pads from padX and padY.
    out.emit(node, "Pooling", parameters | _x_then_y(0, pads[:2] if pads else ()), *node.inputs)


def global_pool(out: Net, node: Node, kind: str) -> None:
    parameters = _x_then_y(3, (1, 1), (1, 1)) | {2: boolean(True), 7: i8(kind == "average")}
    out.emit(node, "Pooling", parameters, *node.inputs)


def _is_depthwise(node: Node, groups: int) -> bool:
    return groups > 1 and groups == node.shape[1] == node.inputs[0].shape[1]


def _has_native_groups(node: Node, groups: int) -> bool:
    """Only MNN's CPU backend runs other groupings, and not with weights that it keeps in int8."""
    return groups == 1 or (_is_depthwise(node, groups) and has_constant_weights(node))


def _convolve(out: Net, node: Node, op_type: str, groups: int, geometry: Table) -> None:
    x, weights, *bias = node.inputs
    channels = fixed(node.shape[1])
    common: Table = {
        **geometry,
        9: i32(groups),
        10: i32(channels),
        11: i32(fixed(x.shape[1])),
        12: boolean(out.activation_of(node) == RELU),
        13: boolean(out.activation_of(node) == RELU6),
    }
    if not has_constant_weights(node):
        out.emit(node, op_type, {0: common}, x, *map(out.tensor, node.inputs[1:]))
        return
    parameters: Table = {
        0: common,
        2: float_vector(bias[0]) if bias else Vector(bytes(4 * channels), 4),
        **kernel_fields(weights, out.precision_of(node)),
    }
    out.emit(node, op_type + "Depthwise" * (groups > 1), parameters, x)


def _is_native_conv(node: Node, op: ops.Conv) -> bool:
    if len(op.windows) != 2 or not POOLS.says_pads(op.windows):
        return False
    # MNN's SAME lets a pad go negative where the stride outruns the kernel.
    is_placed = _pads(op.windows) or all(w.stride <= w.span + 1 for w in op.windows)
    return bool(is_placed) and _has_native_groups(node, op.groups)


@OPS.emits(ops.Conv, when=_is_native_conv)
def conv(out: Net, node: Node, op: ops.Conv) -> None:
    pads = _pads(op.windows)
    kernel, strides, dilations = zip(
        *((w.kernel, w.stride, w.dilation) for w in op.windows), strict=True
    )
    geometry = _x_then_y(0, pads[:2] if pads else (0, 0), kernel, strides, dilations)
    geometry |= {8: i8(_EXPLICIT if pads else _SAME), 14: ints(pads) if pads else None}
    _convolve(out, node, "Convolution", op.groups, geometry)


def _is_native_transposed(node: Node, op: ops.ConvTranspose) -> bool:
    is_plain = node.rank == 4 and min(op.pads_begin) >= 0
    return is_plain and has_constant_weights(node) and _has_native_groups(node, op.groups)


@OPS.emits(ops.ConvTranspose, when=_is_native_transposed)
def conv_transpose(out: Net, node: Node, op: ops.ConvTranspose) -> None:
    kernel = fixed_shape(node.inputs[1].shape[2:])
    geometry = _x_then_y(0, op.pads_begin, kernel, op.strides, op.dilations) | {
        14: ints([*op.pads_begin, *(max(pad, 0) for pad in op.pads_end)]),
        15: ints([max(-pad, 0) for pad in op.pads_end]),  # outPads
    }
    _convolve(out, node, "Deconvolution", op.groups, geometry)


def _is_image_with_constants(node: Node, op: ops.Op) -> bool:
    return node.rank == 4 and has_constant_weights(node) and not is_flexible(node.shape[1:2])


@OPS.emits(ops.ScaleShift, when=_is_image_with_constants)
@OPS.emits(ops.PRelu, when=_is_image_with_constants)
def per_channel(out: Net, node: Node, op: ops.ScaleShift | ops.PRelu) -> None:
    x, *vectors = node.inputs
    parameters: Table = {
        0: i32(fixed(x.shape[1])),
        **dict(enumerate(map(float_vector, vectors), 1)),
    }
    out.emit(node, "PReLU" if isinstance(op, ops.PRelu) else "Scale", parameters, x)


@OPS.emits(ops.Lrn, when=lambda node, op: node.rank == 4 and op.size % 2)
def lrn(out: Net, node: Node, op: ops.Lrn) -> None:
    parameters: Table = {1: i32(op.size), 2: f32(op.alpha), 3: f32(op.beta), 4: f32(op.bias)}
    out.emit(node, "LRN", parameters, *node.inputs)


def _is_native_resize(node: Node, op: ops.Resize) -> bool:
    shape = node.inputs[0].shape
    return bool(op.common_form(shape)) and (
        not is_flexible(node.shape[2:]) or op.whole_factors(shape) is not None
    )


def _sampling(form: str) -> Table:
    """The fields of Interp that say where it samples."""
    return {4: i32(_NEAREST if form == "repeat" else _BILINEAR), 10: i8(_COORDINATES[form])}


@OPS.emits(ops.Resize, when=_is_native_resize)
def resize(out: Net, node: Node, op: ops.Resize) -> None:
    (x,) = node.inputs
    if is_flexible(node.shape[2:]):
        *_, down, across = op.whole_factors(x.shape) or ()
        size: Table = {0: f32(across), 1: f32(down)}
    else:
        size = _x_then_y(2, fixed_shape(node.shape[2:]))
    out.emit(node, "Interp", size | _sampling(op.common_form(x.shape) or ""), x)


@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: Net, node: Node, op: ops.DynamicResize) -> None:
    x, sizes = node.inputs
    out.emit(node, "Interp", _sampling(op.form), x, out.tensor(sizes))
