"""Reductions along axes."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.ops.reduction import Reduction
from poolbuild.ir.sizes import axis_of, count
from poolbuild.readers.common.parameters import ints_in
from poolbuild.readers.pool_layers import add_global_pool
from poolbuild.readers.tflite.images import channels_first, channels_last
from poolbuild.readers.tflite.ops.movement import axis_in
from poolbuild.readers.tflite.registry import Call, reads

_FUNCTIONS: dict[str, Reduction] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}
_POOLS: dict[str, PoolKind] = {"MEAN": "average", "REDUCE_MAX": "max"}


@reads("MEAN", "SUM", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
@reads("REDUCE_MAX", "REDUCE_MIN", reading="moved")
def reduce(call: Call, x: Node, axes: Node) -> Node:
    given = ints_in(compose.reshape(axes, (count(axes.shape),)))
    chosen = sorted({axis_of(axis, x.rank) for axis in given if x.rank})
    is_spatial = x.rank > 3 and chosen == list(range(1, x.rank - 1))
    if is_spatial and call.type in _POOLS and x.kind == "float":
        declared = {"op": call.type, **call.options, "axes": given}
        pooled = add_global_pool(call.step, channels_first(x, x.rank), _POOLS[call.type], declared)
        if call.option("keep_dims"):
            return channels_last(pooled)
        return compose.reshape(pooled, pooled.shape[:2])
    numbers = compose.cast(x, "float32") if x.kind == "bool" else x
    result = compose.reduce(_FUNCTIONS[call.type], numbers, chosen, keep=call.option("keep_dims"))
    return compose.cast(result, x.dtype)


@reads("ARG_MAX", "ARG_MIN")
def arg_reduce(call: Call, x: Node, axis: Node) -> Node:
    along, x = axis_in(axis, x.rank), compose.cast(x, "float32") if x.kind == "bool" else x
    found = compose.arg_reduce("max" if call.type == "ARG_MAX" else "min", x, along)
    return compose.squeeze(found, [along])


@reads("CUMSUM")
def running_sum(call: Call, x: Node, axis: Node) -> Node:
    flags = (bool(call.option(name)) for name in ("exclusive", "reverse"))
    return apply(ops.CumSum(axis_in(axis, x.rank), *flags), x)
