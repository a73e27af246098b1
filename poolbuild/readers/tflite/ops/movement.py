"""The reshape family, and ops that join, part, pad, repeat or reorder."""

from __future__ import annotations

from collections.abc import Sequence

from poolbuild.errors import UnsupportedError
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import Size, axis_of, count, depends_on_data, fixed, mismatch, replaced
from poolbuild.readers.common.data_sizes import (
    assumed_axis,
    joinable,
    run_time_shape,
    run_time_sizes,
    with_plain_sizes,
)
from poolbuild.readers.common.parameters import ints_in, number_in, size_in
from poolbuild.readers.common.shapes import blocks_as_channels, expanded, reshaped
from poolbuild.readers.tflite.images import channels_first, channels_last
from poolbuild.readers.tflite.registry import Call, present, reads


@reads("RESHAPE", reading="moved")
def reshape(call: Call, x: Node, shape: Node | None = None) -> Node:
    if shape and shape.rank == 1 and shape.kind == "int":
        return reshaped(call, x, shape, allowzero=True)
    sizes = call.options.get("new_shape", ())
    # Old converters wrote a scalar's shape so.
    return compose.reshape(x, () if sizes == (0,) else sizes)


@reads("SQUEEZE", reading="moved")
def squeeze(call: Call, x: Node) -> Node:
    axes = [axis_of(axis, x.rank) for axis in call.options.get("squeeze_dims", ())]
    for axis in axes:
        x = assumed_axis(x, axis, 1)
    return compose.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@reads("EXPAND_DIMS", reading="moved")
def expand_dims(call: Call, x: Node, axis: Node) -> Node:
    return compose.stack([x], axis_in(axis, x.rank + 1))


def axis_in(axis: Node, rank: int) -> int:
    return axis_of(fixed(size_in(axis)), rank)


@reads("TRANSPOSE", reading="moved")
def transpose(call: Call, x: Node, order: Node) -> Node:
    return compose.transpose(x, (axis_of(axis, x.rank) for axis in ints_in(order)))


@reads("CONCATENATION")
def concatenation(call: Call, first: Node, *others: Node | None) -> Node:
    if call.activation:
        # One of LiteRT's kernels refuses it, and the other passes it over.
        raise UnsupportedError("it has a fused activation", "make that a layer of its own")
    axis = axis_of(call.option("axis"), first.rank)
    return compose.concat(joinable([first, *present(others)], axis), axis)


@reads("PACK", reading="moved")
def pack(call: Call, first: Node, *others: Node | None) -> Node:
    axis = axis_of(call.option("axis"), first.rank + 1)
    parts = [compose.stack([x], axis) for x in (first, *present(others))]
    return compose.concat(joinable(parts, axis), axis)


@reads("UNPACK", reading="moved")
def unpack(call: Call, x: Node) -> list[Node]:
    axis, parts = axis_of(call.option("axis"), x.rank), len(call.operator.outputs)
    return [compose.squeeze(part, [axis]) for part in _split(x, axis, [1] * parts)]


def _split(x: Node, axis: int, sizes: Sequence[Size]) -> list[Node]:
    return compose.split(assumed_axis(x, axis, sum(sizes)), axis, sizes)


@reads("SPLIT")
def split(call: Call, axis: Node, x: Node) -> list[Node]:
    along, parts = axis_in(axis, x.rank), len(call.operator.outputs)
    return _split(x, along, [x.shape[along] // parts] * parts)


@reads("SPLIT_V", reading="moved")
def split_by_sizes(call: Call, x: Node, sizes: Node, axis: Node) -> list[Node]:
    along, given = axis_in(axis, x.rank), run_time_sizes(call, sizes)
    if len(given) != len(call.operator.outputs):
        raise mismatch(f"it has {len(call.operator.outputs)} outputs for {len(given)} parts")
    if -1 in given:
        given = replaced(given, given.index(-1), x.shape[along] - sum(given) - 1)
    return _split(x, along, given)


def _pairs(call: Call, amounts: Node, axes: int) -> list[tuple[Size, Size]]:
    if amounts.shape != (axes, 2):
        raise mismatch(f"amounts of {list(amounts.shape)} don't suit {axes} axes")
    flat = run_time_shape(call, compose.reshape(amounts, (2 * axes,)))
    return list(zip(flat[::2], flat[1::2], strict=True))


@reads("PAD", "PADV2", reading="moved")
def pad(call: Call, x: Node, amounts: Node, value: Node | None = None) -> Node:
    pairs = _pairs(call, amounts, x.rank)
    if value is None or value.is_constant:
        fill = number_in(value) if value else 0
        if x.kind == "int" and not abs(fill) < 2**53:
            raise mismatch(f"integers can't be padded with {fill}")
        padded = compose.pad(x, pairs, fill)
    else:
        inside = compose.pad(compose.expand(compose.floats(1), x.shape), pairs)
        is_inside = compose.binary("greater", inside, 0)
        padded = compose.where(is_inside, compose.pad(x, pairs), compose.reshape(value, ()))
    is_computed = depends_on_data(size for pair in pairs for size in pair)
    return with_plain_sizes(call, padded) if is_computed else padded


@reads("MIRROR_PAD", reading="moved")
def mirror_pad(call: Call, x: Node, amounts: Node) -> Node:
    pairs = _pairs(call, amounts, x.rank)
    if not call.option("mode"):
        return compose.pad(x, pairs, mode="reflect")
    if {size for pair in pairs for size in pair} <= {0, 1}:
        return compose.pad(x, pairs, mode="edge")
    # The mirror lies beyond the edge, so the edge is repeated too.
    for axis, (before, after) in enumerate(pairs):
        ends = ((0, before), (x.shape[axis] - after, after))
        head, tail = (
            compose.narrow(x, axis, start + n - 1, n, -1) if n != 0 else None for start, n in ends
        )
        x = compose.concat(list(filter(None, [head, x, tail])), axis)
    return x


@reads("TILE", reading="moved")
def tile(call: Call, x: Node, repeats: Node) -> Node:
    return apply(ops.Tile(run_time_shape(call, repeats)), x)


@reads("BROADCAST_TO", reading="moved")
def broadcast_to(call: Call, x: Node, shape: Node) -> Node:
    return expanded(call, x, shape)


@reads("REVERSE_V2", reading="moved")
def reverse(call: Call, x: Node, axes: Node) -> Node:
    for axis in sorted({axis_of(axis, x.rank) for axis in ints_in(axes)}):
        x = compose.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@reads("DILATE", reading="moved")
def dilate(call: Call, x: Node, steps: Node, value: Node) -> Node:
    """Each element is followed by `value`, until the next one is `steps` away."""
    factors, fill = ints_in(steps), number_in(value)
    if len(factors) != x.rank or min(factors, default=1) < 1:
        raise mismatch(f"steps of {list(factors)} don't suit a tensor of {list(x.shape)}")
    for axis, step in enumerate(factors):
        gaps = [(0, (step - 1) * (at == axis + 1)) for at in range(x.rank + 1)]
        spaced = compose.pad(compose.stack([x], axis + 1), gaps, fill)
        longer = compose.reshape(spaced, replaced(x.shape, axis, x.shape[axis] * step))
        x = compose.narrow(longer, axis, 0, longer.shape[axis] - step + 1)
    return x


@reads("DEPTH_TO_SPACE", reading="moved")
def depth_to_space(call: Call, x: Node) -> Node:
    op = ops.DepthToSpace(call.option("block_size"), "DCR")
    return channels_last(apply(op, channels_first(x)))


@reads("SPACE_TO_DEPTH", reading="moved")
def space_to_depth(call: Call, x: Node) -> Node:
    return channels_last(blocks_as_channels(channels_first(x), call.option("block_size"), "DCR"))


def _blocks(x: Node, blocks: Node) -> tuple[int, ...]:
    sizes = ints_in(blocks)
    if len(sizes) != x.rank - 2 or min(sizes, default=0) < 1:
        raise mismatch(f"blocks of {list(sizes)} don't suit a tensor of {list(x.shape)}")
    return sizes


@reads("SPACE_TO_BATCH_ND", reading="moved")
def space_to_batch(call: Call, x: Node, blocks: Node, amounts: Node) -> Node:
    sizes = _blocks(x, blocks)
    x = compose.pad(x, [*_pairs(call, amounts, len(sizes)), (0, 0)])
    # One axis at a time, which keeps the rank within every target's limit.
    for axis, block in reversed(list(enumerate(sizes, 1))):
        shorter = replaced(x.shape, axis, x.shape[axis] // block)
        cut = compose.reshape(x, (count(shorter[: axis + 1]), block, count(x.shape[axis + 1 :])))
        x = compose.reshape(compose.move_axis(cut, 1, 0), (block * x.shape[0], *shorter[1:]))
    return x


@reads("BATCH_TO_SPACE_ND", reading="moved")
def batch_to_space(call: Call, x: Node, blocks: Node, amounts: Node) -> Node:
    sizes = _blocks(x, blocks)
    for axis, block in enumerate(sizes, 1):
        fewer = (x.shape[0] // block, *x.shape[1:])
        cut = compose.reshape(x, (block, count(fewer[: axis + 1]), count(x.shape[axis + 1 :])))
        x = compose.reshape(
            compose.move_axis(cut, 0, 1), replaced(fewer, axis, fewer[axis] * block)
        )
    return compose.pad(x, [*((-a, -b) for a, b in _pairs(call, amounts, len(sizes))), (0, 0)])
