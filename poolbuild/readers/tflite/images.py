"""What the ops on images share: their layout, and their two kinds of padding."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from poolbuild.encoding.tflite_schema import SAME, VALID
from poolbuild.ir import compose, ops
from poolbuild.ir.axes import channels_last_order, inverse
from poolbuild.ir.nodes import Node
from poolbuild.ir.sizes import mismatch
from poolbuild.ir.windows import Window, same_pads, slide
from poolbuild.readers.tflite.registry import Call

_PADDINGS = {SAME: "SAME", VALID: "VALID"}


def channels_first(x: Node, rank: int = 4) -> Node:
    """Undoes the transpose that made `x`, rather than adding a second."""
    if x.rank != rank:
        raise mismatch(f"it takes a tensor of {rank} axes, and is given one of {list(x.shape)}")
    order = channels_last_order(rank)
    return x.inputs[0] if x.op == ops.Transpose(order) else compose.transpose(x, inverse(order))


def channels_last(x: Node) -> Node:
    return compose.transpose(x, channels_last_order(x.rank))


def padding_of(call: Call) -> str:
    if (code := call.option("padding")) not in _PADDINGS:
        raise mismatch(f"its padding is {code}, and neither SAME nor VALID")
    return _PADDINGS[code]


def per_axis(call: Call, option: str, rank: int = 4, default: int = 0) -> tuple[int, ...]:
    """`option` has a place for the letter of each spatial axis."""
    return tuple(call.option(option.format(axis), default) for axis in "dhw"[5 - rank :])


def windows_of(call: Call, x: Node, kernel: Sequence[int]) -> tuple[Window, ...]:
    """`x` has its channels first. SAME puts an odd cell of padding at the end."""
    strides = per_axis(call, "stride_{}", x.rank)
    dilations = per_axis(call, "dilation_{}_factor", x.rank, 1)
    windows, is_padded = [], padding_of(call) == "SAME"
    for size, cells, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True):
        span = (cells - 1) * dilation + 1
        pads = same_pads(size, span, stride, extra_at_end=True) if is_padded else (0, 0)
        windows.append(slide(size, cells, stride, dilation, pads))
    return tuple(windows)


def with_struct_options(call: Call, *fields: str) -> Call:
    """MediaPipe's ops have a C struct of integers. It starts with a padding, counted from 1."""
    data = call.operator.custom_options
    if len(data) < 4 * (1 + len(fields)):
        raise mismatch("its options are cut short")
    padding, *values = struct.unpack_from(f"<{1 + len(fields)}i", data)
    call.step.params = {"padding": padding - 1, **dict(zip(fields, values, strict=True))}
    return call._replace(options=call.step.params)
