"""Local response normalisation, whose `size` has meant three things."""

from __future__ import annotations

from poolbuild.ir import ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.readers.mmdnn.operators.rule import (
    Call,
    Rule,
    channels_first,
    channels_last,
    widened,
)

_WRITTEN_BY = {
    "window": "MMdnn 0.3 or later wrote the graph",
    "radius-plus-one": "an earlier one did",
    "radius": "an earlier one did, from a frozen TensorFlow graph",
}


def _possible_meanings(call: Call, size: int) -> list[str]:
    """The values of `lrn-size` that fit the node."""
    if "k" in call:
        # The name of the bias in graphs from Caffe, before MMdnn 0.3.
        return ["radius-plus-one"]
    # Of TensorFlow's two parsers, only the one for frozen graphs states the type here.
    early = "radius" if "dtype" in call else "radius-plus-one"
    if size % 2 == 0 and call.framework != "paddle":
        # Only Paddle has even windows.
        return [early]
    # 3 is the early way to write the usual window of 5, so it needs proof of a later writer.
    is_window = call.framework == "caffe" or (call.framework is None and size != 3)
    return ["window"] if is_window else ["window", early]


def _op(call: Call, size: int, meaning: str) -> ops.Lrn:
    window = {"window": size, "radius-plus-one": 2 * size - 1, "radius": 2 * size + 1}[meaning]
    # Beside a radius stands TensorFlow's own alpha, which is not divided by the window.
    alpha = call.get("alpha", float) * (window if meaning == "radius" else 1)
    bias = call.get("k" if "k" in call else "bias", float, 1.0)
    return ops.Lrn(window, alpha, call.get("beta", float), bias)


def _lrn(call: Call) -> Node:
    size, stated = call.get("size", int), call.step.assembly.options.lrn_size
    meanings = [stated] if stated else _possible_meanings(call, size)
    op, *others = (_op(call, size, meaning) for meaning in meanings)
    if any(other.size != op.size for other in others):
        choices = {meaning: _WRITTEN_BY[meaning] for meaning in meanings}
        fact = f"whether its size of {size} means {op.size} channels or {others[0].size}"
        raise call.unrecorded(fact, "lrn-size", choices)
    return channels_last(apply(op, channels_first(widened(call.x, 4))))


RULES = {"LRN": Rule(_lrn, ("size", "alpha", "beta", "bias", "k"))}
