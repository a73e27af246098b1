"""Layers that rearrange elements."""

from __future__ import annotations

from itertools import pairwise

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, count, mismatch, smallest
from poolbuild.readers.caffe.fields import SHAPE, integer, natural, repeated
from poolbuild.readers.caffe.layers.rule import MANY, Call, Rule


def _axis(call: Call, older_field: str) -> int:
    call.params.refuse_both("axis", older_field)
    if call.params[older_field] not in (None, 1):
        call.step.distrust_runtime(f"OpenCV ignores {older_field}")
    return call.axis(older_field if older_field in call.params else "axis")


def _slice(call: Call) -> list[Node]:
    axis, points, parts = _axis(call, "slice_dim"), call.params["slice_point"], len(call.spec.tops)
    total = call.x.shape[axis]
    sizes: list[Size] = [total // parts] * parts
    if points:
        sizes = [end - start for start, end in pairwise([0, *points, total])]
        if len(sizes) != parts or min(map(smallest, sizes)) < 1:
            raise mismatch(f"slice points {points} don't cut an axis of {total} in {parts} parts")
    return compose.split(call.x, axis, sizes)


def _flatten(call: Call) -> Node:
    shape, start, stop = call.x.shape, call.axis(), call.axis("end_axis") + 1
    if stop < start:
        raise mismatch("end_axis comes before axis")
    return compose.reshape(call.x, (*shape[:start], count(shape[start:stop]), *shape[stop:]))


def _reshape(call: Call) -> Node:
    shape, axis, axes = call.x.shape, call.params["axis"], call.params["num_axes"]
    start = axis if axis >= 0 else len(shape) + axis + 1
    stop = len(shape) if axes == -1 else start + axes
    if not 0 <= start <= stop <= len(shape):
        raise mismatch(f"axis {axis} and num_axes {axes} don't suit {list(shape)}")
    if axis < 0:
        call.step.distrust_runtime("OpenCV counts a negative axis differently")
    dims = call.params["shape"] or []
    if 0 in dims[len(shape) - start :]:
        raise mismatch(f"a 0 in {dims} copies an axis that {list(shape)} lacks")
    sizes = (size or shape[at] for at, size in enumerate(dims, start))
    return compose.reshape(call.x, (*shape[:start], *sizes, *shape[stop:]))


def _crop(call: Call) -> Node:
    (x, like), axis, offsets = call.bottoms, call.axis(), call.params["offset"] or [0]
    if like.rank != x.rank or len(offsets) not in (1, x.rank - axis):
        raise mismatch(
            f"it can't crop {list(x.shape)} to {list(like.shape)} from axis {axis} at {offsets}"
        )
    starts = [0] * axis + (offsets * (x.rank - axis) if len(offsets) == 1 else offsets)
    return compose.crop(x, tuple(starts), x.shape[:axis] + like.shape[axis:])


def _tile(call: Call) -> Node:
    axis, times = call.axis(), call.params.positive("tiles")
    repeats = tuple(times if other == axis else 1 for other in range(call.x.rank))
    return apply(ops.Tile(repeats), call.x) if times > 1 else call.x


def _permute(call: Call) -> Node:
    order = call.params["order"]
    if len(order) < call.x.rank:
        call.step.distrust_runtime("OpenCV needs every axis in the order")
    return compose.transpose(call.x, order + [a for a in range(call.x.rank) if a not in order])


def _shuffle_channel(call: Call) -> Node:
    x, groups, (channels,) = call.x, call.params.positive("group"), call.channels()
    if channels % groups != 0:
        raise mismatch(f"{groups} groups don't divide {channels} channels")
    grouped = compose.reshape(x, (x.shape[0], groups, channels // groups, *x.shape[2:]))
    return compose.reshape(compose.move_axis(grouped, 1, 2), x.shape)


def _batch_reindex(call: Call) -> Node:
    x, indices = call.bottoms
    if x.rank < 1 or indices.rank != 1 or indices.is_constant:
        raise mismatch("its second bottom must be a vector of indices, given at run time")
    return compose.take(x, compose.cast(indices, "int64"), 0)


RULES = {
    "BatchReindex": Rule(_batch_reindex, bottoms=(2, 2), in_opencv=False),
    "Concat": Rule(
        lambda call: compose.concat(call.bottoms, _axis(call, "concat_dim")),
        "concat_param",
        {"axis": integer(1), "concat_dim": natural()},
        bottoms=(1, MANY),
    ),
    "Crop": Rule(
        _crop, "crop_param", {"axis": integer(2), "offset": repeated(natural())}, bottoms=(2, 2)
    ),
    "Flatten": Rule(_flatten, "flatten_param", {"axis": integer(1), "end_axis": integer(-1)}),
    "Permute": Rule(_permute, "permute_param", {"order": repeated(natural())}),
    "Reshape": Rule(
        _reshape,
        "reshape_param",
        {"shape": SHAPE, "axis": integer(0), "num_axes": integer(-1, lowest=-1)},
    ),
    "ShuffleChannel": Rule(_shuffle_channel, "shuffle_channel_param", {"group": natural(1)}),
    "Slice": Rule(
        _slice,
        "slice_param",
        {"axis": integer(1), "slice_dim": natural(), "slice_point": repeated(natural())},
        tops=(1, MANY),
    ),
    "Split": Rule(lambda call: [call.x] * len(call.spec.tops), tops=(1, MANY)),
    "Tile": Rule(_tile, "tile_param", {"axis": integer(1), "tiles": integer()}, in_opencv=False),
}
