"""The ops that onnxruntime's optimiser writes in place of several standard ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import mismatch
from poolbuild.readers.onnx.ops.activations import selu, swish
from poolbuild.readers.onnx.ops.convolution import conv, gemm, matmul
from poolbuild.readers.onnx.ops.indexing import gather
from poolbuild.readers.onnx.ops.normalization import rms_normalization
from poolbuild.readers.onnx.ops.recurrent import FUNCTIONS
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Floats, Ints, one_of, reads


def _activated(x: Node, name: str, numbers: Sequence[float | None]) -> Node:
    """`numbers` are the activation's parameters, in order. None stands for the default."""
    if not name:
        return x
    if name == "HardSwish":
        return compose.unary("hard_swish", x)
    if name == "Clip" and len(bounds := [n for n in numbers if n is not None]) == 2:
        return compose.clip(x, *bounds)
    function = FUNCTIONS[one_of("activation", name.lower(), FUNCTIONS)]
    pairs = zip_longest(numbers[: len(function.defaults)], function.defaults)
    return function.apply(x, *(default if n is None else n for n, default in pairs))


@reads(f"{MICROSOFT}FusedConv", since=1)
def fused_conv(
    call: Call,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    residual: Node | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Node:
    y = conv(
        call,
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(y + residual if residual else y, activation, activation_params)


@reads(f"{MICROSOFT}FusedGemm", since=1)
def fused_gemm(
    call: Call,
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    y = gemm(call, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation == "Selu":
        stated = {"alpha": activation_alpha, "gamma": activation_gamma}
        return selu(call, y, **{name: n for name, n in stated.items() if n is not None})
    return _activated(y, activation, (activation_alpha, activation_beta))


@reads(f"{MICROSOFT}FusedMatMul", f"{MICROSOFT}TransposeMatMul", since=1)
def fused_matmul(
    call: Call,
    a: Node,
    b: Node,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def turned(x: Node, batches_first: int, is_transposed: int) -> Node:
        x = compose.move_axis(x, 0, x.rank - 2) if batches_first and x.rank > 2 else x
        return compose.move_axis(x, x.rank - 1, x.rank - 2) if is_transposed and x.rank > 1 else x

    product = matmul(call, turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


@reads(*(MICROSOFT + name for name in ("Gelu", "BiasGelu", "FastGelu")), since=1)
def gelu(call: Call, x: Node, bias: Node | None = None) -> Node:
    function = "gelu_tanh" if call.op_type == "FastGelu" else "gelu"
    return compose.unary(function, x + bias if bias else x)


@reads(f"{MICROSOFT}QuickGelu", since=1)
def quick_gelu(call: Call, x: Node, *, alpha: float = 1.702) -> Node:
    return swish(call, x, alpha=alpha)


@reads("SimplifiedLayerNormalization", since=1)
def rms_norm(
    call: Call, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    return rms_normalization(call, x, scale, axis=axis, epsilon=epsilon)


@reads(f"{MICROSOFT}SkipLayerNormalization", since=1)
def skip_layer_norm(
    call: Call,
    x: Node,
    skip: Node,
    scale: Node,
    shift: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Node]:
    total = (x + bias if bias else x) + skip
    normed = apply(ops.Standardize((total.rank - 1,), epsilon), total) * scale
    return _with_the_sum(call, normed + shift if shift else normed, total)


@reads(f"{MICROSOFT}SkipSimplifiedLayerNormalization", since=1)
def skip_rms_norm(
    call: Call,
    x: Node,
    skip: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Node]:
    total = (x + bias if bias else x) + skip
    return _with_the_sum(call, rms_normalization(call, total, scale, epsilon=epsilon), total)


def _with_the_sum(call: Call, normed: Node, total: Node) -> list[Node]:
    """The second and third outputs are statistics for training, and the fourth is the sum."""
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("it gives its statistics", "export the model for inference")
    return [normed, total, total, total]


@reads(f"{MICROSOFT}EmbedLayerNormalization", since=1)
def embed_layer_norm(
    call: Call,
    ids: Node,
    segments: Node | None = None,
    words: Node | None = None,
    places: Node | None = None,
    segment_table: Node | None = None,
    scale: Node | None = None,
    shift: Node | None = None,
    mask: Node | None = None,
    positions: Node | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Node]:
    if not (words and places and scale and shift) or {ids.rank, (mask or ids).rank} != {2}:
        raise mismatch("it lacks a table, or its ids are no matrix")
    total = gather(call, words, ids)
    total = total + gather(call, places, positions or compose.arange(ids.shape[1]))
    if segments and segment_table:
        total = total + gather(call, segment_table, segments)
    normed = apply(ops.Standardize((2,), epsilon), total) * scale + shift
    lengths = compose.reduce("sum", mask or ids * 0, [1], keep=False)
    return [normed, compose.cast(lengths, "int32"), total]
