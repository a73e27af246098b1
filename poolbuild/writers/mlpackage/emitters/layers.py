"""Convolutions, products and pools."""

from __future__ import annotations

import math

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, fixed, fixed_shape, is_flexible
from poolbuild.ir.windows import Window
from poolbuild.passes.lower.capabilities import has_flexible_pads
from poolbuild.writers.mlpackage.builder import Argument, MilBuilder
from poolbuild.writers.mlpackage.emitters.table import OPS, unchecked_indices
from poolbuild.writers.op_table import has_constant_weights


def _padding(windows: tuple[Window, ...]) -> dict[str, Argument]:
    if has_flexible_pads(windows):
        is_padded = any(window.is_padded for window in windows)
        return {"pad_type": "same" if is_padded else "valid", "pad": [0, 0] * len(windows)}
    pads = fixed_shape(pad for w in windows for pad in (w.pad_begin, w.pad_after))
    return {"pad_type": "custom" if any(pads) else "valid", "pad": pads}


def _bias(node: Node) -> Node | None:
    return node.inputs[2] if len(node.inputs) > 2 else None


@OPS.emits(ops.Pool)
def pool(out: MilBuilder, node: Node, op: ops.Pool) -> None:
    out.emit(
        node,
        {"max": "max_pool", "average": "avg_pool", "lp": "l2_pool"}[op.kind],
        x=node.inputs[0],
        kernel_sizes=[window.kernel for window in op.windows],
        strides=[window.stride for window in op.windows],
        ceil_mode=False,
        exclude_padding_from_average=not op.counts_padding if op.kind == "average" else None,
        **_padding(op.windows),
    )


@OPS.emits(ops.Unpool, when=lambda node, op: op.windows is None)
def unpool(out: MilBuilder, node: Node, op: ops.Unpool) -> None:
    rows = 1 if op.across_planes else fixed(count(node.shape[:2]))
    given, full = ((rows, fixed(count(x.shape)) // rows) for x in (node.inputs[0], node))
    dtype = out.dtype(node)
    placed = out.step(
        node,
        "scatter_along_axis",
        dtype,
        full,
        data=out.step(node, "fill", dtype, full, shape=full, value=0.0),
        updates=out.step(node, "reshape", dtype, given, x=node.inputs[0], shape=given),
        indices=out.step(node, "reshape", "int32", given, x=node.inputs[1], shape=given),
        axis=1,
        mode="update",
        **unchecked_indices(out),
    )
    out.emit(node, "reshape", x=placed, shape=fixed_shape(node.shape))


def _is_native_conv(node: Node, op: ops.Conv) -> bool:
    is_plain_2d = len(op.windows) == 2 and all(window.dilation == 1 for window in op.windows)
    return has_constant_weights(node) or is_plain_2d


@OPS.emits(ops.Conv, when=_is_native_conv)
def conv(out: MilBuilder, node: Node, op: ops.Conv) -> None:
    out.emit(
        node,
        "conv",
        x=node.inputs[0],
        weight=node.inputs[1],
        bias=_bias(node),
        strides=[window.stride for window in op.windows],
        dilations=[window.dilation for window in op.windows],
        groups=op.groups,
        **_padding(op.windows),
    )


def is_native_transposed(node: Node, op: ops.ConvTranspose) -> bool:
    """Off the CPU, unequal pads are reported to shift the values."""
    has_equal_pads = op.pads_begin == op.pads_end and min(op.pads_begin) >= 0
    is_plain = max(op.dilations) == 1 and has_equal_pads
    return is_plain and has_constant_weights(node)


@OPS.emits(ops.ConvTranspose, when=is_native_transposed)
def conv_transpose(out: MilBuilder, node: Node, op: ops.ConvTranspose) -> None:
    pads = [pad for pair in zip(op.pads_begin, op.pads_end, strict=True) for pad in pair]
    out.emit(
        node,
        "conv_transpose",
        x=node.inputs[0],
        weight=node.inputs[1],
        bias=_bias(node),
        strides=op.strides,
        dilations=op.dilations,
        groups=op.groups,
        pad_type="custom" if any(pads) else "valid",
        pad=pads,
        output_shape=None if is_flexible(node.shape) else fixed_shape(node.shape),
    )


@OPS.emits(ops.Linear, when=lambda node, op: node.rank <= 4)
def linear(out: MilBuilder, node: Node, op: ops.Linear) -> None:
    bias = _bias(node) or compose.expand(compose.floats(0), node.shape[-1:])
    out.emit(node, "linear", x=node.inputs[0], weight=node.inputs[1], bias=bias)


@OPS.emits(ops.MatMul)
def matmul(out: MilBuilder, node: Node, op: ops.MatMul) -> None:
    a, b = node.inputs
    out.emit(node, "matmul", x=a, y=b, transpose_x=False, transpose_y=False)


def _is_native_attention(node: Node, op: ops.Attention) -> bool:
    """Its mask must have a column for each key."""
    query, key, _, *mask = node.inputs
    return not is_flexible(query.shape[-1:]) and all(x.shape[-1:] == key.shape[-2:-1] for x in mask)


@OPS.emits(ops.Attention, when=_is_native_attention, since=18)
def attention(out: MilBuilder, node: Node, op: ops.Attention) -> None:
    query, key, value, *mask = node.inputs
    # Core ML always scales by one over the root of the query's length.
    rest = op.scale * math.sqrt(fixed(query.shape[-1]))
    scaled: Argument = query
    if not math.isclose(rest, 1, rel_tol=1e-6):
        scaled = out.step(node, "mul", out.dtype(node), query.shape, x=query, y=rest)
    arguments = {
        "query": scaled,
        "key": key,
        "value": value,
        "attn_mask": mask[0] if mask else None,
    }
    out.emit(node, "scaled_dot_product_attention", **arguments)
