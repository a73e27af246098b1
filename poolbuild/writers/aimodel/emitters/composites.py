"""Attention and the norms, declared under the names and attributes that Apple's converter uses.

A device runs each as one kernel. The body says what it computes, for any runtime that has none.
"""

from __future__ import annotations

import math
from functools import partial

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import count, is_flexible
from poolbuild.writers.aimodel.builder import MlirBuilder
from poolbuild.writers.aimodel.emitters.movement import reshaped
from poolbuild.writers.aimodel.emitters.table import OPS, PRODUCT
from poolbuild.writers.aimodel.mlir import Value
from poolbuild.writers.aimodel.passes.channel_norms import ChannelNorm
from poolbuild.writers.op_table import AnyNorm, is_on_last_axes, norm_of


def _normalized(out: MlirBuilder, x: Value, norm: ops.Standardize | ops.RmsNorm) -> Value:
    """In fp32, as a square overflows half precision from 256."""
    wide, axes = out.cast(x, "float32"), out.literal(norm.axes)
    shape = tuple(1 if axis in norm.axes else size for axis, size in enumerate(x.shape))
    if isinstance(norm, ops.Standardize):
        wide = out.binary("sub", wide, out.step("reduce_mean", shape, wide, axes))
    squares = out.step("reduce_mean", shape, out.binary("mul", wide, wide), axes)
    factors = out.step("rsqrt", shape, out.binary("add", squares, norm.epsilon))
    return out.cast(out.binary("mul", wide, factors), x.dtype)


def _scaled_norm(
    norm: ops.Standardize | ops.RmsNorm, out: MlirBuilder, x: Value, scale: Value, *shift: Value
) -> Value:
    scaled = out.binary("mul", _normalized(out, x, norm), scale)
    return out.binary("add", scaled, shift[0]) if shift else scaled


def _is_declared(node: Node, op: AnyNorm) -> bool:
    norm = norm_of(op)
    if isinstance(norm, ops.RmsNorm):
        has_shift = len(node.inputs) > 1 and node.inputs[2].value.any()
        return norm.axes == (node.rank - 1,) and not has_shift and not is_flexible(node.shape[-1:])
    return is_on_last_axes(node, op) and not is_flexible(node.shape[norm.axes[0] :])


@OPS.emits(ops.LayerNorm, when=_is_declared)
@OPS.emits(ops.RmsNorm, when=_is_declared)
@OPS.emits(ops.Standardize, when=_is_declared)
def layer_norm(out: MlirBuilder, node: Node, op: AnyNorm) -> None:
    norm = norm_of(op)
    x, *given = (out[each] for each in node.inputs)
    scale, shift = given or (out.filled(n, x.dtype, node.shape[norm.axes[0] :]) for n in (1, 0))
    epsilon, body = float(norm.epsilon), partial(_scaled_norm, norm)
    if isinstance(norm, ops.RmsNorm):
        operands = {"input": x, "scale": scale}
        out.composite(node, "rms_norm", {"axes": -1, "eps": epsilon}, operands, body)
    else:
        operands = {"input": x, "gamma": scale, "beta": shift}
        out.composite(node, "layer_norm", {"axes": norm.axes, "eps": epsilon}, operands, body)


@OPS.emits(ChannelNorm)
def channel_norm(out: MlirBuilder, node: Node, op: ChannelNorm) -> None:
    x, scale, shift = node.inputs
    channels, epsilon = node.shape[1], float(op.epsilon)
    column = (channels, *[1] * (node.rank - 2))
    if op.groups == channels:
        gamma, beta = (compose.reshape(vector, column) for vector in (scale, shift))
        body = partial(_scaled_norm, ops.Standardize(tuple(range(2, node.rank)), epsilon))
        out.composite(
            node,
            "instance_norm",
            {"eps": epsilon},
            {"input": x, "gamma": gamma, "beta": beta},
            body,
        )
        return

    def group_norm(inner: MlirBuilder, x: Value, scale: Value, shift: Value) -> Value:
        sizes, cells = inner.sizes(x), count(x.shape[1:]) // op.groups
        rest = inner.literal([op.groups, -1])
        by_group = inner.step("concat", (3,), inner.literal(0), inner.sizes(x, 0, 1), rest)
        groups = inner.step("reshape", (x.shape[0], op.groups, cells), x, by_group)
        normed = _normalized(inner, groups, ops.Standardize((2,), epsilon))
        scaled = inner.binary(
            "mul", inner.step("reshape", x.shape, normed, sizes), reshaped(inner, scale, column)
        )
        return inner.binary("add", scaled, reshaped(inner, shift, column))

    attributes = {"eps": epsilon, "num_channels": channels, "num_groups": op.groups}
    out.composite(
        node, "group_norm", attributes, {"input": x, "weight": scale, "bias": shift}, group_norm
    )


@OPS.emits(ops.Attention, when=lambda node, op: node.rank == 4)
def attention(out: MlirBuilder, node: Node, op: ops.Attention) -> None:
    def body(inner: MlirBuilder, query: Value, key: Value, value: Value, *mask: Value) -> Value:
        batch, heads, keys, length = key.shape
        order = inner.literal((0, 1, 3, 2), "uint32")
        turned = inner.step("transpose", (batch, heads, length, keys), key, order)
        shape = (*query.shape[:3], keys)
        scores = inner.step(PRODUCT, shape, inner.binary("mul", query, op.scale), turned)
        scores = inner.binary("add", scores, mask[0]) if mask else scores
        return inner.step(
            PRODUCT, node.shape, inner.step("softmax", shape, scores, inner.literal(3)), value
        )

    operands = dict(zip(("query", "key", "value", "attn_mask"), node.inputs, strict=False))
    attributes = {"is_causal": False, "scale": float(op.scale), "window_size": 0}
    out.composite(node, "scaled_dot_product_attention", attributes, operands, body)


def _is_pytorchs(node: Node, op: ops.HardSigmoid) -> bool:
    return math.isclose(op.alpha, 1 / 6, rel_tol=1e-6) and op.beta == 0.5


@OPS.emits(ops.HardSigmoid, when=_is_pytorchs)
def hard_sigmoid(out: MlirBuilder, node: Node, op: ops.HardSigmoid) -> None:
    def body(inner: MlirBuilder, x: Value) -> Value:
        clipped = inner.binary("minimum", inner.binary("maximum", inner.binary("add", x, 3), 0), 6)
        return inner.binary("divide", clipped, 6)

    out.composite(node, "hard_sigmoid", {}, {"input": node.inputs[0]}, body)
