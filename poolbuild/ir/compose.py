"""Shorthand for building graphs, shared by readers and rewrites. A no-op adds no node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from poolbuild import limits
from poolbuild.ir import causes, ops
from poolbuild.ir.graph import walk, with_origins
from poolbuild.ir.nodes import (
    Node,
    Operand,
    apply,
    constant,
    constant_of_type,
    exact_value,
    sizes_node,
)
from poolbuild.ir.ops.movement import PadMode
from poolbuild.ir.ops.reduction import Reduction
from poolbuild.ir.sizes import (
    Shape,
    Size,
    broadcast,
    count,
    depends_on_data,
    disagreement,
    fixed_shape,
    is_flexible,
    maximum,
    mismatch,
    replaced,
    require_positive,
    smallest,
)
from poolbuild.ir.tensors import LOWEST, Array, DType, TensorType


def floats(values: Array | Sequence[float] | float) -> Node:
    return constant(np.asarray(values, np.float32))


def unary(function: str, x: Node) -> Node:
    return apply(ops.Unary(function), x)


def binary(function: str, a: Node, b: Operand) -> Node:
    return apply(ops.Binary(function), a, a.operand(b))


def where(condition: Node, a: Node, b: Operand) -> Node:
    return apply(ops.Where(), condition, a, a.operand(b))


def clip(x: Node, low: float, high: float) -> Node:
    return apply(ops.Clip(low, high), x)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else apply(ops.Cast(dtype), x)


def size_vector(sizes: Iterable[Size]) -> Node:
    return sizes_node(np.fromiter(sizes, object))


def size_scalar(size: Size) -> Node:
    return sizes_node(np.array(size, object))


def arange(length: Size) -> Node:
    return apply(ops.Arange(length), size_scalar(length))


def arange_at_run_time(length: Size) -> Node:
    """It is never folded, so what is made from it adds nothing to a file as `length` grows."""
    return Node(ops.Arange(length), (size_scalar(length),), TensorType((length,), "int64"))


def slice_at_run_time(x: Node, op: ops.Slice) -> Node:
    """The same slice with its bounds as tensors. Every step must be positive."""
    stops = (maximum(last + 1, start) for start, last in zip(op.starts, op.lasts, strict=True))
    return apply(
        ops.DynamicSlice(op.sizes, op.steps), x, size_vector(op.starts), size_vector(stops)
    )


def flipped(x: Node, axis: int) -> Node:
    size = x.shape[axis]
    is_short = isinstance(size, int) and size <= limits.LONGEST_UNROLLED_LOOP
    places = arange(size) if is_short else arange_at_run_time(size)
    return x if size == 1 else take(x, size_scalar(size - 1) - places, axis)


def filled(shape: Shape, value: float, dtype: DType) -> Node:
    """Only one row of it is stored, however long its first axis is."""
    row = expand(constant_of_type(np.array(value, dtype), dtype), (1, *shape[1:]))
    return take(row, arange_at_run_time(shape[0]) * 0, 0)


def picks(x: Node) -> list[Node]:
    """The elements of a tuple."""
    return [apply(ops.Pick(index), x) for index in range(len(x.type.parts))]


def stack(parts: Sequence[Node], axis: int = 0) -> Node:
    return concat([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def top_k(rows: Node, k: Size, *, is_stable: bool = True) -> list[Node]:
    """The largest values in each row of a matrix, and their positions."""
    return picks(apply(ops.TopK(k, is_stable), rows, size_scalar(k)))


def take_in_rows(rows: Node, positions: Node) -> Node:
    """From each row of a matrix, the elements that its row of `positions` names."""
    height, width = rows.shape
    starts = along_axis(arange(height), 0, 2) * width
    return take(
        reshape(rows, (height * width,)), positions if height == 1 else positions + starts, 0
    )


def holds(comparison: str, a: Node, b: Operand) -> Node:
    """1.0 where the comparison holds, else 0.0."""
    return cast(binary(comparison, a, b), "float32")


def reshape(x: Node, shape: Iterable[Size]) -> Node:
    """One size may be -1."""
    sizes = tuple(shape)
    if sizes.count(-1) == 1:
        rest = _size_left_over(x.shape, [size for size in sizes if size != -1])
        if rest is None:
            raise mismatch(f"a tensor of {list(x.shape)} can't be reshaped to {list(sizes)}")
        sizes = replaced(sizes, sizes.index(-1), rest)
    return x if sizes == x.shape else apply(ops.Reshape(sizes), x)


def _size_left_over(shape: Shape, taken: Sequence[Size]) -> Size | None:
    if 0 in taken:
        return None
    left, divisors = list(shape), []
    for size in taken:
        # Equal axes cancel first, which works however each of them is written.
        if size in left:
            left.remove(size)
        else:
            divisors.append(size)
    for size in divisors if is_flexible(divisors) else ():
        require_positive(size, lambda: "it divides by a size that may be zero")
    rest = count(left) // count(divisors)
    is_whole = rest * count(divisors) == count(left)
    return rest if is_whole or is_flexible(divisors) or depends_on_data(left) else None


def flatten(x: Node, axis: int) -> Node:
    return reshape(x, (count(x.shape[:axis]), count(x.shape[axis:])))


def with_rank(x: Node, rank: int) -> Node:
    """Add leading axes of size 1."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def on_channels(vector: Node, rank: int) -> Node:
    """A per-channel vector, shaped to broadcast over a channels-first tensor."""
    return reshape(vector, (1, count(vector.shape)) + (1,) * (rank - 2))


def along_axis(vector: Node, axis: int, rank: int) -> Node:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return reshape(vector, replaced((1,) * rank, axis, count(vector.shape)))


def squeeze(x: Node, axes: Sequence[int]) -> Node:
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


def transpose(x: Node, perm: Iterable[int]) -> Node:
    order = tuple(perm)
    return x if order == tuple(range(x.rank)) else apply(ops.Transpose(order), x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def concat(parts: Sequence[Node], axis: int) -> Node:
    ops.Concat(axis).infer([part.type for part in parts])
    kept = [part for part in parts if part.shape[axis] != 0] or list(parts[:1])
    return kept[0] if len(kept) == 1 else apply(ops.Concat(axis), *kept)


def crop(x: Node, starts: Shape, sizes: Shape, steps: tuple[int, ...] | None = None) -> Node:
    steps = tuple(1 if n == 1 else s for n, s in zip(sizes, steps or (1,) * x.rank, strict=True))
    if sizes == x.shape and set(steps) <= {1} and set(starts) <= {0}:
        return x
    return apply(ops.Slice(starts, sizes, steps), x)


def narrow(x: Node, axis: int, start: Size, size: Size, step: int = 1) -> Node:
    steps = tuple(step if other == axis else 1 for other in range(x.rank))
    return crop(x, replaced((0,) * x.rank, axis, start), replaced(x.shape, axis, size), steps)


def split(x: Node, axis: int, sizes: Sequence[Size]) -> list[Node]:
    parts = []
    start: Size = 0
    for size in sizes:
        parts.append(narrow(x, axis, start, size))
        start = start + size
    if start != x.shape[axis]:
        cause = f"parts of {list(sizes)} don't add up to an axis of {x.shape[axis]}"
        raise disagreement(cause, [start], [x.shape[axis]])
    return parts


def take(x: Node, indices: Node | Array, axis: int) -> Node:
    """Gather with indices of any rank."""
    places = indices if isinstance(indices, Node) else constant(indices.astype(np.int64))
    gathered = apply(ops.Gather(axis), x, reshape(places, (count(places.shape),)))
    return reshape(gathered, (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]))


def pad(
    x: Node, pairs: Sequence[tuple[Size, Size]], value: float = 0, mode: PadMode = "constant"
) -> Node:
    """Pad the last axes. A negative amount crops."""
    full = [(0, 0)] * (x.rank - len(pairs)) + list(pairs)
    before, after = (tuple(maximum(pair[side], 0) for pair in full) for side in (0, 1))
    cut = [(a - given[0], b - given[1]) for a, b, given in zip(before, after, full, strict=True)]
    sizes = tuple(size - a - b for size, (a, b) in zip(x.shape, cut, strict=True))
    if mode == "constant" and min(map(smallest, sizes), default=0) < 0:
        # One side may crop what the other adds.
        padded = pad(x, list(zip(before, after, strict=True)), value)
        left = (n + a + b for n, a, b in zip(sizes, before, after, strict=True))
        return crop(padded, tuple(a for a, _ in cut), tuple(map(_trusted, left)))
    sizes = tuple(map(_trusted, sizes))
    x = crop(x, tuple(a for a, _ in cut), sizes)
    if set(before + after) <= {0}:
        return x
    return apply(ops.Pad(before, after, mode, float(value)), x)


def _trusted(size: Size) -> Size:
    """A size that the source fails on if the data makes it negative."""
    return maximum(size, 0) if depends_on_data([size]) else size


def pad_axis(x: Node, axis: int, pair: tuple[Size, Size], value: float = 0) -> Node:
    return pad(x, [pair] + [(0, 0)] * (x.rank - axis - 1), value)


def expand(x: Node, shape: Shape) -> Node:
    result = broadcast(x.shape, shape)
    if x.is_constant and not is_flexible(result):
        return constant_of_type(np.broadcast_to(exact_value(x), fixed_shape(result)), x.dtype)
    x = with_rank(x, len(result))
    repeats = tuple(1 if a == b else b for a, b in zip(x.shape, result, strict=True))
    return apply(ops.Tile(repeats), x) if result != x.shape else x


def reduce(function: Reduction, x: Node, axes: Iterable[int], *, keep: bool = True) -> Node:
    chosen = tuple(sorted(set(axes)))
    if function == "mean" and x.kind == "int":
        return reduce("sum", x, chosen, keep=keep) / count(x.shape[axis] for axis in chosen)
    reduced = apply(ops.Reduce(function, chosen), x) if chosen else x
    return reduced if keep else squeeze(reduced, chosen)


def arg_reduce(function: Literal["max", "min"], x: Node, axis: int, *, last: bool = False) -> Node:
    if not last:
        return apply(ops.ArgReduce(function, axis), x)
    size = x.shape[axis]
    return size_scalar(size - 1) - arg_reduce(function, narrow(x, axis, size - 1, size, -1), axis)


def linear(x: Node, weights: Node, bias: Node | None = None) -> Node:
    """x @ weights.T + bias over the last axis."""
    if x.rank < 1 or weights.rank != 2:
        raise mismatch(f"weights of {list(weights.shape)} don't suit an input of {list(x.shape)}")
    rows = with_rank(x, max(x.rank, 2))
    if not weights.is_constant:
        product = apply(ops.MatMul(), rows, transpose(weights, (1, 0)))
    elif bias is not None and bias.is_constant and bias.shape == weights.shape[:1]:
        product, bias = apply(ops.Linear(), rows, weights, bias), None
    else:
        product = apply(ops.Linear(), rows, weights)
    product = reshape(product, (*x.shape[:-1], weights.shape[0]))
    return product if bias is None else product + bias


def swap_last_axes(x: Node) -> Node:
    """Undoes a transpose that made `x`, rather than adding a second."""
    order = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    if isinstance(x.op, ops.Transpose):
        return transpose(x.inputs[0], (x.op.perm[axis] for axis in order))
    if regroups_batches(x) and isinstance(x.inputs[0].op, ops.Transpose):
        return reshape(swap_last_axes(x.inputs[0]), (x.shape[axis] for axis in order))
    return transpose(x, order)


def regroups_batches(x: Node) -> bool:
    """Whether it is a reshape that leaves the last two axes alone."""
    return isinstance(x.op, ops.Reshape) and x.shape[-2:] == x.inputs[0].shape[-2:]


def is_nan(x: Node) -> Node:
    # Some runtimes test equality by a difference, which is NaN for two infinities as well.
    return unary("not", binary("greater_equal", x, x))


def opposite(x: Node) -> Node:
    """Values in the reverse order. The lowest integer has no negative, but has one less than it."""
    return x * -1 if x.kind == "float" else -1 - x


def truncated(x: Node) -> Node:
    """Floats, rounded toward zero."""
    is_whole = x.op.name in ("ceil", "floor", "round")
    return x if is_whole else unary("floor", unary("abs", x)) * unary("sign", x)


def is_infinite(x: Node) -> Node:
    return binary("greater", unary("abs", x), -LOWEST)


def series(x: Node, coefficients: Sequence[float]) -> Node:
    """A polynomial, with the highest power first."""
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def log1p(x: Node) -> Node:
    """log(1 + x), with all of its digits where x is small."""
    near_zero = x * series(x, (-1 / 4, 1 / 3, -1 / 2, 1))
    return where(binary("less", unary("abs", x), 0.03), near_zero, unary("log", x + 1))


def without_dead_rows(mask: Node) -> tuple[Node, Node | None]:
    """For a softmax that gives zeros, and not NaN, in a row whose mask is -inf throughout.

    Returns the mask with such rows cleared, and a factor of 0 or 1 for each row, if any may be 0.
    """
    values = mask.inputs[1:] if isinstance(mask.op, ops.Where) else [mask]
    if all(x.is_constant and not np.isneginf(x.value).any() for x in values):
        return mask, None
    mask = with_rank(mask, max(mask.rank, 1))
    is_alive = reduce("max", holds("greater", mask, -np.inf), [mask.rank - 1])
    if is_alive.is_constant and is_alive.value.all():
        return mask, None
    return where(binary("greater", is_alive, 0), mask, 0), is_alive


def lp_norm(x: Node, p: float, axes: Iterable[int]) -> Node:
    if p == 1:
        return reduce("sum", unary("abs", x), axes)
    if p == 2:
        return precise(unary("sqrt", reduce("sum", x * x, axes)), x, cause=causes.SQUARES)
    return precise(reduce("sum", unary("abs", x) ** p, axes) ** (1 / p), x, cause=causes.SQUARES)


def precise(result: Node, *sources: Node, cause: str = causes.DIGITS) -> Node:
    """`result` again, with the steps just made from `sources` marked as needing fp32."""

    def is_settled(node: Node) -> bool:
        is_made = node.inputs and node.layer is None and node not in sources
        return bool(node.origin.precise) or not is_made

    steps = walk([result], stop=is_settled)
    return with_origins(steps, lambda node: node.origin._replace(precise=cause)).get(result, result)
