"""Convolutions and matrix products."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from poolbuild.ir import ops
from poolbuild.ir.compose import (
    cast,
    linear,
    move_axis,
    on_channels,
    pad,
    precise,
    reduce,
    reshape,
    squeeze,
    stack,
    transpose,
)
from poolbuild.ir.frozen import replace
from poolbuild.ir.nodes import Node, apply, node_of
from poolbuild.ir.ops.base import require_one_type
from poolbuild.ir.ranges import usual_range
from poolbuild.ir.sizes import (
    count,
    depends_on_data,
    fixed,
    fixed_shape,
    largest,
    may_be_empty,
    mismatch,
    smallest,
)
from poolbuild.ir.tensors import EXACT_IN_FLOAT
from poolbuild.ir.windows import Window
from poolbuild.readers.common.data_sizes import assumed_axis, broadcastable, plainest
from poolbuild.readers.onnx.ops.geometry import padding_mode, per_axis, windows_of
from poolbuild.readers.onnx.registry import Call, Ints, reads


def _kernel(weights: Node, kernel_shape: Ints) -> Ints:
    kernel = fixed_shape(weights.shape[2:])
    if kernel_shape not in ((), kernel):
        raise mismatch(f"kernel_shape is {list(kernel_shape)}, and the weights have {list(kernel)}")
    return kernel


def _biased(op: ops.Op, x: Node, weights: Node, bias: Node | None) -> Node:
    if bias is None or bias.is_constant:
        return apply(op, x, weights, *filter(None, [bias]))
    return apply(op, x, weights) + on_channels(bias, x.rank)


@reads("Conv", since=1)
def conv(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    kernel = _kernel(weights, kernel_shape)
    if kernel and depends_on_data(x.shape):
        x = assumed_axis(x, 1, weights.shape[1] * group)
        x, pads = _with_pads_that_fill_a_window(x, kernel, dilations, pads)
    windows = windows_of(x, kernel, strides, dilations, pads, auto_pad)
    if auto_pad.startswith("SAME") and max(dilations, default=1) > 1:
        call.step.distrust_runtime("onnxruntime refuses SAME padding with dilation")
    if auto_pad.startswith("SAME") and any(map(_stops_well_short, windows)):
        objection = "onnxruntime shifts SAME windows that stop 3 or more cells short of the end"
        call.step.warn(f"{objection}; the artifact follows the ONNX specification")
        call.step.distrust_runtime(objection)
    return _biased(ops.Conv(windows, group), x, weights, bias)


def _with_pads_that_fill_a_window(
    x: Node, kernel: Ints, dilations: Ints, pads: Ints
) -> tuple[Node, Ints]:
    """With those, the source runs on an empty input too. They become part of the input."""
    rank = len(kernel)
    amounts, steps = per_axis("pads", pads, 2 * rank, 0), per_axis("dilations", dilations, rank, 1)
    pairs = list(zip(amounts[:rank], amounts[rank:], strict=True))
    axes = zip(x.shape[2:], pairs, kernel, steps, strict=False)
    if any(smallest(size) == 0 and sum(pair) > (k - 1) * step for size, pair, k, step in axes):
        return pad(x, pairs), ()
    return x, pads


def _stops_well_short(window: Window) -> bool:
    return largest(window.size - (window.output - 1) * window.stride - window.span) >= 3


@reads("ConvTranspose", since=1)
def conv_transpose(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    kernel, mode = _kernel(weights, kernel_shape), padding_mode(auto_pad)
    rank = len(kernel)
    if not rank or x.rank != rank + 2:
        raise mismatch(f"weights of {list(weights.shape)} don't suit an input of {list(x.shape)}")
    strides, dilations = (
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
    )
    extra = per_axis("output_padding", output_padding, rank, 0)
    pads = per_axis("pads", pads, 2 * rank, 0)
    wanted = per_axis("output_shape", output_shape[-rank:], rank, 0)
    full = ops.ConvTranspose(strides, dilations, (), ()).full_sizes(x.shape, weights.shape)
    begins, ends = [], []
    for axis in range(rank):
        begin, end = pads[axis], pads[axis + rank]
        if output_shape or mode.startswith("SAME"):
            size = wanted[axis] if output_shape else x.shape[axis + 2] * strides[axis]
            total = fixed(full[axis] + extra[axis] - size)
            if total < 0 and not output_shape:
                call.step.distrust_runtime("onnxruntime doesn't extend the result of SAME padding")
            begin = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            end = total - begin
        begins.append(begin)
        ends.append(end - extra[axis])
    op = ops.ConvTranspose(strides, dilations, tuple(begins), tuple(ends), group)
    x = assumed_axis(x, 1, weights.shape[0])
    op.infer([x.type, weights.type])
    if may_be_empty(x.shape[2:]):
        # The source gives its bias for an empty input. A cell of zeros adds nothing to any result.
        x = pad(x, [(0, 1)] * rank)
        op = replace(op, pads_end=tuple(map(operator.add, ends, strides)))
    return _biased(op, x, weights, bias)


def _times(x: Node, factor: float) -> Node:
    if factor == 1:
        return x
    if x.is_constant and x.kind == "float":
        return node_of(x.weights.scaled(np.full((1,) * x.rank, factor, np.float32)))
    return x * factor


@reads("Gemm")
def gemm(
    call: Call,
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    if b.rank != 2:
        raise mismatch(f"its second input has the shape {list(b.shape)}, and must be a matrix")
    if transA and a.rank > 1:
        a = move_axis(a, a.rank - 1, a.rank - 2)
    if a.kind == "int":
        if not (alpha.is_integer() and beta.is_integer()):
            raise mismatch(f"integers can't be scaled by {alpha} and {beta}")
        product = _times(matmul(call, a, transpose(b, (1, 0)) if transB else b), alpha)
        return product + _times(c, beta) if c else product
    weights = _times(b if transB else transpose(b, (1, 0)), alpha)
    if c is not None and c.rank <= a.rank and c.shape[-1:] == (count(c.shape),):
        c = reshape(c, c.shape[-1:])
    a = assumed_axis(a, -1, weights.shape[1])
    return linear(a, weights, _times(c, beta) if c is not None and beta else None)


def _product_of_integers(a: Node, b: Node) -> Node:
    """No target multiplies matrices of integers. Floats do, where every sum is small enough."""
    require_one_type([a.type, b.type])
    product = apply(ops.MatMul(), cast(a, "float32"), cast(b, "float32"))
    if usual_range(a).magnitude * usual_range(b).magnitude * largest(a.shape[-1]) < EXACT_IN_FLOAT:
        return precise(cast(product, a.dtype), a, b)
    # A sum of int32 that overflows doesn't wrap around in onnxruntime.
    terms = cast(stack([a], a.rank) * stack([b], b.rank - 2), "int64")
    return cast(reduce("sum", terms, [terms.rank - 2], keep=False), a.dtype)


@reads("MatMul", since=1)
def matmul(call: Call, a: Node, b: Node) -> Node:
    if a.rank and b.rank:
        terms = max(b.rank - 2, 0)
        size = plainest([a.shape[-1], b.shape[terms]])
        a, b = broadcastable(call, assumed_axis(a, -1, size), assumed_axis(b, terms, size), kept=2)
    if b.is_constant and b.rank == 2 and b.kind == "float":
        return linear(a, transpose(b, (1, 0)))
    multiply = _product_of_integers if a.kind == "int" else partial(apply, ops.MatMul())
    product = multiply(
        reshape(a, (1, *a.shape)) if a.rank == 1 else a,
        reshape(b, (*b.shape, 1)) if b.rank == 1 else b,
    )
    return squeeze(product, [product.rank - 2] * (a.rank == 1) + [product.rank - 1] * (b.rank == 1))
