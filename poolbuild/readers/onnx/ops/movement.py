"""The reshape family, and ops that join, repeat or reorder."""

from __future__ import annotations

from poolbuild import limits
from poolbuild.ir import compose, ops
from poolbuild.ir.nodes import Node, apply, placeholder
from poolbuild.ir.sizes import (
    Size,
    axis_of,
    count,
    depends_on_data,
    is_flexible,
    mismatch,
    replaced,
    smallest,
)
from poolbuild.readers.onnx.data_sizes import (
    assumed_axis,
    broadcastable,
    joinable,
    run_time_shape,
    run_time_sizes,
)
from poolbuild.readers.onnx.registry import Call, Flag, Ints, ints_in, one_of, reads


@reads("Reshape", since=5, allowzero=14)
def reshape(call: Call, x: Node, shape: Node, *, allowzero: Flag = 0) -> Node:
    sizes = run_time_sizes(call, shape if shape.is_known else _resolved(x, shape, allowzero))
    if not allowzero:
        if 0 in sizes[x.rank :]:
            raise mismatch(f"a tensor of {list(x.shape)} can't be reshaped to {list(sizes)}")
        sizes = tuple(x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes))
    computed = [axis for axis, size in enumerate(sizes) if depends_on_data([size])]
    if len(computed) == 1 and -1 not in sizes and not is_flexible(x.shape):
        sizes = replaced(sizes, computed[0], -1)
    return compose.reshape(x, sizes)


def _resolved(x: Node, shape: Node, allowzero: Flag) -> Node:
    """A computed shape, with the sizes that a 0 or a -1 among its computed ones stands for."""
    from poolbuild.readers.onnx.computed_sizes import Computed, is_short, lowest, traced

    if shape.kind != "int" or shape.rank != 1 or not is_short(shape):
        return shape
    elements = list(traced(shape))
    lows = {at: lowest(n.holder) for at, n in enumerate(elements) if isinstance(n, Computed)}
    within = compose.binary("max", compose.cast(shape, "int64"), -1)
    sizes = compose.split(
        compose.binary("min", within, limits.TENSOR_ELEMENTS), 0, [1] * len(elements)
    )
    for axis, size in enumerate(x.shape[: 0 if allowzero else len(sizes)]):
        if lows.get(axis, 1) <= 0 or elements[axis] == 0:
            is_kept = compose.binary("equal", sizes[axis], 0)
            sizes[axis] = compose.where(is_kept, compose.size_vector([size]), sizes[axis])
    if -1 not in elements:
        rest = compose.size_vector([count(x.shape)])
        for given in sizes:
            rest = rest // compose.binary("max", given, 1)
        for axis in (axis for axis, low in lows.items() if low < 0):
            sizes[axis] = compose.where(compose.binary("less", sizes[axis], 0), rest, sizes[axis])
    pairs = zip(sizes, elements, strict=True)
    return compose.concat(
        [n if isinstance(e, Computed) else compose.size_vector([e]) for n, e in pairs], 0
    )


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
    sizes = run_time_shape(call, shape)
    if depends_on_data(x.shape + sizes):
        x, like = broadcastable(call, x, placeholder(sizes))
        sizes = like.shape
    return compose.expand(x, sizes)


@reads("Tile", since=6)
def tile(call: Call, x: Node, repeats: Node) -> Node:
    return apply(ops.Tile(run_time_shape(call, repeats)), x)


@reads("DepthToSpace", since=1, mode=11)
def depth_to_space(call: Call, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    return apply(ops.DepthToSpace(blocksize, one_of("mode", mode, ("DCR", "CRD"))), x)


@reads("SpaceToDepth", since=1, mode=28)
def space_to_depth(call: Call, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    b = blocksize
    for axis in (2, 3) if x.rank == 4 and b > 0 else ():
        x = assumed_axis(x, axis, x.shape[axis] // b * b)
    if x.rank != 4 or b < 1 or x.shape[2] % b != 0 or x.shape[3] % b != 0:
        raise mismatch(f"blocks of {b} don't suit a tensor of {list(x.shape)}")
    n, c, h, w = x.shape
    # Batch and channels share an axis, which keeps the rank within every target's limit.
    blocks = compose.transpose(compose.reshape(x, (n * c, h // b, b, w // b, b)), (0, 2, 4, 1, 3))
    if one_of("mode", mode, ("DCR", "CRD")) == "DCR":
        blocks = compose.transpose(compose.reshape(blocks, (n, c, b * b, -1)), (0, 2, 1, 3))
    return compose.reshape(blocks, (n, c * b * b, h // b, w // b))
