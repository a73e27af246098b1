"""The reshape family, and ops that join, repeat or reorder."""

from __future__ import annotations

from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply
from poolbuild.ir.sizes import (
    Size,
    axis_of,
    mismatch,
    smallest,
)
from poolbuild.readers.common.data_sizes import (
    assumed_axis,
    joinable,
    run_time_shape,
    run_time_sizes,
)
from poolbuild.readers.common.parameters import ints_in
from poolbuild.readers.common.shapes import blocks_as_channels, expanded, reshaped
from poolbuild.readers.onnx.registry import Call, Flag, Ints, one_of, reads


@reads("Reshape", since=5, allowzero=14)
def reshape(call: Call, x: Node, shape: Node, *, allowzero: Flag = 0) -> Node:
    return reshaped(call, x, shape, allowzero=bool(allowzero))


@reads("Flatten", since=1)
def flatten(call: Call, x: Node, *, axis: int = 1) -> Node:
    return compose.flatten(x, axis if axis == x.rank else axis_of(axis, x.rank))


@reads("Squeeze", since=1)
def squeeze(call: Call, x: Node, axes_input: Node | None = None, *, axes: Ints = ()) -> Node:
    given = ints_in(axes_input) if axes_input else axes
    if not given and 1 in (smallest(size) for size in x.shape if size != 1):
        raise mismatch("without axes, its rank would change with the flexible input")
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return compose.squeeze(x, [axis_of(axis, x.rank) for axis in given] or ones)


@reads("Unsqueeze", since=1)
def unsqueeze(call: Call, x: Node, axes_input: Node | None = None, *, axes: Ints = ()) -> Node:
    given = ints_in(axes_input) if axes_input else axes
    sizes = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(given)) for axis in given):
        sizes.insert(axis, 1)
    return compose.reshape(x, sizes)


@reads("Transpose", since=1)
def transpose(call: Call, x: Node, *, perm: Ints = ()) -> Node:
    return compose.transpose(x, perm or reversed(range(x.rank)))


@reads("Concat", since=4)
def concat(call: Call, *parts: Node, axis: int) -> Node:
    axis = axis_of(axis, parts[0].rank)
    return compose.concat(joinable(parts, axis), axis)


@reads("Split", since=2, num_outputs=18)
def split_(
    call: Call,
    x: Node,
    split_input: Node | None = None,
    *,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int | None = None,
) -> list[Node]:
    axis, parts = axis_of(axis, x.rank), len(call.outputs)
    sizes: tuple[Size, ...] = run_time_sizes(call, split_input) if split_input else split
    if not sizes:
        each = -(-x.shape[axis] // parts)
        sizes = (each,) * (parts - 1) + (x.shape[axis] - each * (parts - 1),)
    if len(sizes) != parts or num_outputs not in (None, parts):
        raise mismatch(f"it has {parts} outputs for {num_outputs or len(sizes)} parts")
    call.step.params = {"axis": axis, "sizes": sizes}
    x = assumed_axis(x, axis, sum(sizes))
    return compose.split(x, axis, sizes)


@reads("Expand", since=8)
def expand(call: Call, x: Node, shape: Node) -> Node:
    return expanded(call, x, shape)


@reads("Tile", since=6)
def tile(call: Call, x: Node, repeats: Node) -> Node:
    return apply(ops.Tile(run_time_shape(call, repeats)), x)


@reads("DepthToSpace", since=1, mode=11)
def depth_to_space(call: Call, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    return apply(ops.DepthToSpace(blocksize, one_of("mode", mode, ("DCR", "CRD"))), x)


@reads("SpaceToDepth", since=1, mode=28)
def space_to_depth(call: Call, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    return blocks_as_channels(x, blocksize, one_of("mode", mode, ("DCR", "CRD")))
