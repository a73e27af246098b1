"""Normalisation."""

from __future__ import annotations

from poolbuild.errors import UnsupportedError
from poolbuild.ir import ops
from poolbuild.ir.compose import (
    binary,
    expand,
    lp_norm,
    on_channels,
    precise,
    reduce,
    reshape,
    unary,
    where,
)
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import axis_of, count, mismatch
from poolbuild.readers.common.data_sizes import assumed_axis
from poolbuild.readers.onnx.registry import Call, Flag, Ints, reads
from poolbuild.readers.pool_layers import spatial_axes


@reads("BatchNormalization", training_mode=14)
def batch_normalization(
    call: Call,
    x: Node,
    scale: Node,
    shift: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    training_mode: Flag = 0,
) -> Node:
    if training_mode or any(call.outputs[1:]):
        raise UnsupportedError("it is in training mode", "export the model in evaluation mode")
    if not spatial and scale.rank > 1:
        return (x - mean) * (scale / unary("sqrt", variance + epsilon)) + shift
    x = assumed_axis(x, 1, count(scale.shape))
    return apply(ops.BatchNorm(epsilon), x, scale, shift, mean, variance)


def _scale_channels(x: Node, scale: Node, shift: Node) -> Node:
    if scale.is_constant and shift.is_constant:
        return apply(ops.ScaleShift(), assumed_axis(x, 1, count(scale.shape)), scale, shift)
    return x * on_channels(scale, x.rank) + on_channels(shift, x.rank)


@reads("InstanceNormalization", since=6)
def instance_normalization(
    call: Call, x: Node, scale: Node, shift: Node, *, epsilon: float = 1e-5
) -> Node:
    return _scale_channels(apply(ops.Standardize(tuple(spatial_axes(x)), epsilon), x), scale, shift)


@reads("GroupNormalization", since=18, stash_type=21)
def group_normalization(
    call: Call,
    x: Node,
    scale: Node,
    shift: Node,
    *,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: int = 1,
) -> Node:
    if call.opset >= 21:
        x = assumed_axis(x, 1, count(scale.shape))
    if x.rank < 2 or num_groups < 1 or x.shape[1] % num_groups != 0:
        raise mismatch(f"{num_groups} groups don't suit an input of {list(x.shape)}")
    if call.opset < 21 and scale.shape == (num_groups,):
        # Until opset 21 there is one scale and one shift per group.
        each = (num_groups, x.shape[1] // num_groups)
        scale, shift = (reshape(expand(reshape(v, (-1, 1)), each), (-1,)) for v in (scale, shift))
    groups = reshape(x, (x.shape[0], num_groups, -1))
    return _scale_channels(
        reshape(apply(ops.Standardize((2,), epsilon), groups), x.shape), scale, shift
    )


@reads("LayerNormalization")
def layer_normalization(
    call: Call,
    x: Node,
    scale: Node,
    shift: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Node]:
    axes = tuple(range(axis_of(axis, x.rank), x.rank))
    scaled = apply(ops.Standardize(axes, epsilon), x) * scale
    results = [scaled + shift if shift else scaled]
    if any(call.outputs[1:]):
        mean = reduce("mean", x, axes)
        variance = reduce("mean", (x - mean) * (x - mean), axes)
        results += [mean, precise(1 / unary("sqrt", variance + epsilon), x)]
    return results


@reads("RMSNormalization", since=23)
def rms_normalization(
    call: Call, x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    return apply(ops.RmsNorm(tuple(range(axis_of(axis, x.rank), x.rank)), epsilon), x) * scale


@reads("MeanVarianceNormalization", epsilon=29)
def mean_variance_normalization(
    call: Call, x: Node, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Node:
    chosen = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    centred = x - reduce("mean", x, chosen)
    return precise(
        centred / (unary("sqrt", reduce("mean", centred * centred, chosen)) + epsilon), x
    )


@reads("LpNormalization", since=1)
def lp_normalization(call: Call, x: Node, *, axis: int = -1, p: int = 2) -> Node:
    if p not in (1, 2) or count(x.shape) == 0:
        raise mismatch(f"p is {p} on an input of {list(x.shape)}")
    norm = lp_norm(x, p, [axis_of(axis, x.rank)])
    return precise(x / where(binary("greater", norm, 0), norm, 1), x)


@reads("LRN", since=1)
def lrn(
    call: Call, x: Node, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Node:
    if size % 2 == 0 or x.rank != 4:
        call.step.distrust_runtime("onnxruntime has LRN only in 2-D, with an odd size")
    return apply(ops.Lrn(size, alpha, beta, bias), x)
