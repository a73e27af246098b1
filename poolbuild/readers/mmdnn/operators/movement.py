"""Ops that rearrange elements."""

from __future__ import annotations

import numpy as np

from poolbuild import limits
from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node, constant
from poolbuild.ir.ops.movement import PadMode
from poolbuild.ir.sizes import Size, axis_of, count, fixed, fixed_shape, mismatch
from poolbuild.readers.mmdnn.operators.rule import (
    MANY,
    Call,
    Rule,
    channels_first,
    channels_last,
    stated_axis,
    widened,
)

_PAD_MODES: dict[str, PadMode] = {"constant": "constant", "reflect": "reflect", "edge": "edge"}
_SLICE_MASKS = ("begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask")


def _numbers(call: Call, name: str, position: int, default: list[int] | None = None) -> list[int]:
    """A list from its attribute, or from a constant input."""
    if name in call or position >= len(call.inputs):
        return call.ints(name, default)
    given = call.inputs[position]
    if fixed(count(given.shape)) > limits.RANK:
        raise mismatch(f"its {name} has the shape {list(given.shape)}")
    return [int(value) for value in compose.cast(given, "int64").value.flat]


def _concat(call: Call) -> Node:
    rank = max(x.rank for x in call.inputs)
    parts = [widened(x, rank) for x in call.inputs]
    stated = call.get("axis", int)
    # MMdnn maps only the channel axis reliably. The recorded shapes show which one grew.
    before, after = call.recorded.inputs[0], call.recorded.output
    if before and after and len(before) == len(after) == rank:
        grown = [axis for axis in range(rank) if before[axis] != after[axis]]
        stated = grown[0] if len(grown) == 1 else stated
    return compose.concat(parts, stated_axis(stated, rank))


def _reshape(call: Call) -> Node:
    x, after = call.x, call.recorded.output
    if len(call.inputs) == 2 and "shape" not in call:
        return compose.reshape(x, _numbers(call, "shape", 1))
    sizes = call.ints("shape")
    if after and len(sizes) < len(after):
        # From PyTorch or CNTK, without the batch.
        return compose.reshape(x, (*x.shape[:1], *sizes))
    if after and len(sizes) == 4 and (*sizes[2:], sizes[1]) == after[1:] != tuple(sizes[1:]):
        # From Caffe, still channels-first.
        return channels_last(compose.reshape(channels_first(x), (-1, *sizes[1:])))
    return compose.reshape(x, sizes)


def _squeeze(call: Call) -> Node:
    x = call.x
    axes = [axis_of(axis, x.rank) for axis in call.ints("axes", ())]
    # In the source the batch was open, so it stayed.
    keeps_batch = call.recorded.output is None or call.recorded.output[0] is None
    ones = [axis for axis in range(keeps_batch, x.rank) if x.shape[axis] == 1]
    return compose.squeeze(x, axes or ones)


def _with_axis(x: Node, axis: int) -> Node:
    at = axis_of(axis, x.rank + 1)
    return compose.reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


def _unsqueeze(call: Call) -> Node:
    x = call.x
    for axis in sorted(call.ints("axes")):
        x = _with_axis(x, axis)
    return x


def _pack(call: Call) -> Node:
    axis = axis_of(call.get("axis", int, 0), call.x.rank + 1)
    return compose.concat([_with_axis(x, axis) for x in call.inputs], axis)


def _padded(call: Call, pairs: list[tuple[int, int]]) -> Node:
    x, mode = call.x, call.get("mode", str, "constant").lower()
    if mode not in _PAD_MODES:
        raise UnsupportedError(f"the mode is {mode!r}", "use constant, reflect or edge")
    if len(pairs) != x.rank:
        raise mismatch(f"its pads don't suit an input of {list(x.shape)}")
    value = call.get("constant_values", float, 0.0)
    if x.rank < 3 or any(pairs[0] + pairs[-1]):
        return compose.pad(x, pairs, value, _PAD_MODES[mode])
    return channels_last(compose.pad(channels_first(x), pairs[1:-1], value, _PAD_MODES[mode]))


def _pad(call: Call) -> Node:
    pads = call.ints("pads")
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=False))
    before, after = call.recorded.inputs[0], call.recorded.output
    if len(pairs) > 2 and any(pairs[-1]) and before and after and before[-1] == after[-1]:
        # From PyTorch, still channels-first.
        pairs = [pairs[0], *pairs[2:], pairs[1]]
    return _padded(call, pairs)


def _mirror_pad(call: Call) -> Node:
    pads = call.ints("pads")
    return _padded(call, list(zip(pads[::2], pads[1::2], strict=False)))


def _crop(call: Call) -> Node:
    x = channels_first(call.x)
    border = call.ints("border", [0, 0] * (x.rank - 2))
    if len(border) != 2 * (x.rank - 2) or call.inputs[-1].rank != x.rank:
        raise mismatch(f"the border {border[:8]} doesn't suit {list(call.x.shape)}")
    if len(call.inputs) == 2:
        # From Caffe: an offset per axis, and the size of the second input.
        starts, sizes = border[: x.rank - 2], call.inputs[1].shape[1:-1]
    else:
        starts = border[::2]
        sizes = tuple(n - a - b for n, a, b in zip(x.shape[2:], starts, border[1::2], strict=True))
    return channels_last(compose.crop(x, (0, 0, *starts), x.shape[:2] + sizes))


def _slice(call: Call) -> Node:
    """TensorFlow's strided slice."""
    x, starts, ends = call.x, _numbers(call, "starts", 1), _numbers(call, "ends", 2)
    steps = _numbers(call, "strides", 3, [1] * len(starts))
    masks = [call.get(name, int, 0) for name in _SLICE_MASKS]
    if not len(starts) == len(ends) == len(steps) or 0 in steps:
        raise mismatch("its starts, ends and strides don't match, or a stride is 0")
    axis = 0
    for index, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        from_edge, to_edge, shrinks, is_new = (mask >> index & 1 for mask in masks)
        if is_new:
            x = _with_axis(x, axis)
        elif shrinks:
            size = fixed(x.shape[axis_of(axis, x.rank)])
            x = compose.squeeze(compose.narrow(x, axis, start + size * (start < 0), 1), [axis])
            continue
        elif not ((from_edge or start == 0) and to_edge and step == 1):
            cells = range(fixed(x.shape[axis_of(axis, x.rank)]))
            cells = cells[None if from_edge else start : None if to_edge else end : step]
            if not cells:
                raise mismatch(f"it leaves nothing of axis {index} of {list(call.x.shape)}")
            x = compose.narrow(x, axis, cells.start, len(cells), step)
        axis += 1
    return x


def _split(call: Call) -> list[Node]:
    axis = call.axis(call.get("axis", int, 0))
    sizes: list[Size]
    if isinstance(call.node.attributes.get("split"), list):
        sizes = list(call.ints("split"))
    else:
        parts = call.get("split", int)
        sizes = [call.x.shape[axis] // parts] * parts if 0 < parts <= MANY else []
    if not sizes or 0 in sizes:
        raise mismatch(f"it can't split an axis of {call.x.shape[axis]} like that")
    return compose.split(call.x, axis, sizes)


def _space_to_depth(call: Call) -> Node:
    block = call.get("blocksize", int)
    if call.x.rank != 4 or block < 1:
        raise mismatch(f"blocks of {block} don't suit an input of {list(call.x.shape)}")
    n, h, w, c = call.x.shape
    cut = compose.reshape(call.x, (n * (h // block), block, w // block, block * c))
    joined = compose.transpose(cut, (0, 2, 1, 3))
    return compose.reshape(joined, (n, h // block, w // block, block * block * c))


RULES = {
    "Concat": Rule(_concat, ("axis",), inputs=(1, MANY)),
    "Crop": Rule(_crop, ("border",), inputs=(1, 2)),
    "Flatten": Rule(lambda call: compose.flatten(call.x, 1)),
    "MirrorPad": Rule(_mirror_pad, ("mode", "pads"), inputs=(1, 2)),
    "Pack": Rule(_pack, ("axis", "N"), inputs=(1, MANY)),
    "Pad": Rule(_pad, ("mode", "pads", "constant_values")),
    "Reshape": Rule(_reshape, inputs=(1, 2)),
    "Shape": Rule(lambda call: constant(np.array(fixed_shape(call.x.shape), np.int64))),
    "Slice": Rule(_slice, ("starts", "ends", "strides", *_SLICE_MASKS), inputs=(1, 4)),
    "SpaceToDepth": Rule(_space_to_depth, ("blocksize",)),
    "Split": Rule(_split, ("axis", "split")),
    "Squeeze": Rule(_squeeze, ("axes",)),
    "Transpose": Rule(
        lambda call: compose.transpose(call.x, _numbers(call, "perm", 1)), ("perm",), inputs=(1, 2)
    ),
    "Unsqueeze": Rule(_unsqueeze, ("axes",)),
}
