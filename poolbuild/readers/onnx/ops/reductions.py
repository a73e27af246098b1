"""Reductions. A mean or a max over all spatial axes is a global pool."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from poolbuild.ir import ops
from poolbuild.ir.compose import (
    arg_reduce,
    binary,
    cast,
    clip,
    lp_norm,
    narrow,
    pad_axis,
    precise,
    reduce,
    reshape,
    squeeze,
    unary,
)
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.ops.reduction import Reduction
from poolbuild.ir.sizes import axis_of, count, largest, mismatch
from poolbuild.ir.tensors import LOWEST
from poolbuild.readers.common.parameters import ints_in
from poolbuild.readers.onnx.registry import Call, Flag, Ints, reads
from poolbuild.readers.pool_layers import add_global_pool

_PLAIN: dict[str, Reduction] = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
}
_COMPOSED = ("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
_POOLS: dict[str, PoolKind] = {"ReduceMean": "average", "ReduceMax": "max"}


@reads(*_PLAIN, *_COMPOSED, since=1, noop_with_empty_axes=13)
def reduction(
    call: Call,
    x: Node,
    axes_input: Node | None = None,
    *,
    axes: Ints = (),
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Node:
    given = ints_in(axes_input) if axes_input else axes
    every = () if noop_with_empty_axes else range(x.rank)
    chosen = sorted({axis_of(axis, x.rank) for axis in given or every})
    call.step.params = {"axes": chosen, "keepdims": keepdims}
    reduced = _as_global_pool(call, x, chosen, given) or _reduced(call.op_type, x, chosen)
    return reduced if keepdims else squeeze(reduced, chosen)


def _as_global_pool(call: Call, x: Node, axes: list[int], given: Ints) -> Node | None:
    if call.op_type not in _POOLS or x.rank < 3 or x.kind != "float" or x.is_constant:
        return None
    declared = {"op": call.op_type, **call.declared, "axes": given}
    if axes == list(range(2, x.rank)):
        return add_global_pool(call.step, x, _POOLS[call.op_type], declared)
    to_channels_last = ops.Transpose((0, *range(2, x.rank), 1))
    if axes == list(range(1, x.rank - 1)) and x.op == to_channels_last:
        pooled = add_global_pool(call.step, x.inputs[0], _POOLS[call.op_type], declared)
        return reshape(pooled, (x.shape[0], *[1] * len(axes), x.shape[-1]))
    return None


def _reduced(op_type: str, x: Node, axes: list[int]) -> Node:
    if x.kind == "bool":
        return precise(cast(_reduced(op_type, cast(x, "float32"), axes), "bool"), x)
    if op_type in _PLAIN:
        return reduce(_PLAIN[op_type], x, axes)
    if op_type in ("ReduceL1", "ReduceL2"):
        return lp_norm(x, int(op_type[-1]), axes)
    if op_type == "ReduceSumSquare":
        return precise(reduce("sum", x * x, axes), x)
    if op_type == "ReduceLogSum":
        return precise(unary("log", reduce("sum", x, axes)), x)
    # Taking an infinite peak from itself would give NaN.
    peak = clip(reduce("max", x, axes), LOWEST, -LOWEST)
    return precise(unary("log", reduce("sum", unary("exp", x - peak), axes)) + peak, x)


@reads("ArgMax", "ArgMin", since=1, select_last_index=12)
def arg_extreme(
    call: Call, x: Node, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Node:
    axis = axis_of(axis, x.rank)
    found = arg_reduce(
        "max" if call.op_type == "ArgMax" else "min", x, axis, last=bool(select_last_index)
    )
    return found if keepdims else squeeze(found, [axis])


@reads("CumSum", since=11)
def cumulative_sum(
    call: Call, x: Node, axis_input: Node, *, exclusive: Flag = 0, reverse: Flag = 0
) -> Node:
    return apply(ops.CumSum(_one_axis(axis_input, x), bool(exclusive), bool(reverse)), x)


def _one_axis(axis: Node, x: Node) -> int:
    if count(axis.shape) != 1:
        raise mismatch("it takes one axis")
    return axis_of(ints_in(reshape(axis, ()))[0], x.rank)


def _shifted(x: Node, axis: int, steps: int, fill: float) -> Node:
    """Toward the axis's end, or toward its start if `steps` is negative."""
    padded = pad_axis(x, axis, (max(steps, 0), max(-steps, 0)), fill)
    return narrow(padded, axis, max(-steps, 0), x.shape[axis])


def _accumulated(
    x: Node, axis: int, combine: Callable[[Node, Node], Node], neutral: float, way: int = 1
) -> Node:
    """Each round doubles the run of elements that a place has taken in."""
    for doublings in range(max(largest(x.shape[axis]) - 1, 0).bit_length()):
        x = combine(x, _shifted(x, axis, way << doublings, neutral))
    return x


@reads("CumProd", since=26)
def cumulative_product(
    call: Call, x: Node, axis_input: Node, *, exclusive: Flag = 0, reverse: Flag = 0
) -> Node:
    axis, way = _one_axis(axis_input, x), -1 if reverse else 1
    factors = _shifted(x, axis, way, 1) if exclusive else x
    return precise(_accumulated(factors, axis, operator.mul, 1, way), x)


@reads("LogCumSumExp", since=29)
def cumulative_log_sum_exp(call: Call, x: Node, *, axis: int = 0) -> Node:
    def combine(a: Node, b: Node) -> Node:
        peak = clip(binary("max", a, b), LOWEST, -LOWEST)
        return unary("log", unary("exp", a - peak) + unary("exp", b - peak)) + peak

    return precise(_accumulated(x, axis_of(axis, x.rank), combine, -math.inf), x)
