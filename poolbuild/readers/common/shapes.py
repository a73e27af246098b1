"""Layers whose inputs give the shape of their result."""

from __future__ import annotations

import math

from poolbuild import limits
from poolbuild.ir import compose
from poolbuild.ir.nodes import Node, exact_value, placeholder
from poolbuild.ir.sizes import (
    Size,
    count,
    depends_on_data,
    is_flexible,
    maximum,
    mismatch,
    replaced,
)
from poolbuild.ir.tensors import check_size
from poolbuild.readers.common.data_sizes import (
    assumed_axis,
    broadcastable,
    run_time_shape,
    run_time_sizes,
)
from poolbuild.readers.common.parameters import LayerCall, ints_in, number_in, sizes_in


def reshaped(call: LayerCall, x: Node, shape: Node, *, allowzero: bool) -> Node:
    """One size may be -1. Unless `allowzero`, a 0 keeps the size that its axis has."""
    sizes = run_time_sizes(call, shape if shape.is_known else _resolved(x, shape, allowzero))
    if not allowzero:
        if 0 in sizes[x.rank :]:
            raise mismatch(f"a tensor of {list(x.shape)} can't be reshaped to {list(sizes)}")
        sizes = tuple(x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes))
    computed = [axis for axis, size in enumerate(sizes) if depends_on_data([size])]
    if len(computed) == 1 and -1 not in sizes and not is_flexible(x.shape):
        sizes = replaced(sizes, computed[0], -1)
    return compose.reshape(x, sizes)


def _resolved(x: Node, shape: Node, allowzero: bool) -> Node:
    """A computed shape, with the sizes that a 0 or a -1 among its computed ones stands for."""
    from poolbuild.readers.common.computed_sizes import Computed, is_short, lowest, traced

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


def expanded(call: LayerCall, x: Node, shape: Node) -> Node:
    sizes = run_time_shape(call, shape)
    if depends_on_data(x.shape + sizes):
        x, like = broadcastable(call, x, placeholder(sizes))
        sizes = like.shape
    return compose.expand(x, sizes)


def blocks_as_channels(x: Node, b: int, mode: str) -> Node:
    """The opposite of `ops.DepthToSpace`, for blocks of `b` by `b`."""
    for axis in (2, 3) if x.rank == 4 and b > 0 else ():
        x = assumed_axis(x, axis, x.shape[axis] // b * b)
    if x.rank != 4 or b < 1 or x.shape[2] % b != 0 or x.shape[3] % b != 0:
        raise mismatch(f"blocks of {b} don't suit a tensor of {list(x.shape)}")
    n, c, h, w = x.shape
    # Batch and channels share an axis, which keeps the rank within every target's limit.
    blocks = compose.transpose(compose.reshape(x, (n * c, h // b, b, w // b, b)), (0, 2, 4, 1, 3))
    if mode == "DCR":
        blocks = compose.transpose(compose.reshape(blocks, (n, c, b * b, -1)), (0, 2, 1, 3))
    return compose.reshape(blocks, (n, c * b * b, h // b, w // b))


def range_of(call: LayerCall, start: Node, limit: Node, delta: Node) -> Node:
    start, limit, delta = (compose.reshape(x, ()) for x in (start, limit, delta))
    is_one, is_zero = (x.is_constant and number_in(x) == n for x, n in ((delta, 1), (start, 0)))
    if delta.is_constant and not 0 < abs(number_in(delta)) < math.inf:
        raise mismatch(f"it runs in steps of {number_in(delta)}")
    if delta.is_constant and all(
        x.is_known if x.kind == "int" else x.is_constant for x in (start, limit)
    ):
        length = _steps_between(start, limit, delta)
    else:
        steps = limit if is_zero else limit - start
        if steps.kind == "float":
            steps = compose.unary("ceil", steps if is_one else steps / delta)
        elif not is_one:
            steps = (steps * -1 // delta) * -1
        (length,) = run_time_sizes(call, compose.cast(steps, "int64"))
    length = maximum(length, 0)
    check_size((length,), limits.COMPUTED_ELEMENTS)
    values = compose.cast(compose.arange(length), start.dtype)
    values = values if is_one else values * delta
    return values if is_zero else values + start


def _steps_between(start: Node, limit: Node, delta: Node) -> Size:
    if start.kind == "int":
        return -((sizes_in(start)[0] - sizes_in(limit)[0]) // ints_in(delta)[0])
    first, stop, step = (float(exact_value(x).item()) for x in (start, limit, delta))
    if not math.isfinite(stop - first):
        raise mismatch(f"it runs from {first} to {stop} in steps of {step}")
    return math.ceil((stop - first) / step)
