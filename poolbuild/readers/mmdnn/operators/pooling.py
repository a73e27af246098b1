"""Pooling and reductions."""

from __future__ import annotations

import re
from functools import partial

from poolbuild.errors import ModelError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.pooling import PoolKind
from poolbuild.ir.ops.reduction import Reduction
from poolbuild.ir.sizes import axis_of
from poolbuild.ir.windows import Rounding, Window, with_output
from poolbuild.readers import pool_layers
from poolbuild.readers.mmdnn.geometry import resolve
from poolbuild.readers.mmdnn.operators.rule import (
    WINDOW,
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

_KINDS: dict[str, PoolKind] = {"MAX": "max", "AVG": "average", "AVE": "average", "L2": "lp"}
_DIVISORS = {
    "padded": "it does, as in Caffe, and by default in PyTorch and MXNet",
    "input": "it doesn't, as in TensorFlow and Keras, and by default in CNTK and Paddle",
}
# CNTK's own name for the node of a call to `pooling`.
_CNTK_POOL = re.compile(r"Pooling\d+")


def _pool(call: Call) -> Node:
    method = call.get("pooling_type", str)
    if method not in _KINDS:
        raise ModelError(f"the pooling_type is {method!r}", "use MAX, AVG or L2")
    x = channels_first(widened(call.x, 4))
    axes = pool_layers.spatial_axes(x)
    if call.get("global_pooling", bool, False):
        pooled = pool_layers.add_global_pool(call.step, x, _KINDS[method], call.declared())
        is_flat = len(call.recorded.output or ()) == 2
        return compose.squeeze(pooled, axes) if is_flat else channels_last(pooled)
    stated = call.window_axes(x, call.spatial("kernel_shape", len(axes), None))
    is_padded = any(axis.pads and axis.pads[0] for axis in stated)
    roundings: list[Rounding] = ["up"] if is_padded else ["up-keep", "up"]
    windows = tuple(resolve(a, n, roundings) for a, n in zip(stated, x.shape[2:], strict=True))
    kind = _KINDS[method]
    op = (
        _average(call, windows, stated[0].is_same) if kind == "average" else ops.Pool(kind, windows)
    )
    return channels_last(pool_layers.add_pool(call.step, x, op, call.declared()))


def _average(call: Call, windows: tuple[Window, ...], is_same: bool) -> ops.Pool:
    # Without `auto_pad`, an end pad beyond the begin pad is how MMdnn spells rounding up.
    counted = windows
    if "auto_pad" not in call:
        counted = tuple(with_output(w._replace(pad_end=w.pad_begin)) for w in windows)
    divisor = call.step.assembly.options.average_divisor
    if divisor is None and any(w.pad_begin != 0 or w.pad_end != 0 for w in counted):
        divisor = _divisor_of_origin(call, is_same)
    if divisor == "padded":
        return ops.Pool("average", counted, "padded")
    return ops.Pool("average", windows, "input")


def _divisor_of_origin(call: Call, is_same: bool) -> str:
    if call.framework == "caffe":
        return "padded"
    # TensorFlow and Keras never count the padding. Core ML and CNTK, which also have SAME, may.
    if is_same and call.framework != "coreml" and not _CNTK_POOL.fullmatch(call.node.name):
        return "input"
    raise call.unrecorded("whether this average counts its padding", "average-divisor", _DIVISORS)


def _reduce(function: Reduction, call: Call) -> Node:
    x, keeps = call.x, call.get("keepdims", bool, False)
    axes = sorted({axis_of(axis, x.rank) for axis in call.ints("axes")})
    if function == "sum" or x.kind != "float" or axes != list(range(1, x.rank - 1)):
        return compose.reduce(function, x, axes, keep=keeps)
    kind: PoolKind = "max" if function == "max" else "average"
    pooled = pool_layers.add_global_pool(call.step, channels_first(x), kind, call.declared())
    return channels_last(pooled) if keeps else compose.flatten(pooled, 1)


RULES = {
    "Pool": Rule(
        _pool, (*WINDOW, "pooling_type", "global_pooling", "global_pooling_coreml", "shape_coreml")
    ),
    "ReduceMax": Rule(partial(_reduce, "max"), ("axes", "keepdims")),
    "ReduceMean": Rule(partial(_reduce, "mean"), ("axes", "keepdims")),
    "ReduceSum": Rule(partial(_reduce, "sum"), ("axes", "keepdims")),
}
