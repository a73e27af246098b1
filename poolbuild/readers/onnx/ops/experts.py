"""Mixtures of experts. Every expert is computed, and those that aren't chosen get no weight.

That makes each layer of all the experts one product, which any target runs with quantised weights.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from poolbuild.ir import compose, ops
from poolbuild.ir.compose import linear, reshape, unary
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import count, fixed, fixed_shape, mismatch
from poolbuild.readers.onnx.ops.packed_weights import matrix_in_blocks
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, given, one_of, reads, refuse_any

_FOR_A_CPU = "build the model for a CPU, or export it from PyTorch"
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu_tanh", "silu": "silu", "identity": "", "swiglu": ""}


class _Activation(NamedTuple):
    """What lies between an expert's two layers."""

    name: str
    fusion: int
    alpha: float
    beta: float
    limit: float

    def of(self, x: Node) -> Node:
        """`x` is [tokens, experts, features]."""
        if function := _ACTIVATIONS[one_of("activation_type", self.name, _ACTIVATIONS)]:
            return unary(function, x)
        if self.name == "identity":
            return x
        refuse_any(_FOR_A_CPU, swiglu_fusion=self.fusion != 1)
        gate, other = (compose.narrow(x, 2, start, x.shape[2] // 2, 2) for start in (0, 1))
        if math.isfinite(self.limit):
            gate = compose.binary("min", gate, self.limit)
            other = compose.clip(other, -self.limit, self.limit)
        return gate * unary("sigmoid", gate * self.alpha) * (other + self.beta)


def _is_chosen(scores: Node, k: int) -> Node:
    """[tokens, experts], with 1 for each of a token's best."""
    if scores.rank != 2 or not 0 < k <= fixed(scores.shape[1]):
        raise mismatch(f"it can't choose {k} experts by scores of {list(scores.shape)}")
    chosen = compose.stack([compose.top_k(scores, k)[1]], 2)
    flags = compose.holds("equal", chosen, compose.arange(scores.shape[1]))
    return compose.reduce("sum", flags, [1], keep=False)


def _shares(scores: Node, k: int, weights: Node | None, is_normalised: int) -> Node:
    shares = (weights or apply(ops.Softmax(1), scores)) * _is_chosen(scores, k)
    return shares / compose.reduce("sum", shares, [1]) if is_normalised else shares


def _mixture(
    call: Call,
    x: Node,
    shares: Node,
    first: tuple[Node, Node | None],
    second: tuple[Node, Node | None],
    activation: _Activation,
) -> Node:
    """Each layer is its weights as [experts * outputs, inputs], and its bias."""
    (tokens, experts), width = shares.shape, count(x.shape[-1:])
    call.step.warn(f"all of its {experts} experts are computed for every token")
    rows = reshape(x, (tokens, width))
    hidden = linear(rows, first[0], first[1] and reshape(first[1], (-1,)))
    hidden = activation.of(reshape(hidden, (tokens, experts, -1))) * compose.stack([shares], 2)
    side_by_side = compose.transpose(reshape(second[0], (experts, width, -1)), (1, 0, 2))
    y = linear(compose.flatten(hidden, 1), compose.flatten(side_by_side, 1))
    if second[1]:
        y = y + linear(shares, compose.transpose(reshape(second[1], (experts, width)), (1, 0)))
    return reshape(y, x.shape)


@reads(f"{MICROSOFT}MoE", since=1)
def mixture_of_experts(
    call: Call,
    x: Node,
    scores: Node,
    first: Node,
    first_bias: Node | None = None,
    second: Node | None = None,
    second_bias: Node | None = None,
    third: Node | None = None,
    third_bias: Node | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: Flag = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: Flag = 0,
    use_sparse_mixer: Flag = 0,
) -> Node:
    refuse_any(
        _FOR_A_CPU,
        fc3_experts_weights=third or third_bias,
        swiglu_limit_after_activation=swiglu_limit_after_activation,
        use_sparse_mixer=use_sparse_mixer,
    )
    up, down = (compose.flatten(each, 2) for each in (first, given(second)))
    shares = _shares(scores, k, None, normalize_routing_weights)
    activation = _Activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    return _mixture(call, x, shares, (up, first_bias), (down, second_bias), activation)


@reads("GroupedMatMul", since=29)
def grouped_matmul(
    call: Call, x: Node, weights: Node, groups: Node, bias: Node | None = None, *, transB: int = 0
) -> Node:
    if (x.rank, weights.rank, groups.rank) != (2, 3, 2):
        raise mismatch(f"weights of {list(weights.shape)} don't suit an input of {list(x.shape)}")
    by_output = weights if transB else compose.transpose(weights, (0, 2, 1))
    experts, outputs, _ = by_output.shape
    every = linear(x, compose.flatten(by_output, 2), bias and reshape(bias, (experts * outputs,)))
    starts = compose.along_axis(compose.arange(x.shape[0]) * experts, 0, 2)
    rows = reshape(every, (x.shape[0] * experts, outputs))
    return compose.take(rows, starts + compose.cast(groups, "int64"), 0)


def _dequantized(packed: Node, scales: Node, zero_points: Node | None, bits: int) -> Node:
    if packed.rank != 3 or scales.rank not in (2, 3) or 0 in scales.shape or bits < 1:
        raise mismatch(f"scales of {list(scales.shape)} don't suit weights of {list(packed.shape)}")
    refuse_any(_FOR_A_CPU, **{"zero points without blocks": scales.rank == 2 and zero_points})
    experts, outputs, row = fixed_shape(packed.shape)
    shape = experts * outputs, row * 8 // bits
    block = shape[1] // fixed(count(scales.shape[2:]))
    return matrix_in_blocks(packed, scales, zero_points, shape, bits=bits, block=block)


@reads(f"{MICROSOFT}QMoE", since=1)
def quantized_mixture_of_experts(
    call: Call,
    x: Node,
    scores: Node,
    first: Node,
    first_scales: Node | None = None,
    first_bias: Node | None = None,
    second: Node | None = None,
    second_scales: Node | None = None,
    second_bias: Node | None = None,
    third: Node | None = None,
    third_scales: Node | None = None,
    third_bias: Node | None = None,
    first_zeros: Node | None = None,
    second_zeros: Node | None = None,
    third_zeros: Node | None = None,
    weights: Node | None = None,
    first_global_scale: Node | None = None,
    second_global_scale: Node | None = None,
    *,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    k: int = 1,
    normalize_routing_weights: Flag = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: Flag = 0,
    use_sparse_mixer: Flag = 0,
    weights_prepacked: int = -1,
) -> Node:
    refuse_any(
        _FOR_A_CPU,
        fc3_experts_weights=third or third_bias,
        quant_type=quant_type != "int" or first_global_scale or second_global_scale,
        swiglu_limit_after_activation=swiglu_limit_after_activation,
        use_sparse_mixer=use_sparse_mixer,
        weights_prepacked=weights_prepacked == 1,
    )
    up_bits, down_bits = (
        n or expert_weight_bits for n in (fc1_expert_weight_bits, fc2_expert_weight_bits)
    )
    up = _dequantized(first, given(first_scales), first_zeros, up_bits)
    down = _dequantized(given(second), given(second_scales), second_zeros, down_bits)
    # Unlike MoE, it takes the softmax of the chosen scores alone, whatever the attribute says.
    shares = _shares(scores, k, weights, normalize_routing_weights or not weights)
    activation = _Activation(
        activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit
    )
    return _mixture(call, x, shares, (up, first_bias), (down, second_bias), activation)
