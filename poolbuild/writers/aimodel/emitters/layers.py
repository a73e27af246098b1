"""Convolutions, products, pools and resizing. None of Core AI's convolutions or pools can pad."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.resize import CommonForm
from poolbuild.ir.sizes import fixed_shape, is_flexible
from poolbuild.ir.windows import Window
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters.movement import reshaped
from poolbuild.writers.aimodel.emitters.table import OPS, PRODUCT
from poolbuild.writers.aimodel.mlir import Value


def _unsigned(out: MlirBuilder, *numbers: Sequence[int] | int) -> list[Value]:
    return [out.literal(each, "uint32") for each in numbers]


def _geometry(out: MlirBuilder, windows: Sequence[Window]) -> list[Value]:
    """The kernel, the strides and the dilations."""
    return _unsigned(out, *zip(*((w.kernel, w.stride, w.dilation) for w in windows), strict=True))


def _finish_with_bias(out: MlirBuilder, node: Node, result: Value, trailing_axes: int) -> None:
    for bias in node.inputs[2:]:
        shape = (*bias.shape, *[1] * trailing_axes)
        column = (
            compose.reshape(bias, shape) if bias.is_constant else reshaped(out, out[bias], shape)
        )
        result = out.binary("add", result, column)
    out.finish(node, result)


@OPS.emits(ops.Conv, when=lambda node, op: node.rank in (4, 5))
def conv(out: MlirBuilder, node: Node, op: ops.Conv) -> None:
    numbers = *_geometry(out, op.windows)[1:], *_unsigned(out, op.groups)
    result = out.step(f"conv{node.rank - 2}d", node.shape, *node.inputs[:2], *numbers)
    _finish_with_bias(out, node, result, node.rank - 2)


def _is_plain_transposed(node: Node, op: ops.ConvTranspose) -> bool:
    return node.rank in (4, 5) and op.pads_begin == op.pads_end and min(op.pads_begin) >= 0


@OPS.emits(ops.ConvTranspose, when=_is_plain_transposed)
def conv_transpose(out: MlirBuilder, node: Node, op: ops.ConvTranspose) -> None:
    no_extra_cells = [0] * len(op.strides)
    numbers = _unsigned(out, op.strides, op.pads_begin, op.dilations, no_extra_cells, op.groups)
    result = out.step(f"conv_transpose{node.rank - 2}d", node.shape, *node.inputs[:2], *numbers)
    _finish_with_bias(out, node, result, node.rank - 2)


@OPS.emits(ops.Linear)
def linear(out: MlirBuilder, node: Node, op: ops.Linear) -> None:
    """Apple's converter leaves the transpose to the device too."""
    x, weights = node.inputs[:2]
    turned = out.step("transpose", weights.shape[::-1], weights, *_unsigned(out, (1, 0)))
    _finish_with_bias(out, node, out.step(PRODUCT, node.shape, out.factor(x), turned), 0)


@OPS.emits(ops.MatMul)
def matmul(out: MlirBuilder, node: Node, op: ops.MatMul) -> None:
    out.emit(node, PRODUCT, *map(out.factor, node.inputs))


@OPS.emits(ops.Pool, ("max_pool",))
def max_pool(out: MlirBuilder, node: Node, op: ops.Pool) -> None:
    numbers = *_geometry(out, op.windows), out.literal(False, "bool")
    out.emit(node, f"max_pool_{node.rank - 2}d", node.inputs[0], *numbers)


@OPS.emits(ops.Pool, ("average_pool",))
def average_pool(out: MlirBuilder, node: Node, op: ops.Pool) -> None:
    """Core AI has only a sum. Declared as Apple's converter declares it, it is one kernel again."""

    def mean(inner: MlirBuilder, x: Value, *_: Value) -> Value:
        wide = inner.cast(x, "float32")
        sums = inner.step(
            f"sum_pool_{node.rank - 2}d", node.shape, wide, *_geometry(inner, op.windows)
        )
        return inner.cast(inner.binary("divide", sums, op.cells), x.dtype)

    if node.rank != 4 or any(window.is_dilated for window in op.windows):
        out.finish(node, mean(out, out[node.inputs[0]]))
        return
    operands: dict[str, Node | Value] = {
        "input": node.inputs[0],
        "kernel_size": out.literal([window.kernel for window in op.windows]),
        "stride": out.literal([window.stride for window in op.windows]),
        "padding": out.literal([0, 0]),
        "ceil_mode": out.literal(False, "bool"),
        "count_include_pad": out.literal(True, "bool"),
        "divisor_override": out.literal(0),
    }
    out.composite(node, "avg_pool_2d", {}, operands, mean)


def _is_native_resize(node: Node, op: ops.Resize) -> bool:
    shape = node.inputs[0].shape
    return bool(op.common_form(shape)) and not is_flexible((*shape, *node.shape))


@OPS.emits(ops.Resize, when=_is_native_resize)
def resize(out: MlirBuilder, node: Node, op: ops.Resize) -> None:
    before, after = fixed_shape(node.inputs[0].shape), fixed_shape(node.shape)
    form = op.common_form(before) or "repeat"
    spare = form == "align_corners"
    scales = [max(a - spare, 1) / max(b - spare, 1) for a, b in zip(after, before, strict=True)]
    offsets = [(1 - scale) / 2 * _starts_at_corner(form) for scale in scales]
    numbers = out.literal(after), out.literal(scales, "float32"), out.literal(offsets, "float32")
    _interpolate(out, node, form, *numbers)


@OPS.emits(ops.DynamicResize)
def dynamic_resize(out: MlirBuilder, node: Node, op: ops.DynamicResize) -> None:
    x = out[node.inputs[0]]
    after = out.step("concat", (4,), out.literal(0), out.sizes(x, 0, 2), node.inputs[1])
    lengths = [out.cast(sizes, "float32") for sizes in (after, out.sizes(x))]
    if op.form == "align_corners":
        lengths = [out.binary("maximum", out.binary("sub", x, 1), 1) for x in lengths]
    scales = out.binary("divide", *lengths)
    offsets = out.binary("mul", out.binary("sub", scales, 1), -0.5 * _starts_at_corner(op.form))
    _interpolate(out, node, op.form, after, scales, offsets)


def _starts_at_corner(form: CommonForm) -> bool:
    """Whether the first cell of the result lies on the first cell of the input."""
    return form in ("align_corners", "asymmetric")


def _interpolate(out: MlirBuilder, node: Node, form: CommonForm, *numbers: Value) -> None:
    mode = "nearest_neighbor" if form == "repeat" else "linear"
    properties = f"interpolation_mode = #coreai.interpolation_mode<{mode}>"
    out.emit(node, "interpolate", node.inputs[0], *numbers, properties=properties)
