"""Slicing, gathering and padding along whole axes."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild import limits
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node
from poolbuild.ir.ops.movement import PadMode
from poolbuild.ir.sizes import (
    Size,
    axis_of,
    count,
    depends_on_data,
    is_positive,
    largest,
    maximum,
    minimum,
    mismatch,
    require_positive,
)
from poolbuild.ir.slicing import clamped_span
from poolbuild.readers.common.data_sizes import assumed, run_time_sizes, with_plain_sizes
from poolbuild.readers.common.parameters import ints_in, number_in, sizes_in
from poolbuild.readers.common.positions import from_the_front, reversed_within
from poolbuild.readers.onnx.registry import MICROSOFT, Call, Flag, Ints, one_of, reads


def _sliced(x: Node, starts: Sequence[Size], ends: Sequence[Size], axes: Ints, steps: Ints) -> Node:
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise mismatch("its starts, ends, axes and steps differ in length, or a step is 0")
    firsts: list[Size] = [0] * x.rank
    sizes, strides = list(x.shape), [1] * x.rank
    for start, end, given, step in zip(starts, ends, axes, steps, strict=True):
        axis = axis_of(given, x.rank)
        firsts[axis], sizes[axis] = clamped_span(x.shape[axis], start, end, step)
        strides[axis] = step
    return compose.crop(x, tuple(firsts), tuple(sizes), tuple(strides))


@reads("Slice", since=1)
def slice_by_attributes(call: Call, x: Node, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Node:
    return _sliced(x, starts, ends, axes, ())


@reads("Slice", since=10)
def slice_by_inputs(
    call: Call,
    x: Node,
    starts: Node,
    ends: Node,
    axes: Node | None = None,
    steps: Node | None = None,
) -> Node:
    chosen, strides = (ints_in(node) if node else () for node in (axes, steps))
    reach = max(map(largest, x.shape), default=0) + 1
    firsts, stops = (run_time_sizes(call, bound, -reach, reach) for bound in (starts, ends))
    return _sliced(x, firsts, stops, chosen, strides)


@reads("Gather", since=1)
def gather(call: Call, x: Node, indices: Node, *, axis: int = 0) -> Node:
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    if indices.kind == "int" and indices.is_known and count(indices.shape) == 1:
        (index,) = sizes_in(compose.reshape(indices, (1,)))
        picked = compose.narrow(x, axis, index + size * is_positive(-index), 1)
        return compose.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return compose.take(x, from_the_front(indices, size), axis)


def _padded(x: Node, pads: Sequence[Size], axes: Ints, mode: str, value: float) -> Node:
    if len(pads) != 2 * len(axes):
        raise mismatch(f"pads {list(pads)} don't suit {len(axes)} axes")
    pairs: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    for index, axis in enumerate(axes):
        pairs[axis_of(axis, x.rank)] = (pads[index], pads[index + len(axes)])
    for size, (a, b) in zip(x.shape, pairs, strict=True):
        if mode != "constant" and (a, b) != (0, 0):
            kept = size if depends_on_data((a, b)) else size + minimum(a, 0) + minimum(b, 0)
            require_positive(kept, lambda: f"an empty axis can't be padded in mode {mode!r}")
    if x.kind == "int" and not abs(value) < 2**53:
        raise mismatch(f"integers can't be padded with {value}")
    return compose.pad(x, pairs, value, one_of("mode", mode, PadMode))


@reads("Pad", since=2)
def pad_by_attributes(
    call: Call, x: Node, *, mode: str = "constant", pads: Ints, value: float = 0.0
) -> Node:
    return _padded(x, pads, tuple(range(x.rank)), mode, value)


@reads("Pad", since=11)
def pad_by_inputs(
    call: Call,
    x: Node,
    pads: Node,
    value: Node | None = None,
    axes: Node | None = None,
    *,
    mode: str = "constant",
) -> Node:
    amounts = run_time_sizes(call, pads, -limits.TENSOR_ELEMENTS)
    chosen = ints_in(axes) if axes else tuple(range(x.rank))

    def padded_with(x: Node, fill: float) -> Node:
        padded = _padded(x, amounts, chosen, mode, fill)
        return with_plain_sizes(call, padded) if depends_on_data(amounts) else padded

    if not value or count(value.shape) == 0 or mode != "constant":
        return padded_with(x, 0)
    if value.is_constant:
        return padded_with(x, number_in(value))
    padded, is_inside = (
        padded_with(x, 0),
        padded_with(compose.expand(compose.floats(1), x.shape), 0),
    )
    return compose.where(
        compose.binary("greater", is_inside, 0),
        padded,
        assumed(compose.reshape(value, (-1,)), (1,)),
    )


@reads("Trilu", since=14)
@reads(f"{MICROSOFT}Trilu", since=1)
def triangle(call: Call, x: Node, diagonal: Node | None = None, *, upper: Flag = 1) -> Node:
    if x.rank < 2 or (diagonal and count(diagonal.shape) != 1):
        raise mismatch(f"it can't take one triangle of a tensor of {list(x.shape)}")
    rows, columns = (compose.along_axis(compose.arange(x.shape[a - 2]), a, 2) for a in (0, 1))
    rows = rows + compose.reshape(diagonal, ()) if diagonal else rows
    is_kept = compose.binary("greater_equal" if upper else "less_equal", columns, rows)
    return compose.binary("and", x, is_kept) if x.kind == "bool" else compose.where(is_kept, x, 0)


@reads("CenterCropPad", since=18)
def center_crop_pad(call: Call, x: Node, shape: Node, *, axes: Ints = ()) -> Node:
    chosen, sizes = axes or tuple(range(x.rank)), run_time_sizes(call, shape)
    if len(chosen) != len(sizes):
        raise mismatch(f"sizes of {list(sizes)} don't suit {len(chosen)} axes")
    gains = [size - x.shape[axis_of(a, x.rank)] for a, size in zip(chosen, sizes, strict=True)]
    # Whether it pads or crops, the smaller half is at the front.
    fronts = [maximum(gain, 0) // 2 - maximum(-gain, 0) // 2 for gain in gains]
    backs = [gain - front for gain, front in zip(gains, fronts, strict=True)]
    return _padded(x, fronts + backs, chosen, "constant", 0)


@reads("ReverseSequence", since=10)
def reverse_sequence(
    call: Call, x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0
) -> Node:
    return reversed_within(x, lengths, batch_axis, time_axis)
